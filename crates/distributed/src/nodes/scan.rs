//! The leaf that reads rows on workers.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use insert_new_common::node_basics;
use insert_new_common::nodes::{display_node, node_output, plan_properties};

use crate::protocol::RowSource;
use crate::shard::WorkerTask;

/// Reads rows that are already divided into a split for each partition on each worker.
#[derive(Debug)]
pub struct WorkerScanExec {
    details: String,
    /// In the order of their rows: by partition, and within it by worker.
    splits: Vec<Vec<RowSource>>,
    workers: usize,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WorkerScanExec {
    pub fn new(schema: SchemaRef, splits: Vec<Vec<RowSource>>, workers: usize) -> Self {
        let properties = plan_properties(schema, splits.len() / workers, EmissionType::Incremental);
        Self { details: String::new(), splits, workers, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub fn described(self, details: &str) -> Self {
        Self { details: details.to_owned(), ..self }
    }

    /// What each worker reads, if the stage has a task on every one. A lone task reads it all.
    pub fn by_worker(&self) -> Vec<Arc<dyn ExecutionPlan>> {
        let splits = |worker| self.splits.iter().skip(worker).step_by(self.workers).cloned().collect();
        (0..self.workers).map(|worker| Arc::new(Self::new(self.schema(), splits(worker), 1)) as _).collect()
    }

    pub fn by_partition(&self) -> Vec<Vec<RowSource>> {
        self.splits.chunks(self.workers).map(<[_]>::concat).collect()
    }
}

impl DisplayAs for WorkerScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display_node(self, &self.details, format, f)
    }
}

impl ExecutionPlan for WorkerScanExec {
    node_basics!();

    fn name(&self) -> &str {
        "WorkerScanExec"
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
        let split = self.splits[partition * self.workers..][..self.workers].concat();
        let rows = WorkerTask::of(&context)?.read(split, self.schema(), context);
        Ok(node_output(self.schema(), rows, BaselineMetrics::new(&self.metrics, partition)))
    }
}
