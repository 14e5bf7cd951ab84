//! The node that turns new rows into staged files. It gives one row for each file.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, collect, execute_stream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{describe, node_basics, output, properties};
use crate::exec::Load;
use crate::exec::rows::RowSet;
use crate::exec::run::{Run, attached};
use crate::exec::write::{StagedFile, Writer};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(super) struct WriteExec {
    load: Arc<Load>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WriteExec {
    pub fn new(load: &Arc<Load>, input: Arc<dyn ExecutionPlan>) -> Self {
        let fields =
            vec![Field::new("add", DataType::Utf8, false), Field::new("rows", DataType::Binary, false)];
        let properties = properties(Arc::new(Schema::new(fields)), 1, EmissionType::Final);
        Self { load: Arc::clone(load), input, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    async fn write(self, context: Arc<TaskContext>) -> Result<RecordBatch> {
        let run = attached::<Run>(&context)?;
        let mut rows = execute_stream(Arc::clone(&self.input), context)?.map_err(Error::from);
        // The first row comes only once the join is done, so timing starts there.
        let first = rows.try_next().await?.filter(|_| !self.load.policy.dry_run);
        let time = MetricBuilder::new(&self.metrics).elapsed_compute(0);
        let _timer = time.timer();
        let files = match first {
            Some(first) => {
                let rows = stream::iter([Ok(first)]).chain(rows).boxed();
                Writer::new(&self.load, &run.staging, &run.budget.files).write(rows).await?
            }
            None => Vec::new(),
        };
        let count = |name, count: u64| MetricBuilder::new(&self.metrics).counter(name, 0).add(count as usize);
        count("files_written", files.len() as u64);
        count("rows_written", files.iter().map(|file| file.rows.len()).sum());
        count("bytes_written", files.iter().map(|file| file.add.size).sum());

        let adds = files.iter().map(|file| serde_json::json!(file.add).to_string());
        let mut rows = vec![Vec::new(); files.len()];
        files
            .iter()
            .zip(&mut rows)
            .try_for_each(|(file, bytes)| file.rows.serialize_into(bytes))
            .map_err(garbled)?;
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(adds)),
            Arc::new(BinaryArray::from_iter_values(rows)),
        ];
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}

/// Runs a plan that ends in this node.
pub(in crate::exec) async fn staged_files(
    plan: &Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<Vec<StagedFile>> {
    let mut files = Vec::new();
    for batch in collect(Arc::clone(plan), context).await? {
        for (add, rows) in batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_binary::<i32>()) {
            let add = serde_json::from_str(add.unwrap_or_default()).map_err(garbled)?;
            files.push(StagedFile {
                add,
                rows: RowSet::deserialize_from(rows.unwrap_or_default()).map_err(garbled)?,
            });
        }
    }
    Ok(files)
}

fn garbled(cause: impl fmt::Display) -> Error {
    Error::internal(format!("a staged file's description is garbled: {cause}"))
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partitions = self.load.column_names(&self.load.definition.partition_columns).join(", ");
        describe(self, &format!("partitioned_by=[{partitions}]"), format, f)
    }
}

impl ExecutionPlan for WriteExec {
    node_basics!();

    fn name(&self) -> &str {
        "WriteExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(&self.load, super::only(children)?)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let files = stream::once(self.clone().write(context)).boxed();
        Ok(output(self.schema(), files, BaselineMetrics::new(&self.metrics, partition)))
    }
}
