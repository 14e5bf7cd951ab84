//! The work left to the Delta kernel: writing checkpoints and decoding deletion vectors.

use std::sync::Arc;

use datafusion::object_store::ObjectStore;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::{DeltaResult, Engine};
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use insert_new_common::{Error, NoticeKind, Notices, Result, find_cause};
use sha2::{Digest as _, Sha256};
use url::Url;

use crate::actions::DeletionVector;
use crate::metadata::TableMetadata;
use crate::store::TableRoot;

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 100;

impl TableRoot {
    /// The table as the kernel and delta-rs address it.
    ///
    /// They turn paths into URLs and back without escaping, so that `a%41` becomes `aA`. A table with
    /// such a path is given to them as the root of a prefixed store, under a made-up URL.
    pub fn log_store(&self) -> LogStoreRef {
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
        let interval = metadata.properties.checkpoint_interval.map_or(DEFAULT_CHECKPOINT_INTERVAL, u64::from);
        if version == 0 || !version.is_multiple_of(interval) {
            return;
        }
        let written = self.with_kernel(format!("its log at version {version}"), move |engine, url| {
            let snapshot = delta_kernel::Snapshot::builder_for(url).at_version(version).build(engine)?;
            snapshot.checkpoint(engine, None).map(drop)
        });
        if let Err(error) = written.await {
            let message = format!("version {version} is committed, but its checkpoint failed: {error}");
            notices.warn(NoticeKind::Checkpoint, message);
        }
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
