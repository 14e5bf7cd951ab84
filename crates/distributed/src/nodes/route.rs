//! The node that prepares rows for a shuffle.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use insert_new_common::node_basics;
use insert_new_common::nodes::{display_node, node_output, only_child, plan_properties};

use crate::protocol::Route;
use crate::shard::WorkerTask;

#[derive(Debug)]
pub struct RouteExec {
    input: Arc<dyn ExecutionPlan>,
    pub route: Route,
    pub shuffle: u32,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RouteExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, route: Route, shuffle: u32, routed: SchemaRef) -> Self {
        let properties =
            plan_properties(routed, input.output_partitioning().partition_count(), EmissionType::Incremental);
        // Claims to be unbounded, or the shuffle would coalesce batches by row count, however wide the rows.
        let endless = Boundedness::Unbounded { requires_infinite_memory: false };
        let properties = Arc::new(PlanProperties::clone(&properties).with_boundedness(endless));
        Self { input, route, shuffle, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl DisplayAs for RouteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display_node(self, &format!("{:?}", self.route), format, f)
    }
}

impl ExecutionPlan for RouteExec {
    node_basics!();

    fn name(&self) -> &str {
        "RouteExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(only_child(children)?, self.route, self.shuffle, self.schema())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let routing = (self.route, self.shuffle, self.schema());
        let rows = WorkerTask::of(&context)?.route(routing, &self.input, partition, context)?;
        Ok(node_output(self.schema(), rows, BaselineMetrics::new(&self.metrics, partition)))
    }
}
