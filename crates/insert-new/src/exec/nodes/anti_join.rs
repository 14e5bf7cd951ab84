//! The node that holds the batch and gives the rows whose keys are not stored.

use std::fmt;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{describe, node_basics, output, properties, stored_sides};
use crate::exec::Load;
use crate::exec::index::Index;
use crate::exec::join::{Join, refuse, refuse_empty, screen};
use crate::exec::rows::numbered_schema;
use crate::exec::run::{Run, attached};
use crate::exec::spool::{Batches, Spool, SpoolWriter};
use crate::{Result, tasks};

#[derive(Debug, Clone)]
pub(super) struct AntiJoinExec {
    load: Arc<Load>,
    /// The batch, the stored keys and, if conflicts are judged, the stored rows.
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl AntiJoinExec {
    pub fn new(load: &Arc<Load>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Self {
        let schema =
            numbered_schema(&load.conformer.schema, &(0..load.definition.columns.len()).collect_vec());
        let properties = properties(schema, 1, EmissionType::Final);
        Self { load: Arc::clone(load), inputs, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    async fn new_rows(self, context: Arc<TaskContext>) -> Result<Batches> {
        let (load, run) = (&self.load, attached::<Run>(&context)?);
        let metric = || MetricBuilder::new(&self.metrics);
        let index_at =
            |base| Index::new(&load.table, base, (&load.definition, &load.keys), &context, &run.budget);
        let index = run.snapshot.as_ref().map(index_at);
        let opening = OptionFuture::from(index.as_deref().map(Index::open));
        let (held, _) = tokio::try_join!(self.hold(&context, &run), opening.map(Ok))?;
        metric().counter("batch_rows", 0).add(held.rows);
        metric().spilled_bytes(0).add(held.spilled_bytes() as usize);

        let time = metric().elapsed_compute(0);
        let _timer = time.timer();
        refuse_empty(load, held.rows as u64)?;
        let (valid, offences) = screen(load, &held).await?;
        refuse(load, offences)?;
        let sides = stored_sides(load, &self.inputs[1..], index.as_ref(), &context, &run.budget);
        let mut join = Join::new(load, (held, valid), sides, &run.budget).await?;
        join.advance(run.snapshot.clone()).await?;
        let files = join.checked.as_ref().map_or(0, |snapshot| snapshot.files.len());
        metric().counter("files_read", 0).add(join.read().files);
        metric().counter("files_skipped", 0).add(files.saturating_sub(join.read().files));
        if let (Some(index), Some(checked)) = (index.filter(|index| index.exists()), &join.checked) {
            index.metrics(checked).into_iter().for_each(|(name, count)| metric().counter(name, 0).add(count));
        }

        let rows = join.table_rows(join.verdict.inserted.clone());
        *run.join.lock() = Some(join);
        Ok(rows)
    }

    /// Runs the query's partitions at once, and keeps their order.
    async fn hold(&self, context: &Arc<TaskContext>, run: &Run) -> Result<Spool> {
        let hold = |partition| {
            let (batches, mut spool) =
                (self.inputs[0].execute(partition, Arc::clone(context)), SpoolWriter::new(&run.budget.held));
            SpawnedTask::spawn(async move {
                let mut batches = batches?;
                while let Some(batch) = batches.try_next().await? {
                    spool.push(batch)?;
                }
                spool.finish()
            })
        };
        let holding = (0..self.inputs[0].output_partitioning().partition_count()).map(hold).collect();
        Ok(Spool::concat(tasks::join_all(holding).await?))
    }
}

impl DisplayAs for AntiJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self, &self.load.describe_join(), format, f)
    }
}

impl ExecutionPlan for AntiJoinExec {
    node_basics!();

    fn name(&self) -> &str {
        "AntiJoinExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(&self.load, children)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let rows = stream::once(self.clone().new_rows(context)).try_flatten();
        Ok(output(self.schema(), rows.boxed(), BaselineMetrics::new(&self.metrics, partition)))
    }
}
