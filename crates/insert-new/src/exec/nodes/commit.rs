//! The node that commits, and gives the statement's result.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::{describe, node_basics, output, properties};
use crate::exec::memory::Budget;
use crate::exec::spool::Batches;
use crate::exec::spread::Spreading;
use crate::exec::statement::{Finished, Statement};
use crate::exec::{Load, Watch};
use crate::patience::Cancellation;
use crate::{Error, Result, tasks};

#[derive(Debug, Clone)]
pub(super) struct CommitExec {
    pub load: Arc<Load>,
    pub input: Arc<dyn ExecutionPlan>,
    /// Workers that `input` may yet be moved to.
    pub spreading: Option<Spreading>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl CommitExec {
    pub fn new(load: &Arc<Load>, input: Arc<dyn ExecutionPlan>, spreading: Option<Spreading>) -> Self {
        let properties = properties(load.output_schema(), 1, EmissionType::Final);
        Self { load: Arc::clone(load), input, spreading, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// Dropping this future cancels the statement, which then cleans up in the background.
    async fn result(self, context: Arc<TaskContext>) -> Result<Batches> {
        let watch = context.session_config().get_extension::<Watch>();
        let (wanted, cancellation) = Cancellation::new();
        let (load, plan, budget) = (self.load, self.input, Budget::new(&context));
        let mut task =
            Statement { load, plan, context, budget, cancellation, is_fresh: watch.is_some() }.spawn();
        let finished = match &watch {
            None => tasks::detached(&mut task).await,
            Some(watch) => tokio::select! {
                finished = tasks::detached(&mut task) => finished,
                () = watch.cancellation.cancelled() => {
                    drop(wanted);
                    tasks::detached(&mut task).await
                }
            },
        };
        let Finished { outcome, returned, attempts, commit_time } = finished?;
        MetricBuilder::new(&self.metrics).counter("commit_attempts", 0).add(attempts);
        MetricBuilder::new(&self.metrics).elapsed_compute(0).add_duration(commit_time);
        let version = outcome.version.unwrap_or_default();
        let rows = match returned {
            Some(rows) => {
                rows.map_err(move |cause| Error::AfterCommit { version, cause: Box::new(cause) }).boxed()
            }
            None => stream::iter([outcome.to_batch()]).boxed(),
        };
        if let Some(watch) = watch {
            *watch.outcome.lock() = Some(outcome);
        }
        Ok(rows)
    }
}

impl DisplayAs for CommitExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self, &self.load.describe_commit(), format, f)
    }
}

impl ExecutionPlan for CommitExec {
    node_basics!();

    fn name(&self) -> &str {
        "CommitExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(&self.load, super::only(children)?, self.spreading.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let result = stream::once(self.clone().result(context)).try_flatten();
        Ok(output(self.schema(), result.boxed(), BaselineMetrics::new(&self.metrics, partition)))
    }
}
