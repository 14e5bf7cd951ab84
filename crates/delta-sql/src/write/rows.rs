//! A query's rows on their way into a table. They are converted and checked as for INSERT NEW, but
//! stream to their files and are never buffered.

use std::sync::Arc;

use arrow::array::Array;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt32Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execute_stream;
use datafusion_insert_new::key_columns::primary_key;
use datafusion_insert_new::logical::physical_plan;
use datafusion_insert_new::{Error, Result};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::invalid;
use insert_new_common::memory::{MemoryBudget, MemoryShare};
use insert_new_common::nodes::Plan;
use insert_new_common::rows::{numbered, sliced};
use insert_new_common::spill::Batches;
use insert_new_delta::actions::Add;
use insert_new_delta::expression::Context;
use insert_new_delta::log::{DataFile, Snapshot};
use insert_new_delta::metadata::{Expression, Identity, TableMetadata};
use insert_new_delta::scan::{FileScan, ScanFile};
use insert_new_delta::write::{
    ConformSpec, Conformer, Planned, Staging, Writer, evolved_metadata, name_columns,
};
use itertools::Itertools;

use crate::table::{TableHandle, Version};

/// A query, and the name of the table column that each of its output columns fills.
pub struct Rows {
    /// It must only read.
    pub query: LogicalPlan,
    pub columns: Vec<String>,
}

pub struct PlannedRows {
    /// The table's metadata after any schema evolution.
    pub metadata: Arc<TableMetadata>,
    conformer: Arc<Conformer>,
    pub query: Plan,
    context: Arc<TaskContext>,
}

impl Rows {
    /// `existing` was made from `base`. If `evolves`, the table gains the columns that it lacks.
    pub async fn plan(
        self,
        table: &TableHandle,
        base: Option<&Arc<Snapshot>>,
        existing: &Arc<TableMetadata>,
        evolves: bool,
    ) -> Result<PlannedRows> {
        let query = physical_plan(&table.state, &self.query).await?;
        if query.boundedness().is_unbounded() {
            return Err(invalid!("the query never ends, so it could never commit; bound it with LIMIT"));
        }
        let source = name_columns(&query.schema(), Some(&self.columns), &[], Some(existing))?;
        let metadata =
            if evolves { evolved_metadata(table, existing, &source)? } else { Arc::clone(existing) };
        let spec = ConformSpec::new(&table.state, table, base, &metadata, source, "INSERT").await?;
        let conformer = Arc::new(Conformer::new(&metadata, spec));
        Ok(PlannedRows { metadata, conformer, query, context: table.state.task_ctx() })
    }
}

impl PlannedRows {
    /// Where the identity values that it generates begin.
    pub fn identities(&self) -> &[Identity] {
        &self.conformer.spec.identities
    }

    pub async fn write(&self, base: Option<&Snapshot>, staging: &Arc<Staging>) -> Result<Vec<(Add, u64)>> {
        self.stage(self.conformed()?, self.identities(), base, staging).await
    }

    /// Writes the rows of `staged` again, with identity values from `identities` on.
    pub async fn renumber(
        &self,
        staged: &[(Add, u64)],
        identities: &[Identity],
        base: Option<&Snapshot>,
        staging: &Arc<Staging>,
    ) -> Result<Vec<(Add, u64)>> {
        let scan = FileScan::with_schema(&staging.table, &self.metadata, self.metadata.row_schema());
        let files = staged.iter().map(|(add, _)| ScanFile::whole(DataFile::new(add.clone()))).collect();
        let rows = scan.read_in_order(files, &MemoryShare::for_scans(&self.context.runtime_env()));
        self.stage(rows, identities, base, staging).await
    }

    async fn stage(
        &self,
        rows: Batches,
        identities: &[Identity],
        base: Option<&Snapshot>,
        staging: &Arc<Staging>,
    ) -> Result<Vec<(Add, u64)>> {
        let budget = MemoryBudget::new(&self.context);
        let writer =
            Writer::new(&self.metadata, base, &primary_key(&self.metadata)?, staging, &budget.files)?;
        let rows = self.conformer.with_identities(rows, identities);
        let files = writer.write(numbered(rows, self.metadata.columns.len())).await?;
        Ok(files.into_iter().map(|file| (file.add, file.rows.len())).collect())
    }

    fn conformed(&self) -> Result<Batches> {
        conformed(&self.conformer, &self.query, &self.context)
    }
}

/// Fails on the first stored row that breaks `constraint`.
pub async fn require_met(version: &Version, constraint: Expression) -> Result<()> {
    let table = version.table();
    let metadata = &version.snapshot.metadata;
    let stored =
        table.at_version(version.number()).await?.scan(table.state.as_ref(), None, &[], None).await?;
    let context = Context::of(&table.state)?;
    let filled_by = (0..metadata.columns.len()).map(Some).collect();
    let spec = ConformSpec {
        checks: vec![Planned::check(table, metadata, constraint, context)?],
        ..ConformSpec::converting(stored.schema(), filled_by, context)
    };
    let rows = conformed(&Arc::new(Conformer::new(metadata, spec)), &stored, &table.state.task_ctx())?;
    rows.map_ok(drop).try_collect().await
}

/// The held batches of `query`. The first invalid row is an error.
pub fn conformed(conformer: &Arc<Conformer>, query: &Plan, context: &Arc<TaskContext>) -> Result<Batches> {
    let batches = sliced(execute_stream(Arc::clone(query), Arc::clone(context))?.err_into().boxed());
    let conformer = Arc::clone(conformer);
    let conform = move |batch: Result<RecordBatch>| {
        let conformed = conformer.conform(&batch?)?;
        refuse_invalid(&conformer, &conformed).map(|()| conformed)
    };
    Ok(batches.map(conform).boxed())
}

pub fn refuse_invalid(conformer: &Conformer, conformed: &RecordBatch) -> Result<()> {
    let broken = conformed.column(conformer.violation_at()).as_primitive::<UInt32Type>();
    let Some(row) =
        broken.nulls().map_or((!broken.is_empty()).then_some(0), |nulls| nulls.valid_indices().next())
    else {
        return Ok(());
    };
    let rule = &conformer.rules[broken.value(row) as usize];
    let options = FormatOptions::new().with_null("NULL");
    let show = |&column: &usize| {
        let values = ArrayFormatter::try_new(conformed.column(conformer.as_given_at(column)), &options)?;
        Ok::<_, Error>(format!(
            "{} = {:.80}",
            conformer.schema.field(column).name(),
            values.value(row).to_string()
        ))
    };
    let values: Vec<_> = rule.columns.iter().unique().map(show).try_collect()?;
    let example =
        if values.is_empty() { "breaks that".to_owned() } else { format!("has {}", values.join(", ")) };
    Err(invalid!("{}, but a row {example}. Nothing was committed; correct the row or the rule", rule.reason))
}
