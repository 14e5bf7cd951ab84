//! Profiles source files (the file readers' first pass) on the workers.

use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion_file_readers::workers::RemoteProfiler;
use datafusion_insert_new::Result;
use futures::TryStreamExt;
use futures::stream::FuturesOrdered;

use super::cluster::{Cluster, uses_workers};
use super::group::WorkerGroup;
use crate::protocol::{Blob, WorkerRequest};

#[async_trait]
impl RemoteProfiler for Cluster {
    fn workers_for(&self, state: &SessionState, bytes: u64) -> Option<usize> {
        let options = state.config_options();
        uses_workers(options, bytes, 0).then_some(self.remaining(options)?.urls.len())
    }

    async fn profile(&self, state: &SessionState, work: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let remaining = self.remaining(state.config_options());
        let group = &WorkerGroup::connect(remaining.as_deref().unwrap_or(self), &state.task_ctx()).await?;
        let ask = |(worker, work)| async move {
            group
                .ask::<Blob>(worker, &WorkerRequest::Profile(Blob(work)), None)
                .await
                .map(|profiles| profiles.0)
        };
        // In order, so that the first bad file is the one reported.
        FuturesOrdered::from_iter(work.into_iter().enumerate().map(ask)).try_collect().await
    }
}
