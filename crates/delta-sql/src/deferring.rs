//! Defers cancellation once a delta-rs operation starts to commit, so that its outcome is known.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::object_store::ObjectStore;
use datafusion_insert_new::{Error, Result};
use deltalake::DeltaResult;
use deltalake::kernel::transaction::TransactionError;
use deltalake::logstore::{CommitOrBytes, LogStore, LogStoreConfig, LogStoreRef};
use insert_new_common::cancellation::Cancellation;
use uuid::Uuid;

pub struct DeferringLogStore {
    pub inner: LogStoreRef,
    pub cancellation: Cancellation,
    /// The version that was sent and not lost to a rival. Zero until then, as these operations create no table.
    pub sent: Arc<AtomicU64>,
}

#[async_trait]
impl LogStore for DeferringLogStore {
    /// delta-rs chooses how to commit by this name.
    fn name(&self) -> String {
        self.inner.name()
    }

    async fn write_commit_entry(
        &self,
        version: u64,
        entry: CommitOrBytes,
        id: Uuid,
    ) -> Result<(), TransactionError> {
        let cancelled =
            |error: Error| TransactionError::LogStoreError { msg: error.to_string(), source: error.into() };
        self.cancellation.defer().map_err(cancelled)?;
        let written = self.inner.write_commit_entry(version, entry, id).await;
        if !matches!(written, Err(TransactionError::VersionAlreadyExists(_))) {
            self.sent.store(version, Ordering::SeqCst);
        }
        written
    }

    async fn abort_commit_entry(
        &self,
        version: u64,
        entry: CommitOrBytes,
        id: Uuid,
    ) -> Result<(), TransactionError> {
        self.inner.abort_commit_entry(version, entry, id).await
    }

    async fn read_commit_entry(&self, version: u64) -> DeltaResult<Option<Bytes>> {
        self.inner.read_commit_entry(version).await
    }

    async fn get_latest_version(&self, start: u64) -> DeltaResult<u64> {
        self.inner.get_latest_version(start).await
    }

    fn object_store(&self, id: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.inner.object_store(id)
    }

    fn root_object_store(&self, id: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.inner.root_object_store(id)
    }

    fn config(&self) -> &LogStoreConfig {
        self.inner.config()
    }
}
