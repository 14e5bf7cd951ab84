//! The node that carries out an order on a worker. It gives one row, which holds the answer.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, LargeStringArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use crate::Result;
use crate::exec::nodes::{describe, node_basics, output, properties};
use crate::exec::run::attached;
use crate::exec::spool::Batches;
use crate::exec::spread::{Visit, garbled};

#[derive(Debug, Clone)]
pub(in crate::exec) struct OrderExec {
    pub(super) order: Arc<[u8]>,
    input: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl OrderExec {
    pub fn new(order: Arc<[u8]>, input: Option<Arc<dyn ExecutionPlan>>) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("answer", DataType::LargeUtf8, false)]));
        Self {
            order,
            input,
            properties: properties(schema, 1, EmissionType::Final),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The number of the task that answered, and what it said.
    pub fn answer<T: DeserializeOwned>(batch: &RecordBatch) -> Result<(usize, T)> {
        let text = batch.column(0).as_string_opt::<i64>().and_then(|text| text.iter().next()?);
        serde_json::from_str(text.unwrap_or_default()).map_err(garbled)
    }

    async fn obey(self, context: Arc<TaskContext>) -> Result<Batches> {
        let (visit, schema) = (attached::<Visit>(&context)?, self.schema());
        let input = self.input.map(|input| execute_stream(input, Arc::clone(&context))).transpose()?;
        let input = stream::iter(input).flatten().err_into().boxed();
        let answers = visit.obey(&self.order, input, &context).await?;
        let row = move |answer| {
            let text = LargeStringArray::from(vec![format!("[{},{answer}]", visit.task)]);
            Ok(RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(text)])?)
        };
        Ok(answers.map(row).boxed())
    }
}

impl DisplayAs for OrderExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self, &format!("bytes={}", self.order.len()), format, f)
    }
}

impl ExecutionPlan for OrderExec {
    node_basics!();

    fn name(&self) -> &str {
        "OrderExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.input.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.order), children.into_iter().next())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let answer = stream::once(self.clone().obey(context)).try_flatten();
        Ok(output(self.schema(), answer.boxed(), BaselineMetrics::new(&self.metrics, partition)))
    }
}
