//! Wraps each task's plan in a `GuardExec`, to make up for gaps in datafusion-distributed.
//!
//! That crate keeps only the text of our errors, and ends a stream that panics as if it were complete. It
//! also caches a finished task's plan, and with it the plan's memory and spawned work. So the guard does not
//! expose the plan as a child, and drops it when the statement ends. Each leaf has a guard too, to stop a
//! node above it that works long without yielding.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::object_store::ObjectMeta;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use datafusion_distributed::{
    BroadcastExec, NetworkBoundaryExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
};
use futures::future::{self, BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use insert_new_common::nodes::Plan;
use parking_lot::Mutex;

use crate::nodes::RequestExec;
use crate::plan::scan_of;
use crate::progress::Progress;
use crate::protocol::{encode_error, worker_failed};
use crate::same_files::require_listed;
use crate::shard::WorkerTask;

pub fn guard_task(event: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    let task = event
        .session_config
        .get_extension::<WorkerTask>()
        .ok_or_else(|| internal_datafusion_err!("the task has no statement"))?;
    let ended = match task.shard().map(|shard| shard.ended.clone()) {
        Ok(ended) => async move { ended.cancelled().await }.boxed().shared(),
        // The requests that open a shard or profile files come before there is one.
        Err(_) if event.plan.is::<RequestExec>() => {
            let guard = GuardExec::new(event.plan, future::pending().boxed().shared(), usize::MAX);
            return Ok(WorkerPlanRewriteEventResponse::new(Arc::new(guard)));
        }
        Err(_) => future::ready(()).boxed().shared(),
    };
    let guard_leaf = |node: Plan| match node.children().is_empty() {
        // A join that spills runs its input again.
        true => {
            // A request times itself, and the network is timed at its other end.
            let timeout = (!node.is::<RequestExec>() && !node.is_network_boundary()).then_some(task.timeout);
            let guard = GuardExec { timeout, ..GuardExec::new(node, ended.clone(), usize::MAX) };
            Ok(Transformed::yes(Arc::new(guard) as Plan))
        }
        false => Ok(Transformed::no(node)),
    };
    let guard_top = |plan: Plan| {
        let partitions = plan.properties().partitioning.partition_count();
        let guard = GuardExec::new(plan.transform_up(guard_leaf)?.data, ended.clone(), partitions);
        let held = Arc::clone(&guard.plan);
        tokio::spawn(ended.clone().map(move |()| drop(held.lock().take())));
        Ok(Transformed::yes(Arc::new(guard) as Plan))
    };
    // datafusion-distributed replaces such a top node to fit the receivers, so the guard goes below it.
    let has_head = event.plan.is::<RepartitionExec>() || event.plan.is::<BroadcastExec>();
    let plan = if has_head { event.plan.map_children(guard_top)? } else { guard_top(event.plan)? }.data;
    Ok(WorkerPlanRewriteEventResponse::new(plan))
}

struct GuardExec {
    /// The plan, and how many more times it may be started before it is dropped. Streams keep what they need.
    plan: Arc<Mutex<Option<(Plan, usize)>>>,
    properties: Arc<PlanProperties>,
    ended: Shared<BoxFuture<'static, ()>>,
    /// For a leaf that reads on this worker: how long it may make no progress.
    timeout: Option<Duration>,
}

impl GuardExec {
    fn new(plan: Plan, ended: Shared<BoxFuture<'static, ()>>, starts: usize) -> Self {
        Self {
            properties: Arc::clone(plan.properties()),
            plan: Arc::new(Some((plan, starts)).into()),
            ended,
            timeout: None,
        }
    }

    fn start(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut held = self.plan.lock();
        let (plan, waiting) = held.take().ok_or_else(stopped)?;
        *held = (waiting > 1).then(|| (Arc::clone(&plan), waiting - 1));
        drop(held);
        let checked = require_listed(scanned_files(plan.as_ref(), partition), context.runtime_env());
        let rows = plan.execute(partition, context)?;
        let rows = stream::once(async move { checked.await.map(|()| rows) }).try_flatten();
        let Some(timeout) = self.timeout else {
            return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)));
        };
        let timed = stream::try_unfold(rows.boxed(), move |mut rows| async move {
            let batch = Arc::<Progress>::default().watch(timeout, rows.try_next()).await??;
            Ok(batch.map(|batch| (batch, rows)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), timed)))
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
        let rows = AssertUnwindSafe(self.start(partition, context).map_err(encode_error)?).catch_unwind();
        let guarded = stream::try_unfold((rows, self.ended.clone()), |(mut rows, mut ended)| async move {
            let next = tokio::select! {
                biased;
                () = &mut ended => return Err(stopped()),
                next = rows.next() => next,
            };
            let panicked =
                |_| worker_failed("had a task panic; its standard error has the details".into(), false);
            let batch = next.transpose().map_err(panicked)?.transpose().map_err(encode_error)?;
            Ok(batch.map(|batch| (batch, (rows, ended))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), guarded)))
    }
}

/// The files of one partition, if `node` is DataFusion's scan.
fn scanned_files(node: &dyn ExecutionPlan, partition: usize) -> Vec<(ObjectStoreUrl, ObjectMeta)> {
    let Some(scan) = scan_of(node) else { return Vec::new() };
    let files = scan.file_groups.get(partition).into_iter().flat_map(|group| group.iter());
    files.map(|file| (scan.object_store_url.clone(), file.object_meta.clone())).collect()
}
