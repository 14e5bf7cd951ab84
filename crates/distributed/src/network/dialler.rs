//! The engine's calls to workers, with what it leaves out: a worker's name in each error, no
//! deadline on starting a task, and no stream that waits for another.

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

use super::faults::{Stage, of_call};
use super::{Channels, deepest_cause, refusal};

#[derive(Debug, Clone)]
pub struct Dialler {
    channels: Arc<Channels>,
    timeout: Duration,
    launch: Option<Launch>,
}

/// The sending of one plan's tasks to their workers.
#[derive(Debug, Clone)]
pub struct Launch {
    unsent: watch::Sender<usize>,
    failures: mpsc::UnboundedSender<DataFusionError>,
}

impl Launch {
    /// Also gives the failures to send a task, or to stay in touch with it.
    pub fn new(tasks: usize) -> (Self, mpsc::UnboundedReceiver<DataFusionError>) {
        let (failures, heard) = mpsc::unbounded_channel();
        (Self { unsent: watch::Sender::new(tasks), failures }, heard)
    }
}

impl Dialler {
    pub fn new(channels: &Arc<Channels>, timeout: Duration) -> Self {
        Self { channels: Arc::clone(channels), timeout, launch: None }
    }

    pub fn launching(&self, launch: Launch) -> Self {
        Self { launch: Some(launch), ..self.clone() }
    }
}

#[async_trait]
impl ChannelResolver for Dialler {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let unusable = |error: Box<_>| {
            refusal(url, format!("cannot be called: {}; check --tls-ca", deepest_cause(&*error)))
        };
        let inner = create_worker_client(self.channels.to(url, self.timeout).map_err(unusable)?);
        Ok(Box::new(Client { inner, url: url.clone(), launch: self.launch.clone() }))
    }
}

struct Client {
    inner: Box<dyn WorkerChannel>,
    url: Url,
    launch: Option<Launch>,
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
        let launch = self.launch.clone();
        let report = move |error| {
            let error = Arc::new(of_call(error, &url, Stage::Working));
            launch
                .iter()
                .for_each(|launch| drop(launch.failures.send(DataFusionError::Shared(Arc::clone(&error)))));
            DataFusionError::Shared(error)
        };
        let replies = self
            .inner
            .coordinator_channel(headers, plan, messages, metrics, context)
            .await
            .map_err(&report)?;
        self.launch
            .iter()
            .for_each(|launch| launch.unsent.send_modify(|tasks| *tasks = tasks.saturating_sub(1)));
        Ok(replies.map_err(report).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        // A worker waits only ten seconds for a task that it is asked to run, and a large plan takes longer.
        if let Some(launch) = &self.launch {
            drop(launch.unsent.subscribe().wait_for(|&tasks| tasks == 0).await);
        }
        // Partitions of one call share a buffer. A merge that waits for one would starve once another filled it.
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
                streams.push(stream.map_err(move |error| of_call(error, &url, Stage::Working)).boxed());
            }
        }
        Ok(streams)
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.inner.get_worker_info(request).await.map_err(|error| of_call(error, &self.url, Stage::Greeting))
    }
}
