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
use futures::{StreamExt, TryStreamExt, stream};

use super::{describe, node_basics, output, properties};
use crate::Error;
use crate::exec::Load;
use crate::exec::conform::MOST_ROWS;

#[derive(Debug)]
pub(super) struct ConformExec {
    load: Arc<Load>,
    input: Arc<dyn ExecutionPlan>,
    /// The query's `ORDER BY`, which the optimiser would drop if nothing required it.
    order: Option<LexOrdering>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ConformExec {
    pub fn new(load: &Arc<Load>, input: Arc<dyn ExecutionPlan>, keep_order: bool) -> Self {
        let partitions = input.output_partitioning().partition_count();
        Self {
            load: Arc::clone(load),
            order: input.output_ordering().filter(|_| keep_order).cloned(),
            properties: properties(Arc::clone(&load.conformer.schema), partitions, EmissionType::Incremental),
            metrics: ExecutionPlanMetricsSet::new(),
            input,
        }
    }
}

impl DisplayAs for ConformExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self, &self.load.describe_columns(), format, f)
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
            ..Self::new(&self.load, super::only(children)?, false)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let (load, metrics) = (Arc::clone(&self.load), BaselineMetrics::new(&self.metrics, partition));
        let time = metrics.elapsed_compute().clone();
        let cut = self.input.execute(partition, context)?.map_err(Error::from).map_ok(|batch| {
            let rows = batch.num_rows();
            stream::iter((0..rows).step_by(MOST_ROWS))
                .map(move |start| Ok(batch.slice(start, MOST_ROWS.min(rows - start))))
        });
        let held = cut.try_flatten().map(move |batch: crate::Result<_>| {
            let _timer = time.timer();
            load.conformer.conform(&batch?)
        });
        Ok(output(self.schema(), held.boxed(), metrics))
    }
}
