//! The node that converts and validates the query's rows, one partition at a time.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, OrderingRequirements};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::node_basics;
use insert_new_common::nodes::{display_node, node_output, only_child, plan_properties};
use insert_new_common::rows::sliced;

use crate::resolved::ResolvedInsert;

#[derive(Debug)]
pub struct ConformExec {
    insert: Arc<ResolvedInsert>,
    pub input: Arc<dyn ExecutionPlan>,
    /// The query's `ORDER BY`, which the optimiser would drop if nothing required it.
    order: Option<LexOrdering>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ConformExec {
    pub fn new(insert: &Arc<ResolvedInsert>, input: Arc<dyn ExecutionPlan>, keep_order: bool) -> Self {
        let partitions = input.output_partitioning().partition_count();
        Self {
            insert: Arc::clone(insert),
            order: input.output_ordering().filter(|_| keep_order).cloned(),
            properties: plan_properties(
                Arc::clone(&insert.conformer.schema),
                partitions,
                EmissionType::Incremental,
            ),
            metrics: ExecutionPlanMetricsSet::new(),
            input,
        }
    }
}

impl DisplayAs for ConformExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display_node(self, &self.insert.describe_columns(), format, f)
    }
}

impl ExecutionPlan for ConformExec {
    node_basics!();

    fn name(&self) -> &str {
        "ConformExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.order.clone().map(Into::into)]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let ordered = self.order.as_ref().map(|_| Distribution::SinglePartition);
        InputDistributionRequirements::new(vec![ordered.unwrap_or(Distribution::UnspecifiedDistribution)])
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            order: self.order.clone(),
            ..Self::new(&self.insert, only_child(children)?, false)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let insert = Arc::clone(&self.insert);
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let time = metrics.elapsed_compute().clone();
        let held = sliced(self.input.execute(partition, context)?.err_into().boxed()).map(move |batch| {
            let _timer = time.timer();
            insert.conformer.conform(&batch?)
        });
        Ok(node_output(self.schema(), held.boxed(), metrics))
    }
}
