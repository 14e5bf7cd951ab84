//! The sink of `INSERT NEW`: the only node that writes or commits.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::nodes::{Plan, display_node, find_node, node_output, only_child, plan_properties};
use insert_new_common::spill::Batches;
use insert_new_common::{Notices, node_basics};
use parking_lot::Mutex;

use super::anti_join::{AntiJoinExec, rearranged};
use super::execution::{Execution, Start};
use super::report::Finished;
use crate::extension::JoinSource;
use crate::outcome::Outcome;
use crate::resolved::ResolvedInsert;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct InsertNewExec {
    insert: Arc<ResolvedInsert>,
    input: Plan,
    /// What its last execution did. Like the metrics, it is read from the plan afterwards.
    outcome: Arc<Mutex<Option<Outcome>>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl InsertNewExec {
    pub fn new(insert: &Arc<ResolvedInsert>, input: Plan) -> Self {
        let properties = plan_properties(insert.output_schema(), 1, EmissionType::Final);
        Self {
            insert: Arc::clone(insert),
            input,
            outcome: Arc::default(),
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome.lock().clone()
    }

    /// Dropping this future cancels the statement, which then cleans up in the background.
    async fn result(self, context: Arc<TaskContext>) -> Result<Batches> {
        let mut join = find_node::<AntiJoinExec>(&self.input).ok_or_else(rearranged)?.clone();
        let config = context.session_config();
        let cancellation = Cancellation::of(config);
        let mut snapshot = self.insert.base.clone();
        // A DataFrame may be executed long after it was planned, and more than once.
        if cancellation.is_none() {
            snapshot = self.insert.table.open().await?;
            if !self.insert.has_same_metadata(snapshot.as_deref()) {
                let source =
                    JoinSource { query: Arc::clone(join.query()?), engine: Arc::clone(&join.engine) };
                join = AntiJoinExec::over(&self.insert.resolve(snapshot.clone()).await?, source, config);
            }
        }

        let notices = Notices::of(config);
        let run = |cancellation| {
            let budget = MemoryBudget::new(&context);
            let execution = Execution { context, budget, cancellation, metrics: self.metrics.clone() };
            execution.run(join, Start::At(snapshot))
        };
        let Finished { outcome, returned, notices: raised } =
            cancellation.unwrap_or_default().run_detached(run).await?;
        notices.extend(raised);

        let version = outcome.version.unwrap_or_default();
        let rows = match returned {
            Some(rows) => rows.map_err(move |cause| Error::after_commit(version, cause)).boxed(),
            None => stream::iter([outcome.to_batch()]).boxed(),
        };
        *self.outcome.lock() = Some(outcome);
        Ok(rows)
    }
}

impl DisplayAs for InsertNewExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display_node(self, &self.insert.describe_sink(), format, f)
    }
}

impl ExecutionPlan for InsertNewExec {
    node_basics!();

    fn name(&self) -> &str {
        "InsertNewExec"
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(Arc::new(Self::new(&self.insert, only_child(children)?)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let result = stream::once(self.clone().result(context)).try_flatten();
        Ok(node_output(self.schema(), result.boxed(), BaselineMetrics::new(&self.metrics, partition)))
    }
}
