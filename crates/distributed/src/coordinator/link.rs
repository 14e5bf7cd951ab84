//! Runs one statement's plans on datafusion-distributed.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExec, DistributedExt, GetWorkerInfoRequest, RouteTasksEvent, RouteTasksEventResponse,
    WorkerResolver,
};
use futures::StreamExt;
use futures::future::try_join_all;
use url::Url;

use crate::network::{Channels, Connector, TaskDispatch, permanent_error, timeout_error};
use crate::plan::{Codec, stages};
use crate::protocol::version;
use crate::task_settings::TaskSettings;

/// What a receiver buffers for each stream before the sender must wait.
const BUFFERED_BYTES: usize = 1 << 20;

/// Where the top of a plan runs.
#[derive(Debug, Clone, Copy)]
pub enum Place {
    Coordinator,
    /// On one worker. Only the first can have stages below it.
    Worker(usize),
    /// On each worker.
    Everywhere,
}

/// One statement's connection to the workers. A stage's task `n` always runs on worker `n`.
#[derive(Debug)]
pub struct Link {
    settings: TaskSettings,
    urls: Vec<Url>,
    connector: Connector,
    config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
}

impl Link {
    /// Fails unless every worker takes our token and is of our version.
    pub async fn open(
        urls: &[Url],
        channels: &Arc<Channels>,
        statement: &str,
        context: &TaskContext,
        timeout: Duration,
    ) -> Result<Self> {
        let connector = Connector::new(channels, timeout);
        try_join_all(urls.iter().map(|url| check_worker(&connector, url, timeout))).await?;

        // A separate configuration keeps datafusion-distributed out of the session's other statements.
        let settings = TaskSettings::new(statement, timeout, context.session_config().options());
        let mut config =
            SessionConfig::new().with_target_partitions(context.session_config().target_partitions());
        settings.apply(config.options_mut())?;
        config.set_distributed_worker_resolver(FixedWorkers(urls.to_vec()));
        config.set_distributed_user_codec(Codec);

        config.set_distributed_metrics_collection(false)?;
        config.set_distributed_worker_connection_buffer_budget_bytes(BUFFERED_BYTES)?;
        stages::configure(&mut config, urls.len())?;
        Ok(Self { settings, urls: urls.to_vec(), connector, config, runtime: context.runtime_env() })
    }
}

async fn check_worker(connector: &Connector, url: &Url, timeout: Duration) -> Result<()> {
    use datafusion_distributed::ChannelResolver;

    let ask = async {
        connector.get_worker_client_for_url(url).await?.get_worker_info(GetWorkerInfoRequest {}).await
    };
    let theirs = tokio::time::timeout(timeout, ask).await.map_err(|_| timeout_error(url, timeout))??.version;
    let ours = version();
    if theirs != ours {
        return Err(permanent_error(
            url,
            format!(
                "is of another version ({theirs}) than the coordinator ({ours}); install one build on both"
            ),
        ));
    }
    Ok(())
}

impl Link {
    /// Shuffles the rows of `producer` by its last column, into one partition on each worker. The producer is
    /// divided among the workers as far as it can be.
    pub async fn shuffled(&self, producer: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        stages::shuffled(producer, &self.config, &self.runtime).await
    }

    /// A node with a partition for what `producer` gives on each worker.
    pub fn gathered(&self, producer: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        stages::gathered(producer, self.urls.len())
    }

    /// Runs a plan of one partition. Dropping the stream stops its tasks. `batch_rows` overrules the
    /// session's batch size.
    pub fn execute(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        place: Place,
        batch_rows: Option<NonZero<usize>>,
    ) -> Result<SendableRecordBatchStream> {
        let (plan, first) = match place {
            Place::Coordinator => (plan, 0),
            Place::Worker(worker) => (stages::collected(plan, 1)?, worker),
            Place::Everywhere => (stages::collected(plan, self.urls.len())?, 0),
        };
        let (dispatch, failure) = TaskDispatch::new(stages::task_count(&plan));
        let mut config = self.config.clone();
        let urls = self.urls[first..].to_vec();
        let mut settings = self.settings.clone();
        if let Some(rows) = batch_rows {
            config = config.with_batch_size(rows.get());
            settings.set_batch_size(rows.get());
        }
        config.set_distributed_passthrough_headers(settings.to_headers()?)?;
        config.set_distributed_channel_resolver(self.connector.with_dispatch(dispatch));
        config.set_distributed_route_tasks_handler(move |stage: RouteTasksEvent<'_>| {
            Some(Ok(RouteTasksEventResponse::new(urls.iter().take(stage.task_count).cloned().collect())))
        });
        let (scalar, higher_order, aggregate, window) =
            (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
        let runtime = Arc::clone(&self.runtime);
        let context =
            TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime);
        let rows = DistributedExec::new(plan).execute(0, Arc::new(context))?;
        // datafusion-distributed reports a task that failed to start only after all rows, or not at all.
        let schema = rows.schema();
        let watched = futures::stream::unfold((rows, failure), |(mut rows, mut failure)| async move {
            let next = tokio::select! {
                biased;
                Some(error) = failure.recv() => Some(Err(error)),
                next = rows.next() => next,
            };
            Some((next?, (rows, failure)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, watched)))
    }
}

struct FixedWorkers(Vec<Url>);

impl WorkerResolver for FixedWorkers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}
