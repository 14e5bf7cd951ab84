//! Refuses stock SQL that DataFusion would run, but that would silently lose or misplace rows.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::{CopyToSource, Statement};
use insert_new_common::invalid;
use insert_new_delta::log::TableCache;
use insert_new_delta::store::parse_location;
use sqlparser::ast::{TableFactor, Visit, Visitor};

use crate::Result;
use crate::target::{Resolution, Target, find_table};

/// DataFusion parses `TABLESAMPLE` and then gives every row, unless the session plans relations itself.
pub(super) fn refuse_sampling(state: &SessionState, statement: &Statement) -> Result<()> {
    struct Sampling;

    impl Visitor for Sampling {
        type Break = ();

        fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
            match table {
                TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                    ControlFlow::Break(())
                }
                _ => ControlFlow::Continue(()),
            }
        }
    }
    let found = match statement {
        Statement::Explain(explain) => return refuse_sampling(state, &explain.statement),
        Statement::Statement(statement) => statement.visit(&mut Sampling),
        Statement::CopyTo(copy) if let CopyToSource::Query(query) = &copy.source => {
            query.visit(&mut Sampling)
        }
        _ => ControlFlow::Continue(()),
    };
    if found.is_break() && state.relation_planners().is_empty() {
        return Err(invalid!("TABLESAMPLE is not supported; filter with WHERE random() < 0.1"));
    }
    Ok(())
}

/// Refuses to hide a warehouse table behind a name of the session, or to `COPY` into a local table's folder.
pub(super) async fn protect_tables(state: &SessionState, mut plan: &LogicalPlan) -> Result<()> {
    if let LogicalPlan::Analyze(analyze) = plan {
        plan = &analyze.input;
    }
    let name = match plan {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => &create.name,
        LogicalPlan::Ddl(DdlStatement::CreateView(create)) => &create.name,
        LogicalPlan::Copy(copy) => return refuse_copy_into_table(&copy.output_url),
        _ => return Ok(()),
    };
    if let Resolution::DeltaPath(path) = find_table(state, &Target::new(name.clone(), false)).await?
        && TableCache::at(state, &path)?.exists().await?
    {
        return Err(invalid!(
            "the warehouse already has a table {name}, which this would hide; choose another name"
        ));
    }
    Ok(())
}

fn refuse_copy_into_table(destination: &str) -> Result<()> {
    let url = parse_location(destination)?;
    let Some(path) = url.to_file_path().ok().filter(|_| url.scheme() == "file") else { return Ok(()) };
    match path.ancestors().find(|folder| folder.join("_delta_log").is_dir()) {
        Some(table) => Err(invalid!(
            "'{destination}' lies in the Delta table '{}', and COPY would bypass its log; use INSERT NEW, or another folder",
            table.display()
        )),
        None => Ok(()),
    }
}
