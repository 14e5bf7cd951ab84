//! The work left to the Delta kernel: checkpoints and deletion vectors.
//!
//! Every use of the kernel's internal API is in this file.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{Int32Type, Int64Type};
use datafusion::object_store::prefix::PrefixStore;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{DeltaResult, Engine};
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use url::Url;

use super::actions::{Add, CLUSTERING_DOMAIN, DeletionVector, ROW_TRACKING_DOMAIN};
use super::snapshot::Replay;
use super::{DataFile, Table};
use crate::error::find_cause;
use crate::{Error, Result};

impl Table {
    /// The table as delta-rs addresses it.
    pub fn log_store(&self) -> LogStoreRef {
        let objects = Arc::clone(&self.store.objects);
        let prefixed = Arc::new(PrefixStore::new(Arc::clone(&objects), self.root.clone()));
        default_logstore(prefixed, objects, &self.runtime_url(), &StorageConfig::default())
    }

    pub(super) async fn read_checkpoint(&self, version: u64) -> Result<Replay> {
        self.with_kernel(format!("its checkpoint at version {version}"), move |engine, url| {
            let snapshot = delta_kernel::Snapshot::builder_for(url).at_version(version).build(engine)?;
            let table = snapshot.table_configuration();
            let mut replay = Replay::default();
            replay.protocol = Some(serde_json::from_value(serde_json::to_value(table.protocol())?)?);
            replay.metadata = Some(serde_json::from_value(serde_json::to_value(table.metadata())?)?);
            replay.history.last_vacuum = Some(version);
            replay.history.in_commit_timestamp = snapshot.get_in_commit_timestamp(engine)?;
            if replay.protocol.as_ref().is_some_and(|protocol| protocol.lists("domainMetadata")) {
                for domain in [ROW_TRACKING_DOMAIN, CLUSTERING_DOMAIN] {
                    let configuration = snapshot.get_domain_metadata_internal(domain, engine)?;
                    replay.history.domains.extend(configuration.map(|value| (domain.to_owned(), value)));
                }
            }
            for scanned in snapshot.scan_builder().without_row_transforms().build()?.scan_metadata(engine)? {
                let live =
                    ArrowEngineData::try_from_engine_data(scanned?.scan_files.apply_selection_vector()?)?;
                let adds =
                    adds(live.record_batch()).ok_or_else(|| delta_kernel::Error::generic("odd file list"))?;
                replay.files.extend(adds.into_iter().map(DataFile::new));
            }
            Ok(replay)
        })
        .await
    }

    pub(super) async fn write_checkpoint(&self, version: u64) -> Result<()> {
        self.with_kernel(format!("its log at version {version}"), move |engine, url| {
            let snapshot = delta_kernel::Snapshot::builder_for(url).at_version(version).build(engine)?;
            snapshot.checkpoint(engine, None).map(drop)
        })
        .await
    }

    /// The positions of a file's deleted rows, in ascending order.
    pub(super) async fn deleted_rows(&self, vector: DeletionVector) -> Result<Vec<u64>> {
        self.with_kernel(format!("the deletion vector {}", vector.path_or_inline_dv), move |engine, url| {
            let DeletionVector { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality } =
                vector;
            let kind = storage_type.parse()?;
            DeletionVectorDescriptor::try_new(kind, path_or_inline_dv, offset, size_in_bytes, cardinality)?
                .row_indexes(engine.storage_handler(), url)
        })
        .await
    }

    /// The kernel blocks, so it gets a thread of its own.
    async fn with_kernel<T: Send + 'static>(
        &self,
        subject: String,
        work: impl FnOnce(&dyn Engine, &Url) -> DeltaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (engine, url) = (self.log_store().engine(None), self.runtime_url());
        match tokio::task::spawn_blocking(move || work(engine.as_ref(), &url)).await {
            Ok(result) => result.map_err(|error| self.kernel_error(&subject, error)),
            Err(stopped) => Err(self.damaged(format!("{subject} cannot be read ({stopped})"))),
        }
    }

    fn kernel_error(&self, subject: &str, error: delta_kernel::Error) -> Error {
        use datafusion::object_store::Error as Store;
        if let delta_kernel::Error::Backtraced { source, .. } = error {
            return self.kernel_error(subject, *source);
        }
        let store = match &error {
            delta_kernel::Error::ObjectStore(error) => Some(error),
            delta_kernel::Error::Parquet(error) => find_cause(error),
            delta_kernel::Error::Arrow(error) => find_cause(error),
            _ => None,
        };
        match (store, &error) {
            (Some(store), _) if !matches!(store, Store::NotFound { .. }) => {
                self.failed("use the log of", store)
            }
            (_, delta_kernel::Error::Unsupported(feature)) => {
                self.unsupported(format!("a feature ({feature})"))
            }
            _ if error.to_string().contains("atalog-managed") => {
                self.unsupported("the table feature catalogManaged")
            }
            _ => self.damaged(format!("{subject} cannot be read ({error})")),
        }
    }
}

/// The rows of a kernel scan as `add` actions. `None` if they are not laid out as documented.
fn adds(files: &RecordBatch) -> Option<Vec<Add>> {
    let column = |name| files.column_by_name(name);
    let (paths, stats) = (column("path")?, column("stats")?);
    let sizes = column("size")?.as_primitive_opt::<Int64Type>()?;
    let vectors = column("deletionVector")?.as_struct_opt()?;
    let partitions =
        column("fileConstantValues")?.as_struct_opt()?.column_by_name("partitionValues")?.as_map_opt()?;
    let add = |row: usize| {
        let entries = partitions.value_offsets()[row] as usize..partitions.value_offsets()[row + 1] as usize;
        let entry = |entry| Some((text(partitions.keys(), entry)?, text(partitions.values(), entry)));
        Some(Add {
            path: text(paths, row)?,
            partition_values: entries.map(entry).collect::<Option<_>>()?,
            size: sizes.value(row).cast_unsigned(),
            stats: text(stats, row),
            deletion_vector: if vectors.is_valid(row) { deletion_vector(vectors, row)? } else { None },
        })
    };
    (0..files.num_rows()).map(add).collect()
}

fn deletion_vector(vectors: &StructArray, row: usize) -> Option<Option<DeletionVector>> {
    let int = |name| vectors.column_by_name(name)?.as_primitive_opt::<Int32Type>();
    let Some(storage_type) = text(vectors.column_by_name("storageType")?, row) else { return Some(None) };
    Some(Some(DeletionVector {
        storage_type,
        path_or_inline_dv: text(vectors.column_by_name("pathOrInlineDv")?, row)?,
        offset: int("offset").filter(|offsets| offsets.is_valid(row)).map(|offsets| offsets.value(row)),
        size_in_bytes: int("sizeInBytes")?.value(row),
        cardinality: vectors.column_by_name("cardinality")?.as_primitive_opt::<Int64Type>()?.value(row),
    }))
}

fn text(array: &ArrayRef, row: usize) -> Option<String> {
    Some(array.as_string_opt::<i32>().filter(|strings| strings.is_valid(row))?.value(row).to_owned())
}
