//! The physical nodes, and how they are put together.

mod anti_join;
mod commit;
mod conform;
mod stored;
mod workers;
mod write;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use self::anti_join::AntiJoinExec;
use self::commit::CommitExec;
use self::conform::ConformExec;
use self::stored::StoredExec;
pub(crate) use self::workers::OnWorkersRule;
pub use self::workers::{LanesExec, is_our_source, is_row_wise, pack_node, unpack_node};
pub(super) use self::workers::{OnCoordinatorExec, OnWorkersExec, OrderExec, RouteExec};
use self::write::WriteExec;
pub(super) use self::write::staged_files;
use super::Load;
use super::index::Index;
use super::join::{Pass, Stored};
use super::memory::Budget;
use super::spool::Batches;
use super::spread::Spreading;
use crate::{Error, Result};

/// The whole plan of a statement. `keep_order` holds the source to its `ORDER BY`.
pub(crate) fn physical_plan(
    load: &Arc<Load>,
    source: Arc<dyn ExecutionPlan>,
    keep_order: bool,
    config: &SessionConfig,
) -> Result<Arc<dyn ExecutionPlan>> {
    let below = below_commit(load, ConformExec::new(load, source, keep_order), config);
    Ok(Arc::new(CommitExec::new(load, below, Spreading::of(config)?)))
}

/// The nodes below the commit, over a source that needs no more optimising.
pub(super) fn staging_plan(
    load: &Arc<Load>,
    source: Arc<dyn ExecutionPlan>,
    config: &SessionConfig,
) -> Arc<dyn ExecutionPlan> {
    below_commit(load, ConformExec::new(load, source, false), config)
}

fn below_commit(load: &Arc<Load>, batch: ConformExec, config: &SessionConfig) -> Arc<dyn ExecutionPlan> {
    let inputs = [vec![Arc::new(batch) as Arc<dyn ExecutionPlan>], stored_leaves(load, config)].concat();
    Arc::new(WriteExec::new(load, Arc::new(AntiJoinExec::new(load, inputs))))
}

/// The leaf for the stored keys and, if conflicts are judged, the one for the stored rows.
pub(super) fn stored_leaves(load: &Arc<Load>, config: &SessionConfig) -> Vec<Arc<dyn ExecutionPlan>> {
    let passes = [Pass::Keys].into_iter().chain(load.judges_conflicts().then_some(Pass::Values));
    passes
        .map(|pass| Arc::new(StoredExec::new(load, pass.columns(load), config.target_partitions())) as _)
        .collect()
}

/// The rows of `source`, converted and checked.
pub(super) fn conformed(load: &Arc<Load>, source: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    Arc::new(ConformExec::new(load, source, false))
}

/// The join's handles on `leaves`, which come from [`stored_leaves`].
pub(super) fn stored_sides(
    load: &Load,
    leaves: &[Arc<dyn ExecutionPlan>],
    index: Option<&Arc<Index>>,
    context: &Arc<TaskContext>,
    budget: &Budget,
) -> (Stored, Option<Stored>) {
    let side =
        |leaf, pass: Pass| Stored::new(leaf, load.scan(&pass.columns(load)), index.cloned(), context, budget);
    (side(&leaves[0], Pass::Keys), leaves.get(1).map(|leaf| side(leaf, Pass::Values)))
}

/// The query's own plan, at the bottom of ours.
pub(super) fn source_of(plan: &Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let first = *plan.children().first().ok_or_else(|| Error::internal("the plan has lost its source"))?;
    if plan.downcast_ref::<ConformExec>().is_some() { Ok(Arc::clone(first)) } else { source_of(first) }
}

/// A source that gives `rows`, once.
pub(super) fn one_shot(schema: &SchemaRef, rows: Batches) -> Result<Arc<dyn ExecutionPlan>> {
    let partition = Arc::new(OneShot { schema: Arc::clone(schema), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(schema), vec![partition], None, [], false, None)?))
}

struct OneShot {
    schema: SchemaRef,
    rows: Mutex<Option<Batches>>,
}

impl fmt::Debug for OneShot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneShot")
    }
}

impl PartitionStream for OneShot {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spent = || stream::iter([Err(Error::internal("held rows were replayed twice"))]).boxed();
        let rows = self.rows.lock().take().unwrap_or_else(spent);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows.map_err(DataFusionError::from)))
    }
}

fn properties(schema: SchemaRef, partitions: usize, emission: EmissionType) -> Arc<PlanProperties> {
    let (columns, partitions) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    let properties = PlanProperties::new(columns, partitions, emission, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

fn only(mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
    children.pop().filter(|_| children.is_empty()).ok_or_else(|| Error::internal("the node takes one input"))
}

/// A node's output, counted and yielding to the runtime now and then.
fn output(schema: SchemaRef, batches: Batches, metrics: BaselineMetrics) -> SendableRecordBatchStream {
    let counted = batches.map_ok(move |batch| batch.record_output(&metrics)).map_err(DataFusionError::from);
    make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, counted)))
}

/// The parts of `ExecutionPlan` that are the same for every node here.
macro_rules! node_basics {
    () => {
        fn properties(&self) -> &Arc<datafusion::physical_plan::PlanProperties> {
            &self.properties
        }

        fn metrics(&self) -> Option<datafusion::physical_plan::metrics::MetricsSet> {
            Some(self.metrics.clone_inner())
        }

        /// Repartitioning would scramble the batch's order, which later loads skip by.
        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            vec![false; self.children().len()]
        }

        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &Arc<dyn datafusion::physical_plan::PhysicalExpr>,
            )
                -> datafusion::error::Result<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> datafusion::error::Result<datafusion::common::tree_node::TreeNodeRecursion> {
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        }
    };
}
use node_basics;

/// The tree format of `EXPLAIN` prints the node's name by itself.
fn describe(
    node: &dyn ExecutionPlan,
    details: &str,
    format: DisplayFormatType,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    match format {
        DisplayFormatType::TreeRender => f.write_str(details),
        _ => write!(f, "{}: {details}", node.name()),
    }
}
