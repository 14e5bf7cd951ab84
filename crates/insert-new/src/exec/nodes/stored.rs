//! The leaf that reads the table. The anti-join above it says which pieces of which files.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::{describe, node_basics, output, properties};
use crate::Error;
use crate::exec::Load;
use crate::exec::join::ScanQueue;
use crate::exec::run::attached;

#[derive(Debug)]
pub(super) struct StoredExec {
    load: Arc<Load>,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StoredExec {
    pub fn new(load: &Arc<Load>, columns: Vec<usize>, partitions: usize) -> Self {
        let properties = properties(load.scan(&columns).schema(), partitions, EmissionType::Incremental);
        Self { load: Arc::clone(load), columns, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl DisplayAs for StoredExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self, &self.load.describe_scan(&self.columns), format, f)
    }
}

impl ExecutionPlan for StoredExec {
    node_basics!();

    fn name(&self) -> &str {
        if self.columns == self.load.keys { "StoredKeysExec" } else { "StoredRowsExec" }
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
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let pieces_read = MetricBuilder::new(&self.metrics).counter("row_groups_read", partition);
        let pieces = stream::try_unfold(attached::<ScanQueue>(&context)?, |queue| async move {
            let Some(piece) = queue.pieces.lock().await.try_next().await? else {
                return Ok::<_, Error>(None);
            };
            let lease = queue.memory.require(piece.bytes)?;
            Ok(Some((lease.hold_for(piece.read()?), queue)))
        });
        let mut batches = pieces.inspect_ok(move |_| pieces_read.add(1)).try_flatten().boxed();
        let time = metrics.elapsed_compute().clone();
        let timed = stream::poll_fn(move |waker| {
            let _timer = time.timer();
            batches.poll_next_unpin(waker)
        });
        Ok(output(self.schema(), timed.boxed(), metrics))
    }
}
