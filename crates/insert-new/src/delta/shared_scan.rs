//! A scan of a Delta table that workers can take over.
//!
//! delta-rs cannot serialise its scan. So a node above it notes which files it would read, and
//! workers read those with our own reader.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::object_store::path::Path;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PhysicalExpr, PlanProperties, StatisticsArgs,
};

use super::{DataFile, Definition, Table};
use crate::stock_nodes::scan_of;

/// In a session's configuration while it plans a statement that may run on workers.
pub(crate) struct ShareScans;

/// One version of a table, opened with [`ShareScans`].
#[derive(Debug)]
pub(super) struct Shareable {
    table: Arc<Table>,
    version: u64,
    inner: Arc<dyn TableProvider>,
    /// Whether `inner` plans a scan of some files, and not always of all.
    skips_files: bool,
}

/// Which columns of which files a scan reads.
#[derive(Debug)]
pub(crate) struct SharedScan {
    pub table: Arc<Table>,
    pub definition: Arc<Definition>,
    pub columns: Vec<usize>,
    pub files: Vec<Arc<DataFile>>,
}

impl Shareable {
    /// `inner` itself, unless the session plans for workers.
    pub fn around(
        inner: Arc<dyn TableProvider>,
        (table, version): (&Arc<Table>, u64),
        skips_files: bool,
        session: &dyn Session,
    ) -> Arc<dyn TableProvider> {
        match session.config().get_extension::<ShareScans>() {
            Some(_) => Arc::new(Self { table: Arc::clone(table), version, inner, skips_files }),
            None => inner,
        }
    }

    /// `None` if our reader might not give what `plan` does.
    async fn share(&self, plan: &Arc<dyn ExecutionPlan>) -> Option<SharedScan> {
        let snapshot = self.table.snapshot_to_read(self.version).await.ok()?;
        let (definition, mut files) = (Arc::clone(&snapshot.definition), snapshot.files.clone());
        let column =
            |field: &arrow::datatypes::FieldRef| definition.names().position(|name| name == field.name());
        let columns: Vec<usize> = plan.schema().fields.iter().map(column).collect::<Option<_>>()?;
        definition.require_comparable(&self.table, columns.iter()).ok()?;
        if self.skips_files {
            let mut planned = planned_files(plan)?;
            files.retain(|file| self.table.file_path(&file.add.path).is_ok_and(|path| planned.remove(&path)));
            if !planned.is_empty() {
                return None;
            }
        }
        (!columns.is_empty()).then(|| SharedScan {
            table: Arc::clone(&self.table),
            definition,
            columns,
            files,
        })
    }
}

/// `None` if `plan` has a leaf that reads no file.
fn planned_files(plan: &Arc<dyn ExecutionPlan>) -> Option<HashSet<Path>> {
    if plan.children().is_empty() {
        let scan = scan_of(plan.as_ref())?;
        return Some(
            scan.file_groups.iter().flat_map(|group| group.iter()).map(|file| file.path().clone()).collect(),
        );
    }
    let below = plan.children().into_iter().map(planned_files).collect::<Option<Vec<_>>>()?;
    Some(below.into_iter().flatten().collect())
}

#[async_trait]
impl TableProvider for Shareable {
    fn schema(&self) -> SchemaRef {
        self.inner.schema()
    }

    fn table_type(&self) -> TableType {
        self.inner.table_type()
    }

    /// Never exact: workers apply no filter as they read.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let at_most_inexact = |support| match support {
            TableProviderFilterPushDown::Exact => TableProviderFilterPushDown::Inexact,
            other => other,
        };
        Ok(self.inner.supports_filters_pushdown(filters)?.into_iter().map(at_most_inexact).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.inner.scan(session, projection, filters, limit).await?;
        Ok(match self.share(&plan).await {
            Some(scan) => Arc::new(DeltaSourceExec::new(Arc::new(scan), plan)),
            None => plan,
        })
    }
}

/// Passes its input on. It promises no order, and lets no filter or limit sink below it.
#[derive(Debug)]
pub(crate) struct DeltaSourceExec {
    pub scan: Arc<SharedScan>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl DeltaSourceExec {
    fn new(scan: Arc<SharedScan>, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { scan, input, properties: properties.into() }
    }
}

impl DisplayAs for DeltaSourceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: table={}, files={}", self.name(), self.scan.table, self.scan.files.len())
    }
}

impl ExecutionPlan for DeltaSourceExec {
    fn name(&self) -> &str {
        "DeltaSourceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().ok_or_else(|| crate::Error::internal("the node takes one input"))?;
        Ok(Arc::new(Self::new(Arc::clone(&self.scan), input)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
