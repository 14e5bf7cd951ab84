//! Wraps datafusion-distributed's worker client, so that each error names its worker, starting a task has no
//! deadline, and no partition's stream blocks another.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::create_worker_client;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use tokio::sync::{mpsc, watch};
use url::Url;

use super::errors::{CallPhase, call_error};
use super::{Channels, deepest_cause, permanent_error};

#[derive(Debug, Clone)]
pub struct Connector {
    channels: Arc<Channels>,
    timeout: Duration,
    dispatch: Option<TaskDispatch>,
}

/// Tracks the sending of one plan's tasks to their workers.
#[derive(Debug, Clone)]
pub struct TaskDispatch {
    unsent: watch::Sender<usize>,
    failures: mpsc::UnboundedSender<DataFusionError>,
}

impl TaskDispatch {
    /// The receiver gets an error for each task that cannot be sent, or whose connection fails later.
    pub fn new(tasks: usize) -> (Self, mpsc::UnboundedReceiver<DataFusionError>) {
        let (failures, receiver) = mpsc::unbounded_channel();
        (Self { unsent: watch::Sender::new(tasks), failures }, receiver)
    }
}

impl Connector {
    pub fn new(channels: &Arc<Channels>, timeout: Duration) -> Self {
        Self { channels: Arc::clone(channels), timeout, dispatch: None }
    }

    pub fn with_dispatch(&self, dispatch: TaskDispatch) -> Self {
        Self { dispatch: Some(dispatch), ..self.clone() }
    }
}

#[async_trait]
impl ChannelResolver for Connector {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let unusable = |error: Box<_>| {
            permanent_error(url, format!("cannot be called: {}; check --tls-ca", deepest_cause(&*error)))
        };
        let inner = create_worker_client(self.channels.to(url, self.timeout).map_err(unusable)?);
        Ok(Box::new(Client { inner, url: url.clone(), dispatch: self.dispatch.clone() }))
    }
}

struct Client {
    inner: Box<dyn WorkerChannel>,
    url: Url,
    dispatch: Option<TaskDispatch>,
}

#[async_trait]
impl WorkerChannel for Client {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let url = self.url.clone();
        let dispatch = self.dispatch.clone();
        let report = move |error| {
            let error = Arc::new(call_error(error, &url, CallPhase::Working));
            dispatch.iter().for_each(|dispatch| {
                drop(dispatch.failures.send(DataFusionError::Shared(Arc::clone(&error))))
            });
            DataFusionError::Shared(error)
        };
        let replies = self
            .inner
            .coordinator_channel(headers, plan, messages, metrics, context)
            .await
            .map_err(&report)?;
        self.dispatch
            .iter()
            .for_each(|dispatch| dispatch.unsent.send_modify(|tasks| *tasks = tasks.saturating_sub(1)));
        Ok(replies.map_err(report).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        // Wait until all tasks are sent: a worker waits only ten seconds for the plan of a task that it is
        // asked to run, and a large plan takes longer.
        if let Some(dispatch) = &self.dispatch {
            drop(dispatch.unsent.subscribe().wait_for(|&tasks| tasks == 0).await);
        }
        // One call for each partition. Those of one call share a buffer, so a merge that waits for one would
        // starve once another had filled it.
        let mut streams = Vec::new();
        for partition in request.target_partition_start..request.target_partition_end {
            let alone = ExecuteTaskRequest {
                task_key: request.task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head: request.producer_head.clone(),
            };
            for stream in self.inner.execute_task(headers.clone(), alone, metrics.clone(), context).await? {
                let url = self.url.clone();
                streams
                    .push(stream.map_err(move |error| call_error(error, &url, CallPhase::Working)).boxed());
            }
        }
        Ok(streams)
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.inner
            .get_worker_info(request)
            .await
            .map_err(|error| call_error(error, &self.url, CallPhase::Connecting))
    }
}
