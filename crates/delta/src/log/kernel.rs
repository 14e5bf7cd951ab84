//! The work left to the Delta kernel: writing checkpoints and decoding deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStore};
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::log_segment::LogSegment as KernelSegment;
use delta_kernel::log_segment_files::LogSegmentFiles;
use delta_kernel::path::ParsedLogPath;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{DeltaResult, Engine, FileMeta, Snapshot as KernelSnapshot};
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::{StreamExt, TryStreamExt, future, stream};
use insert_new_common::{Error, Result, find_cause, tasks};
use itertools::Itertools;
use serde_json::json;
use sha2::{Digest as _, Sha256};
use url::Url;

use super::merged_entries::MergedEntries;
use super::segment::LogSegment;
use super::snapshot::Snapshot;
use super::table::{CONCURRENT_READS, Table};
use crate::actions::{DeletionVector, Metadata};
use crate::metadata::TableMetadata;
use crate::metadata::properties::kernel_spelling;
use crate::store::TableRoot;

/// Hadoop's checksum of `_last_checkpoint` on a disk. Spark refuses a file that no longer matches its checksum.
const HINT_CHECKSUM: &str = "._last_checkpoint.crc";
/// A larger entry makes a batch that is worth its cost.
const SMALL_ENTRY_BYTES: u64 = 64 << 10;
const MAX_FETCHED_BYTES: u64 = 256 << 20;

impl Table {
    /// Writes a checkpoint if `version`, which was committed on top of `base`, is due one.
    pub async fn checkpoint(
        &self,
        metadata: &TableMetadata,
        version: u64,
        base: Option<&Snapshot>,
    ) -> Result<()> {
        let properties = &metadata.properties;
        let damaged = base.map_or(&[][..], |base| &base.history.damaged_checkpoints);
        // Other engines stop at a damaged checkpoint, so it is superseded at once.
        let is_due = properties.is_checkpoint_due(version) || !damaged.is_empty();
        if !is_due || version < properties.checkpoints_from.max(1) {
            return Ok(());
        }
        self.write_checkpoint(metadata, version, self.list_without(damaged, version).await?).await?;
        if !damaged.is_empty() {
            *self.cached.lock() = None;
        }
        Ok(())
    }
}

/// Left to list the log itself, the kernel would start from a damaged checkpoint.
fn kernel_segment(segment: &LogSegment, version: u64, table: &Url) -> DeltaResult<KernelSegment> {
    let log = table.join("_delta_log/")?;
    let parse = |file: &ObjectMeta| {
        let location = log.join(file.location.filename().unwrap_or_default())?;
        ParsedLogPath::try_from(FileMeta::new(location, file.last_modified.timestamp_millis(), file.size))
    };
    let parse_all =
        |files: Vec<&ObjectMeta>| files.into_iter().map(parse).flatten_ok().collect::<DeltaResult<Vec<_>>>();
    let entries = segment.entries.range(segment.last_checkpoint().unwrap_or(0)..).map(|(_, file)| file);
    let entries = parse_all(entries.collect())?;
    let files = LogSegmentFiles {
        checkpoint_parts: parse_all(
            segment.checkpoints.values().next_back().into_iter().flatten().collect(),
        )?,
        latest_commit_file: entries.last().cloned(),
        max_published_version: Some(version),
        ascending_commit_files: entries,
        ..LogSegmentFiles::default()
    };
    KernelSegment::try_new(files, log, Some(version), None)
}

impl TableRoot {
    /// The table as the kernel addresses it.
    ///
    /// It turns paths into URLs and back without escaping, so that `a%41` becomes `aA`. A table with
    /// such a path is given to it as the root of a prefixed store, under a made-up URL.
    fn log_store(&self) -> LogStoreRef {
        let url = self.runtime_url();
        let is_misread = self.prefix.as_ref().contains(['%', '\\', '[', ']', '^', '|', '@', '~', '*'])
            || (url.scheme() != "file" && url.path().contains('%'));
        if !is_misread {
            return self.log_store_at(Arc::clone(&self.store.objects), &url);
        }
        let host: String =
            Sha256::digest(url.as_str()).iter().take(16).map(|byte| format!("{byte:02x}")).collect();
        // A disk lists in any order, and the kernel sorts a listing only for `file:` or a host with this ending.
        let alias = Url::parse(&format!("table://{host}--x-s3/")).unwrap_or(url);
        self.log_store_at(self.relative_store(), &alias)
    }

