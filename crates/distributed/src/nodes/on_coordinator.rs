//! Marks a part of the query that workers cannot run. Its rows are sent to them.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use insert_new_common::node_basics;
use insert_new_common::nodes::{display_node, only_child, plan_properties};

#[derive(Debug)]
pub struct OnCoordinatorExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl OnCoordinatorExec {
    pub fn new(input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = plan_properties(
            input.schema(),
            input.output_partitioning().partition_count(),
            EmissionType::Final,
        );
        Self { input, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl DisplayAs for OnCoordinatorExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display_node(self, "sends its rows to the first worker", format, f)
    }
}

impl ExecutionPlan for OnCoordinatorExec {
    node_basics!();

    fn name(&self) -> &str {
        "OnCoordinatorExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(only_child(children)?)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
