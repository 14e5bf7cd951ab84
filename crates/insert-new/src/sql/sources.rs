//! Opens the tables and files that a statement reads, and plans it with those in its catalog.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::{CopyToSource, Statement};
use futures::future::BoxFuture;
use insert_new_common::{invalid, tasks};
use insert_new_delta::log::TableCache;
use insert_new_delta::scan::DeltaTableProvider;
use insert_new_listing::{Listing, open_with_datafusion};
use sqlparser::ast::{ObjectName, visit_relations};

use super::date_functions::take_spark_patterns;
use super::guards::refuse_sampling;
use super::in_subquery::keep_unknown_in;
use super::limits::{check_expansion, check_grouping_sets};
use super::literals::keep_digits;
use super::names::respell_columns;
use super::operands::{type_arithmetic, type_literals};
use super::precedence::regroup_operators;
use super::struct_size::limit_struct_size;
use super::whole_table::plan_quickly;
use crate::Result;
use crate::extension::{Destination, FileQuery, FileReaders, Guess, installed};
use crate::overlay::overlay;
use crate::target::{Resolution, Target, find_table};

/// The plan, and the columns whose types were inferred because `destination` lacks them.
pub(super) async fn plan_with_sources(
    mut state: SessionState,
    mut statement: Statement,
    destination: Option<BoxFuture<'_, Result<Destination>>>,
) -> Result<(LogicalPlan, Vec<Guess>)> {
    refuse_sampling(&state, &statement)?;
    regroup_operators(&mut statement);
    keep_digits(&mut statement);
    type_arithmetic(&mut state)?;
    take_spark_patterns(&mut state)?;
    let readers = installed::<dyn FileReaders>(state.config());
    let quoted = quoted_tables(&statement);
    let mut tables = Vec::new();
    let mut paths = Vec::new();
    for name in state.resolve_table_references(&statement)? {
        match find_table(&state, &Target::new(name.clone(), quoted.contains(name.table()))).await? {
            Resolution::Registered(provider) => {
                if let Some(delta) =
                    provider.downcast_ref::<DeltaTableProvider>().filter(|delta| delta.is_latest())
                {
                    // DROP TABLE must work on a table that is gone; a scan will report the fault.
                    drop(delta.refresh(&state).await);
                }
            }
            Resolution::Path(path) if readers.as_ref().is_some_and(|readers| readers.is_pipe(&path)) => {
                paths.push(name)
            }
            Resolution::Path(path) => match open_delta(&state, &path).await? {
                Some(table) => tables.push((name, table)),
                None => paths.push(name),
            },
            Resolution::DeltaPath(path) => match open_delta(&state, &path).await? {
                None if name.schema() == Some("delta") => {
                    return Err(invalid!("there is no Delta table at '{path}'; check the path"));
                }
                found => tables.extend(found.map(|table| (name, table))),
            },
            Resolution::Nothing => {}
        }
    }
    if let Some(readers) = readers {
        overlay(&mut state, tables);
        let (plan, guesses) = readers.plan(FileQuery { state, statement, paths, destination }).await?;
        return Ok((fix_view_columns(keep_unknown_in(plan)?)?, guesses));
    }
    for name in paths {
        let table = open_with_datafusion(&state, Listing::new(&state, name.table()).await?).await?;
        tables.push((name, table));
    }
    overlay(&mut state, tables);
    Ok((fix_view_columns(keep_unknown_in(plan_statement(&state, statement).await?)?)?, Vec::new()))
}

/// Plans a statement whose tables are all in the catalog of `state`.
pub async fn plan_statement(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    let mut state = state.clone();
    limit_struct_size(&mut state)?;
    tasks::planning(async move {
        check_grouping_sets(state.config(), &mut statement)?;
        respell_columns(&state, &mut statement).await?;
        let plan = plan_quickly(&state, statement).await?;
        check_expansion(state.config(), &plan)?;
        Ok(type_literals(plan, state.config_options())?)
    })
    .await
}

/// Keeps a view from taking one column for another once its table has dropped some.
fn fix_view_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_))) {
        return Ok(plan);
    }
    let fix = |mut node: LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(delta) = source_as_provider(&scan.source)
                .ok()
                .as_deref()
                .and_then(|it| it.downcast_ref::<DeltaTableProvider>())
        {
            scan.source = provider_as_source(Arc::new(delta.with_fixed_columns()));
        }
        Ok(Transformed::yes(node))
    };
    Ok(plan.transform_up_with_subqueries(fix)?.data)
}

async fn open_delta(state: &SessionState, path: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let table = TableCache::at(state, path)?;
    if table.snapshot_if_exists(state).await?.is_none() {
        return Ok(None);
    }
    Ok(Some(Arc::new(DeltaTableProvider::latest(&table, state).await?)))
}

/// The table names that `statement` puts in single quotes.
fn quoted_tables(statement: &Statement) -> HashSet<String> {
    let mut quoted = HashSet::new();
    let mut note = |name: &ObjectName| {
        let table =
            name.0.last().and_then(|part| part.as_ident()).filter(|table| table.quote_style == Some('\''));
        quoted.extend(table.map(|table| table.value.clone()));
        ControlFlow::<()>::Continue(())
    };
    let _ = match statement {
        Statement::Explain(explain) => return quoted_tables(&explain.statement),
        Statement::Statement(statement) => visit_relations(statement, note),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Relation(name) => note(name),
            CopyToSource::Query(query) => visit_relations(query, note),
        },
        _ => ControlFlow::Continue(()),
    };
    quoted
}
