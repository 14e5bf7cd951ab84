//! Tops each task, to do what the engine does not.
//!
//! The engine keeps only the text of our errors, and ends a stream that panics as if it were
//! complete. It also keeps a finished task's plan in a cache, and with it the plan's memory and any
//! work that the plan has spawned. So the guard holds the plan out of the engine's sight, and lets go
//! of it when the statement ends.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use datafusion_distributed::{BroadcastExec, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse};
use datafusion_insert_new::hooks::workers::{Visit, seal, worker_failed};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::same_files::require_same_files;

type Plan = Arc<dyn ExecutionPlan>;

pub fn guard_task(task: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    let visit = task
        .session_config
        .get_extension::<Visit>()
        .ok_or_else(|| internal_datafusion_err!("the task has no statement"))?;
    let guarded = |plan: Plan| Arc::new(GuardExec::new(plan, &visit)) as Plan;
    // The engine replaces such a head with one that fits the receivers.
    let plan = match task.plan.is::<RepartitionExec>() || task.plan.is::<BroadcastExec>() {
        true => task.plan.map_children(|input| Ok(Transformed::yes(guarded(input))))?.data,
        false => guarded(task.plan),
    };
    Ok(WorkerPlanRewriteEventResponse::new(plan))
}

struct GuardExec {
    /// With the number of partitions yet to start. Their streams then keep what they need.
    plan: Arc<Mutex<Option<(Plan, usize)>>>,
    properties: Arc<PlanProperties>,
    ended: Shared<BoxFuture<'static, ()>>,
}

impl GuardExec {
    fn new(plan: Plan, visit: &Visit) -> Self {
        let (properties, ending) = (Arc::clone(plan.properties()), visit.ending(plan.as_ref()));
        let plan = Arc::new(Mutex::new(Some((plan, properties.partitioning.partition_count()))));
        let Some(ended) = ending.map(FutureExt::shared) else {
            return Self { plan, properties, ended: future::pending().boxed().shared() };
        };
        let held = Arc::clone(&plan);
        tokio::spawn(ended.clone().map(move |()| drop(held.lock().take())));
        Self { plan, properties, ended }
    }

    fn start(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut held = self.plan.lock();
        let (plan, waiting) = held.take().ok_or_else(stopped)?;
        *held = (waiting > 1).then(|| (Arc::clone(&plan), waiting - 1));
        drop(held);
        let checked = require_same_files(&plan, partition, context.runtime_env());
        let rows = plan.execute(partition, context)?;
        let rows = stream::once(async move { checked.await.map(|()| rows) }).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

fn stopped() -> DataFusionError {
    worker_failed(
        "lost touch with the coordinator, and stopped its task; run the statement again".into(),
        true,
    )
}

impl fmt::Debug for GuardExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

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
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = AssertUnwindSafe(self.start(partition, context).map_err(seal)?).catch_unwind();
        let guarded = stream::try_unfold((rows, self.ended.clone()), |(mut rows, mut ended)| async move {
            let next = tokio::select! {
                biased;
                () = &mut ended => return Err(stopped()),
                next = rows.next() => next,
            };
            let panicked =
                |_| worker_failed("had a task panic; its standard error has the details".into(), false);
            let batch = next.transpose().map_err(panicked)?.transpose().map_err(seal)?;
            Ok(batch.map(|batch| (batch, (rows, ended))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), guarded)))
    }
}
