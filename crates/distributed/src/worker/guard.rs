//! Sees that a task's failure reaches its receiver. The engine would keep only the text of our
//! errors, and would end a stream that panics as if it were complete.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use datafusion_distributed::{BroadcastExec, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse};
use datafusion_insert_new::hooks::workers::{seal, worker_failed};
use futures::StreamExt;

pub fn guard_task(task: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    let guarded = |input| Arc::new(GuardExec(input)) as Arc<dyn ExecutionPlan>;
    // The engine replaces such a head with one that fits the receivers.
    let plan = match task.plan.is::<RepartitionExec>() || task.plan.is::<BroadcastExec>() {
        true => task.plan.map_children(|input| Ok(Transformed::yes(guarded(input))))?.data,
        false => guarded(task.plan),
    };
    Ok(WorkerPlanRewriteEventResponse::new(plan))
}

#[derive(Debug)]
struct GuardExec(Arc<dyn ExecutionPlan>);

impl DisplayAs for GuardExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for GuardExec {
    fn name(&self) -> &str {
        "GuardExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(inputs.pop().ok_or_else(|| internal_datafusion_err!("the node takes one input"))?)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = AssertUnwindSafe(self.0.execute(partition, context).map_err(seal)?).catch_unwind();
        let rows = rows.map(|caught| match caught {
            Ok(batch) => batch.map_err(seal),
            Err(_) => {
                Err(worker_failed("had a task panic; its standard error has the details".into(), false))
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
