//! What our physical plan nodes have in common.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::metrics::RecordOutput;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::TryStreamExt;

use crate::spill::Batches;
use crate::{Error, Result};

pub type Plan = Arc<dyn ExecutionPlan>;

pub fn plan_properties(schema: SchemaRef, partitions: usize, emission: EmissionType) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties =
        PlanProperties::new(EquivalenceProperties::new(schema), partitioning, emission, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

pub fn only_child(mut children: Vec<Plan>) -> Result<Plan> {
    children.pop().filter(|_| children.is_empty()).ok_or_else(|| Error::internal("the node takes one input"))
}

/// `plan` or the nearest node below it that is a `T`, following first children. An embedder's
/// optimiser rule may have wrapped our node in another, for example to trace it.
pub fn find_node<T: ExecutionPlan>(plan: &Plan) -> Option<&T> {
    plan.downcast_ref().or_else(|| find_node(plan.children().first()?))
}

/// A node's output, counted and yielding to the runtime now and then.
pub fn node_output(
    schema: SchemaRef,
    batches: Batches,
    metrics: BaselineMetrics,
) -> SendableRecordBatchStream {
    let counted = batches.map_ok(move |batch| batch.record_output(&metrics)).map_err(DataFusionError::from);
    make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, counted)))
}

/// The tree format of `EXPLAIN` prints the node's name by itself.
pub fn display_node(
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

/// `context` with `value` among the extensions of its configuration.
pub fn with_extension<T: Send + Sync + 'static>(context: &TaskContext, value: Arc<T>) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone().with_extension(value),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}

/// Methods of `ExecutionPlan` for a node with the fields `properties` and `metrics`, and no expressions.
#[macro_export]
#[doc(hidden)]
macro_rules! node_basics {
    () => {
        fn properties(&self) -> &Arc<datafusion::physical_plan::PlanProperties> {
            &self.properties
        }

        fn metrics(&self) -> Option<datafusion::physical_plan::metrics::MetricsSet> {
            Some(self.metrics.clone_inner())
        }

        /// Repartitioning would scramble the rows' order, and later loads skip files by that order.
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
