//! The work left to the Delta kernel: writing checkpoints and decoding deletion vectors.

use std::sync::Arc;

use datafusion::object_store::ObjectStore;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{DeltaResult, Engine, Snapshot};
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use insert_new_common::{Error, NoticeKind, Notices, Result, find_cause};
use sha2::{Digest as _, Sha256};
use url::Url;

use crate::actions::DeletionVector;
use crate::metadata::TableMetadata;
use crate::metadata::properties::kernel_spelling;
use crate::store::TableRoot;

/// Hadoop's checksum of `_last_checkpoint` on a disk. Spark refuses a file that no longer matches its checksum.
const HINT_CHECKSUM: &str = "._last_checkpoint.crc";

impl TableRoot {
    /// The table as the kernel addresses it.
    ///
    /// It turns paths into URLs and back without escaping, so that `a%41` becomes `aA`. A table with
    /// such a path is given to it as the root of a prefixed store, under a made-up URL.
    fn log_store(&self) -> LogStoreRef {
        let url = self.runtime_url();
        let is_misread = self.prefix.as_ref().contains(['%', '\\', '[', ']', '^', '|', '@'])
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

    /// Writes a checkpoint if `version` is due one. The commit stands either way, so a failure is a notice.
    pub async fn checkpoint(&self, metadata: &TableMetadata, version: u64, notices: &Notices) {
        let properties = &metadata.properties;
        if version < properties.checkpoints_from.max(1)
            || !version.is_multiple_of(properties.checkpoint_interval)
        {
            return;
        }
        if let Err(error) = self.write_checkpoint(version).await {
            let message = format!("version {version} is committed, but its checkpoint failed: {error}");
            notices.warn(NoticeKind::Checkpoint, message);
        }
    }

    async fn write_checkpoint(&self, version: u64) -> Result<()> {
        // First, so that no crash leaves it beside the new hint.
        if self.store.is_local() {
            self.delete(&self.log_folder().join(HINT_CHECKSUM)).await?;
        }
        self.with_kernel(format!("its log at version {version}"), move |engine, url| {
            let snapshot = Snapshot::builder_for(url).at_version(version).build(engine)?;
            // The kernel misreads properties such as a retention of '30 days'. The checkpoint's own
            // metaData action is copied from the log, and so keeps the table's spelling.
            let logged = snapshot.table_configuration();
            let mut metadata = serde_json::to_value(logged.metadata())?;
            metadata["configuration"] =
                serde_json::to_value(kernel_spelling(logged.metadata().configuration()))?;
            let metadata = serde_json::from_value(metadata)?;
            let respelt =
                TableConfiguration::try_new(metadata, logged.protocol().clone(), url.clone(), version)?;
            Arc::new(Snapshot::try_new(snapshot.log_segment().clone(), respelt)?)
                .checkpoint(engine, None)
                .map(drop)
        })
        .await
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
        work: impl FnOnce(&dyn Engine, &Url) -> DeltaResult<T> + Send + 'static,
    ) -> Result<T> {
        let log_store = self.log_store();
        let engine = log_store.engine(None);
        let url = log_store.root_url().clone();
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

            _ => self.damaged(format!("{subject} cannot be read ({error})")),
        }
    }
}
