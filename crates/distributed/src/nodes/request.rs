//! The node that runs a request on a worker. It gives one row, which holds the answer.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, LargeStringArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream,
};
use datafusion_insert_new::Result;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::node_basics;
use insert_new_common::nodes::{display_node, node_output, plan_properties};
use insert_new_common::spill::Batches;
use serde::de::DeserializeOwned;

use crate::progress::Progress;
use crate::protocol::invalid_message;
use crate::shard::WorkerTask;

#[derive(Debug, Clone)]
pub struct RequestExec {
    pub request: Arc<[u8]>,
    input: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RequestExec {
    pub fn new(request: Arc<[u8]>, input: Option<Arc<dyn ExecutionPlan>>) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("answer", DataType::LargeUtf8, false)]));
        Self {
            request,
            input,
            properties: plan_properties(schema, 1, EmissionType::Final),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The number of the task that answered, and what it said.
    pub fn answer<T: DeserializeOwned>(batch: &RecordBatch) -> Result<(usize, T)> {
        let text = batch.column(0).as_string_opt::<i64>().and_then(|text| text.iter().next()?);
        serde_json::from_str(text.unwrap_or_default()).map_err(invalid_message)
    }

    async fn handle(self, context: Arc<TaskContext>) -> Result<Batches> {
        let task = WorkerTask::of(&context)?;
        let schema = self.schema();
        let input = self.input.map(|input| execute_stream(input, Arc::clone(&context))).transpose()?;
        let progress = Arc::<Progress>::default();
        let input = progress.input(stream::iter(input).flatten().err_into().boxed());
        let answers = progress.watch(task.timeout, task.handle(&self.request, input, &context)).await??;
        let row = move |answer| {
            let text = LargeStringArray::from(vec![format!("[{},{answer}]", task.task)]);
            Ok(RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(text)])?)
        };
        Ok(answers.map(row).boxed())
    }
}

impl DisplayAs for RequestExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display_node(self, &format!("bytes={}", self.request.len()), format, f)
    }
}

impl ExecutionPlan for RequestExec {
    node_basics!();

    fn name(&self) -> &str {
        "RequestExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.input.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.request), children.into_iter().next())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let answer = stream::once(self.clone().handle(context)).try_flatten();
        Ok(node_output(self.schema(), answer.boxed(), BaselineMetrics::new(&self.metrics, partition)))
    }
}
