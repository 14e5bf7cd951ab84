//! The shards that a worker holds, and each task's access to them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::TaskContext;
use datafusion_insert_new::{Error, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use insert_new_common::spill::Batches;
use insert_new_delta::log::TableCache;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;

use super::state::{Shard, shard_is_gone};
use crate::protocol::{Blob, ShardSpec, WorkerRequest, invalid_message, worker_failed};

/// What one worker keeps between tasks.
#[derive(Default)]
pub struct WorkerState {
    pub tables: TableCache,
    shards: Mutex<HashMap<String, Arc<Shard>>>,
}

impl WorkerState {
    pub fn shard(&self, statement: &str) -> Result<Arc<Shard>> {
        self.shards.lock().get(statement).cloned().ok_or_else(shard_is_gone)
    }
}

/// One task on a worker. It must be an extension of that task's configuration.
pub struct WorkerTask {
    /// Shared by all tasks on this worker.
    pub worker_state: Arc<WorkerState>,
    /// The id of the statement's worker group.
    pub statement: String,
    /// The task's number within its stage.
    pub task: usize,
    /// How many tasks its stage has.
    pub tasks: usize,
    /// How long it may make no progress.
    pub timeout: Duration,
}

impl WorkerTask {
    pub fn of(context: &TaskContext) -> Result<Arc<Self>> {
        context
            .session_config()
            .get_extension()
            .ok_or_else(|| Error::internal("a worker's node was executed elsewhere"))
    }

    pub fn shard(&self) -> Result<Arc<Shard>> {
        self.worker_state.shard(&self.statement)
    }

    /// Gives the answer to `request`.
    pub async fn handle(
        &self,
        request: &[u8],
        input: Batches,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Value>> {
        let answer = match serde_json::from_slice(request).map_err(invalid_message)? {
            WorkerRequest::Open(spec) => return self.open(*spec, context).await,
            WorkerRequest::Profile(work) => {
                json!(Blob(datafusion_file_readers::workers::profile(&work.0, context).await?))
            }
            request => self.shard()?.handle(request, input).await?,
        };
        Ok(stream::iter([answer]).boxed())
    }

    async fn open(&self, spec: ShardSpec, context: &Arc<TaskContext>) -> Result<BoxStream<'static, Value>> {
        let earlier = spec.follows.as_deref().map(|earlier| self.worker_state.shard(earlier)).transpose()?;
        let shard = Arc::new(Shard::open(spec, &self.worker_state.tables, earlier, context).await?);
        let _stop_tasks = shard.ended.drop_guard();
        let readers = json!(shard.cores());
        match self.worker_state.shards.lock().entry(self.statement.clone()) {
            Entry::Vacant(place) => place.insert(shard),
            Entry::Occupied(_) => {
                let problem = "is listed twice, under two names; keep one";
                return Err(Error::from(worker_failed(problem.into(), false)));
            }
        };
        let lease = ShardLease {
            worker_state: Arc::clone(&self.worker_state),
            statement: self.statement.clone(),
            _stop_tasks,
        };
        let open = async move {
            let _lease = lease;
            future::pending().await
        };
        Ok(stream::iter([readers]).chain(stream::once(open)).boxed())
    }
}

/// Dropped when the coordinator is done with a shard, or gone.
struct ShardLease {
    worker_state: Arc<WorkerState>,
    statement: String,
    _stop_tasks: DropGuard,
}

impl Drop for ShardLease {
    fn drop(&mut self) {
        let shard = self.worker_state.shards.lock().remove(&self.statement);
        if let (Some(shard), Ok(runtime)) = (shard, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { shard.abandon().await });
        }
    }
}