    fn log_store_at(&self, root: Arc<dyn ObjectStore>, url: &Url) -> LogStoreRef {
        default_logstore(self.relative_store(), root, url, &StorageConfig::default())
    }

    /// Writes a checkpoint of `version` from the files of `segment`, which ends there.
    async fn write_checkpoint(
        &self,
        metadata: &TableMetadata,
        version: u64,
        segment: LogSegment,
    ) -> Result<()> {
        // First, so that no crash leaves it beside the new hint.
        if self.store.is_local() {
            self.delete(&self.log_folder().join(HINT_CHECKSUM)).await?;
        }
        // The kernel misreads properties such as a retention of '30 days'. The checkpoint's own
        // metaData action is copied from the log, and so keeps the table's spelling.
        let configuration = kernel_spelling(&metadata.action.configuration);
        let action = json!(Metadata { configuration, ..metadata.action.clone() });
        let protocol = json!(metadata.protocol);
        let fetched = Arc::new(self.small_entries(&segment).await?);
        self.with_kernel(format!("its log at version {version}"), move |engine, url| {
            let (action, protocol) = (serde_json::from_value(action)?, serde_json::from_value(protocol)?);
            let configuration = TableConfiguration::try_new(action, protocol, url.clone(), version)?;
            let snapshot = KernelSnapshot::try_new(kernel_segment(&segment, version, url)?, configuration)?;
            Arc::new(snapshot).checkpoint(&MergedEntries { inner: engine, fetched }, None).map(drop)
        })
        .await
    }

    /// The small entries after the segment's checkpoint, by their files' names.
    async fn small_entries(&self, segment: &LogSegment) -> Result<HashMap<String, Bytes>> {
        let entries = segment.entries.range(segment.last_checkpoint().map_or(0, |version| version + 1)..);
        let mut room = MAX_FETCHED_BYTES;
        let small =
            entries.map(|(_, file)| file).filter(|file| file.size <= SMALL_ENTRY_BYTES).take_while(|file| {
                room = room.saturating_sub(file.size);
                room > 0
            });
        let fetch =
            |path: Path| async move { Ok(path.filename().map(str::to_owned).zip(self.get(&path).await?)) };
        let paths = small.map(|file| file.location.clone()).collect_vec();
        let fetched = stream::iter(paths).map(fetch).buffer_unordered(CONCURRENT_READS);
        fetched.try_filter_map(future::ok).try_collect().await
    }

    /// The positions of a file's deleted rows, in ascending order.
    pub(crate) async fn deleted_rows(&self, vector: DeletionVector) -> Result<Vec<u64>> {
        self.with_kernel(format!("the deletion vector {}", vector.path_or_inline_dv), move |engine, url| {
            let DeletionVector {
                storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality, ..
            } = vector;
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
        work: impl FnOnce(Arc<dyn Engine>, &Url) -> DeltaResult<T> + Send + 'static,
    ) -> Result<T> {
        let log_store = self.log_store();
        let engine = log_store.engine(None);
        let url = log_store.root_url().clone();
        match tasks::blocking_on_store(move || work(engine, &url)).await {
            Ok(result) => result.map_err(|error| self.kernel_error(&subject, error)),
            Err(no_thread @ Error::OutOfResources { .. }) => Err(no_thread),
            Err(_) => Err(self.damaged(format!("{subject} cannot be decoded"))),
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

            _ => self.damaged(format!("{subject} cannot be read ({error})")),
        }
    }
}
