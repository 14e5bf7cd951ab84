//! The node that reads the files. It parses on all cores, and gives the rows in their order.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_insert_new::Error;
use datafusion_insert_new::malformed::MalformedRows;
use futures::{StreamExt, TryStreamExt, future, stream};

use crate::batch::read_chunk;
use crate::input::{Chunk, blocking};
use crate::plan::FilePlan;

#[derive(Debug)]
pub struct FileScanExec {
    details: String,
    pub files: Vec<Arc<FilePlan>>,
    concurrency: usize,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileScanExec {
    /// `concurrency` is how many chunks are worked on at once.
    pub fn new(details: String, schema: SchemaRef, files: Vec<Arc<FilePlan>>, concurrency: usize) -> Self {
        let columns = EquivalenceProperties::new(schema);
        let partitions = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(columns, partitions, EmissionType::Incremental, Boundedness::Bounded);
        Self {
            details,
            files,
            concurrency,
            properties: properties.into(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl DisplayAs for FileScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => f.write_str(&self.details),
            _ => write!(f, "{}: {}", self.name(), self.details),
        }
    }
}

impl ExecutionPlan for FileScanExec {
    fn name(&self) -> &str {
        "FileScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Inexact, so that `count(*)` is not answered from statistics and still reports bad rows.
    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = self.files.iter().map(|file| file.rows as usize).sum();
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let malformed = MalformedRows::of(&context);
        let open = |file: Arc<FilePlan>| async move {
            let text =
                file.input.open(file.encoding).await.map_err(|error| error.in_file(&file.input.name))?;
            let chunks = file.layout.chunks(text, file.chunk_bytes);
            Ok::<_, Error>(chunks.map(move |chunk| match chunk {
                Ok(chunk) => Ok((Arc::clone(&file), chunk)),
                Err(error) => Err(error.in_file(&file.input.name)),
            }))
        };
        let time = metrics.elapsed_compute().clone();
        let read = move |(file, chunk): (Arc<FilePlan>, Chunk)| {
            let malformed = malformed.clone();
            let time = time.clone();
            blocking(move || {
                let _timer = time.timer();
                read_chunk(&file, &chunk, malformed.as_deref())
            })
        };
        let chunks = stream::iter(self.files.clone()).map(open).buffered(self.concurrency).try_flatten();
        let batches = chunks
            .map_ok(read)
            .try_buffered(self.concurrency)
            .try_filter(|batch| future::ready(batch.num_rows() > 0));
        let counted = batches
            .map_ok(move |batch: RecordBatch| batch.record_output(&metrics))
            .map_err(DataFusionError::from);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }
}
