//! `EXPLAIN` of a [`RowChange`]: how it would write, and the plan of each clause.

use std::sync::Arc;

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{CommandOutput, Statement};
use insert_new_common::memory::MemoryBudget;
use insert_new_delta::scan::RowsByFile;
use itertools::Itertools;

use super::search::Search;
use super::source::SourceRows;
use super::{RowChange, When};
use crate::output::{explanation, plan_text};
use crate::table::TableHandle;

pub async fn explain(statement: Statement, change: RowChange, table: TableHandle) -> Result<CommandOutput> {
    let version = table.latest().await?;
    let metadata = &version.snapshot.metadata;
    change.check(&version)?;
    let mut steps = Vec::new();
    let mut source = None;
    if let Some(given) = &change.source {
        let rows = SourceRows::plan(&statement, given, &version).await?;
        steps.push(("source".to_owned(), plan_text(&rows.plan)));
        source = Some(Arc::new(rows));
    }
    let Search { queries, keys, .. } =
        Search::new(&statement, &change, &version, source, &MemoryBudget::new(&statement.state.task_ctx()))
            .await?;
    if queries.matches.is_some() {
        let names = keys.columns.iter().map(|&column| metadata.columns[column].name()).join(", ");
        let chosen = if names.is_empty() {
            "all, since ON equates no column with a source value of a like type".to_owned()
        } else {
            format!("by the source's keys=[{names}]")
        };
        steps.push(("stored rows".to_owned(), chosen));
    }
    if let Some(deduplication) = &change.deduplication {
        let order = deduplication.plan_order(&statement, &version)?;
        let order = order
            .iter()
            .map(|by| format!("{}{}, ", by.expr, if by.is_descending { " DESC" } else { "" }))
            .join("");
        let keys = deduplication.key_names(&version)?.join(", ");
        steps.push((
            "rows to delete".to_owned(),
            format!("all but the first of keys=[{keys}], by {order}the order of writing"),
        ));
    }
    for clause in &queries.clauses {
        let action = match (clause.when, &clause.values) {
            (When::NotMatched, _) => "insert",
            (_, Some(_)) => "update",
            (_, None) => "delete",
        };
        let stored = queries.stored(RowsByFile::default().outside(&version.snapshot.files));
        let plan =
            queries.physical(clause.choice.as_ref().unwrap_or(&clause.query), stored, Vec::new()).await?;
        steps.push((format!("rows to {action}"), plan_text(&plan)));
    }
    let method =
        if metadata.writes_deletion_vectors() { "deletion vectors" } else { "copies of the changed files" };
    let details = format!("writes={method}, change_files={}", metadata.properties.change_data_feed);
    explanation(change.operation, &version, &details, steps)
}
