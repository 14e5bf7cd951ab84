//! The leaf that reads rows on workers.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::exec::nodes::{describe, node_basics, output, properties};
use crate::exec::run::attached;
use crate::exec::spread::{Rows, Visit};

/// Rows that are already divided into a lane for each partition on each worker.
#[derive(Debug)]
pub struct LanesExec {
    details: String,
    /// In the order of their rows: by partition, and within it by worker.
    lanes: Vec<Vec<Rows>>,
    workers: usize,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl LanesExec {
    pub(in crate::exec) fn new(schema: SchemaRef, lanes: Vec<Vec<Rows>>, workers: usize) -> Self {
        let properties = properties(schema, lanes.len() / workers, EmissionType::Incremental);
        Self { details: String::new(), lanes, workers, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub(in crate::exec) fn described(self, details: &str) -> Self {
        Self { details: details.to_owned(), ..self }
    }

    /// What each worker reads, if the stage has a task on every one. A lone task reads it all.
    pub fn by_worker(&self) -> Vec<Arc<dyn ExecutionPlan>> {
        let lanes = |worker| self.lanes.iter().skip(worker).step_by(self.workers).cloned().collect();
        (0..self.workers).map(|worker| Arc::new(Self::new(self.schema(), lanes(worker), 1)) as _).collect()
    }

    pub(super) fn by_partition(&self) -> Vec<Vec<Rows>> {
        self.lanes.chunks(self.workers).map(<[_]>::concat).collect()
    }
}

impl DisplayAs for LanesExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self, &self.details, format, f)
    }
}

impl ExecutionPlan for LanesExec {
    node_basics!();

    fn name(&self) -> &str {
        "LanesExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let lane = self.lanes[partition * self.workers..][..self.workers].concat();
        let rows = attached::<Visit>(&context)?.read(lane, self.schema(), context);
        Ok(output(self.schema(), rows, BaselineMetrics::new(&self.metrics, partition)))
    }
}
