//! The node that gives the batch's rows whose keys the snapshot lacks.
//!
//! DataFusion's hash join has its files fixed before the query has run, and does not spill. Here the
//! batch's keys choose the files, and memory grows with the batch, never with the table.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::memory::MemoryBudget;
use insert_new_common::node_basics;
use insert_new_common::nodes::{Plan, display_node, find_node, plan_properties};
use insert_new_common::spill::Batches;
use insert_new_delta::log::Snapshot;
use insert_new_delta::scan::{DeltaScanExec, ScanFile};
use insert_new_delta::write::Staging;
use itertools::Itertools;

use super::conform::ConformExec;
use super::local::LocalEngine;
use crate::extension::{JoinEngine, JoinRun, JoinSource, StagedWrite};
use crate::resolved::{Pass, ResolvedInsert};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct AntiJoinExec {
    pub insert: Arc<ResolvedInsert>,
    pub engine: Arc<dyn JoinEngine>,
    /// The conformed batch, and a scan of the snapshot for each of the insert's passes.
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// The snapshot's side of the join, for one pass.
pub fn snapshot_scan(insert: &ResolvedInsert, pass: Pass, config: &SessionConfig) -> DeltaScanExec {
    let files = insert.base.iter().flat_map(|base| &base.files).cloned().map(ScanFile::whole).collect();
    DeltaScanExec::new(insert.scan(pass), files, insert.describe_snapshot(), config.target_partitions())
        .directed()
}

/// A scan for each pass. They list no files, since the join tells them which to read.
pub(super) fn unlisted_scans(insert: &ResolvedInsert, config: &SessionConfig) -> Vec<DeltaScanExec> {
    let scan =
        |pass| DeltaScanExec::new(insert.scan(pass), Vec::new(), String::new(), config.target_partitions());
    insert.passes().map(scan).collect()
}

impl AntiJoinExec {
    pub fn new(insert: &Arc<ResolvedInsert>, inputs: Vec<Plan>, engine: Arc<dyn JoinEngine>) -> Self {
        let properties = plan_properties(insert.metadata.row_schema(), 1, EmissionType::Final);
        Self {
            insert: Arc::clone(insert),
            engine,
            inputs,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The join with the nodes below it, over a query that needs no more optimising. It is run, never explained.
    pub fn over(insert: &Arc<ResolvedInsert>, source: JoinSource, config: &SessionConfig) -> Self {
        let conformed: Plan = Arc::new(ConformExec::new(insert, source.query, false));
        let scans = unlisted_scans(insert, config).into_iter().map(|scan| Arc::new(scan) as Plan);
        Self::new(insert, [conformed].into_iter().chain(scans).collect(), source.engine)
    }

    pub fn query(&self) -> Result<&Plan> {
        Ok(&find_node::<ConformExec>(&self.inputs[0]).ok_or_else(rearranged)?.input)
    }

    /// This join over another query, run by another engine.
    pub fn with_source(&self, source: JoinSource) -> Self {
        let mut inputs = self.inputs.clone();
        inputs[0] = Arc::new(ConformExec::new(&self.insert, source.query, false));
        Self::new(&self.insert, inputs, source.engine)
    }

    /// Joins the batch with `snapshot`, and gives the join's state: its rows, and the means to check them again.
    pub async fn join(
        &self,
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
        context: &Arc<TaskContext>,
        budget: &MemoryBudget,
    ) -> Result<Box<dyn StagedWrite>> {
        let write = self.engine.join(self.execution(snapshot, staging, context, budget)?).await?;
        self.count_output(write.as_ref());
        Ok(write)
    }

    /// `None` if workers run the join.
    pub(super) fn local_engine(&self) -> Option<&LocalEngine> {
        (self.engine.as_ref() as &dyn Any).downcast_ref()
    }

    pub(super) fn count_output(&self, write: &dyn StagedWrite) {
        MetricBuilder::new(&self.metrics).output_rows(0).add(write.counts().inserted as usize);
    }

    pub(super) fn execution(
        &self,
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
        context: &Arc<TaskContext>,
        budget: &MemoryBudget,
    ) -> Result<JoinRun> {
        let scans = self.inputs[1..]
            .iter()
            .map(|input| find_node::<DeltaScanExec>(input).cloned().ok_or_else(rearranged));
        Ok(JoinRun {
            insert: Arc::clone(&self.insert),
            snapshot,
            query: Arc::clone(self.query()?),
            conformed: Arc::clone(&self.inputs[0]),
            scans: scans.try_collect()?,
            staging: Arc::clone(staging),
            context: Arc::clone(context),
            budget: budget.clone(),
            metrics: self.metrics.clone(),
        })
    }

    /// The new rows, for a caller that runs this node without the sink.
    async fn new_rows(self, context: Arc<TaskContext>) -> Result<Batches> {
        let snapshot = self.insert.base.clone();
        let budget = MemoryBudget::new(&context);
        let staging = Staging::new(&self.insert.table, snapshot.is_none());
        let rows = self.join(snapshot, &staging, &context, &budget).await?.new_rows();
        let columns = (0..self.insert.metadata.columns.len()).collect_vec();
        Ok(rows.map(move |batch| Ok(batch?.project(&columns)?)).boxed())
    }
}

pub fn rearranged() -> Error {
    Error::internal("an optimiser rule rearranged INSERT NEW")
}

impl DisplayAs for AntiJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut details = self.insert.describe_join();
        let workers = self.engine.workers();
        details.extend((!workers.is_empty()).then(|| format!(", workers=[{}]", workers.join(", "))));
        display_node(self, &details, format, f)
    }
}

impl ExecutionPlan for AntiJoinExec {
    node_basics!();

    fn name(&self) -> &str {
        "AntiJoinExec"
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(Arc::new(Self::new(&self.insert, children, Arc::clone(&self.engine))))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let rows = stream::once(self.clone().new_rows(context)).try_flatten().err_into();
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
