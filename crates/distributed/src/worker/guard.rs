//! Tops each task, to do what the engine does not.
//!
//! The engine keeps only the text of our errors, and ends a stream that panics as if it were
//! complete. It also keeps a finished task's plan in a cache, and with it the plan's memory and any
//! work that the plan has spawned. So the guard holds the plan out of the engine's sight, and lets go
//! of it when the statement ends. Each leaf has a guard too, for a node that works long without yielding.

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
use futures::future::{self, BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::same_files::require_same_files;
use crate::nodes::RequestExec;
use crate::protocol::{seal, worker_failed};
use crate::shard::WorkerTask;

type Plan = Arc<dyn ExecutionPlan>;

pub fn guard_task(task: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    let task_state = task
        .session_config
        .get_extension::<WorkerTask>()
        .ok_or_else(|| internal_datafusion_err!("the task has no statement"))?;
    let ended = match task_state.shard().map(|shard| shard.ended.clone()) {
        Ok(ended) => async move { ended.cancelled().await }.boxed().shared(),
        // The requests that open a shard or profile files come before there is one.
        Err(_) if task.plan.is::<RequestExec>() => {
            let guard = GuardExec::new(task.plan, future::pending().boxed().shared(), usize::MAX);
            return Ok(WorkerPlanRewriteEventResponse::new(Arc::new(guard)));
        }
        Err(_) => future::ready(()).boxed().shared(),
    };
    let guard_leaf = |node: Plan| match node.children().is_empty() {
        // A join that spills runs its input again.
        true => Ok(Transformed::yes(Arc::new(GuardExec::new(node, ended.clone(), usize::MAX)) as Plan)),
        false => Ok(Transformed::no(node)),
    };
    let guard_top = |plan: Plan| {
        let partitions = plan.properties().partitioning.partition_count();
        let guard = GuardExec::new(plan.transform_up(guard_leaf)?.data, ended.clone(), partitions);
        let held = Arc::clone(&guard.plan);
        tokio::spawn(ended.clone().map(move |()| drop(held.lock().take())));
        Ok(Transformed::yes(Arc::new(guard) as Plan))
    };
    // The engine replaces such a head with one that fits the receivers.
    let has_head = task.plan.is::<RepartitionExec>() || task.plan.is::<BroadcastExec>();
    let plan = if has_head { task.plan.map_children(guard_top)? } else { guard_top(task.plan)? }.data;
    Ok(WorkerPlanRewriteEventResponse::new(plan))
}

struct GuardExec {
    /// It is let go after so many more starts. Their streams then keep what they need.
    plan: Arc<Mutex<Option<(Plan, usize)>>>,
    properties: Arc<PlanProperties>,
    ended: Shared<BoxFuture<'static, ()>>,
}

impl GuardExec {
    fn new(plan: Plan, ended: Shared<BoxFuture<'static, ()>>, starts: usize) -> Self {
        Self { properties: Arc::clone(plan.properties()), plan: Arc::new(Some((plan, starts)).into()), ended }
    }

    fn start(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut held = self.plan.lock();
        let (plan, waiting) = held.take().ok_or_else(stopped)?;
        *held = (waiting > 1).then(|| (Arc::clone(&plan), waiting - 1));
        drop(held);
        let checked = require_same_files(plan.as_ref(), partition, context.runtime_env());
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
