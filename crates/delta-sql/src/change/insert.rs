//! Plain `INSERT INTO` and `INSERT OVERWRITE`. They convert, check and commit as INSERT NEW does.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::logical_expr::LogicalPlan;
use datafusion_insert_new::extension::{Command, Destination, Effect, Statement};
use datafusion_insert_new::policy::KEYS_PROPERTY;
use datafusion_insert_new::sql::SourceQuery;
use datafusion_insert_new::{NoticeKind, Result};
use insert_new_common::names::same;
use insert_new_common::{Notices, invalid};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::delta_rs::refuse_append_only;
use crate::grammar::{Grammar, Parsed, excerpt, sees_query};
use crate::head::Head;
use crate::output::counts;
use crate::table::{TableHandle, Version};
use crate::write::{PlainOperation, Rows};

/// How the query's columns find the table's.
enum Matching {
    Listed(Vec<String>),
    ByName,
    ByPosition,
}

fn parse(parser: &mut Parser<'_>) -> Parsed<(Matching, Range<usize>)> {
    let matching = if parser.peek_token_ref().token == Token::LParen && !sees_query(parser) {
        Matching::Listed(parser.list(Grammar::name)?)
    } else if parser.takes("BY NAME") {
        Matching::ByName
    } else {
        Matching::ByPosition
    };
    parser.refuses(
        &["PARTITION", "REPLACE WHERE"],
        "select the partition's values as columns, and DELETE what they replace",
    )?;
    parser.refuses(&["KEYS"], "write INSERT NEW INTO")?;
    let query = parser.span(Parser::parse_query)?.1;
    parser.refuses(&["ON CONFLICT", "ON DUPLICATE", "RETURNING"], "use INSERT NEW")?;
    parser.ends().map(|()| (matching, query))
}

pub async fn insert(
    statement: &Statement,
    head: &Head,
    table: TableHandle,
    evolves: bool,
    overwrites: bool,
) -> Result<Command> {
    let (matching, span) = statement.parse(head.rest, parse)?;

    let version = table.latest().await?;
    let listed = match &matching {
        Matching::Listed(columns) => Some(columns.clone()),
        Matching::ByPosition if !evolves => {
            Some(version.columns().iter().map(|column| column.name().clone()).collect())
        }
        _ => None,
    };
    let destination = Destination { columns: version.columns().clone(), listed, keys: Vec::new() };
    let SourceQuery { plan: query, named, guessed } =
        statement.plan_source(excerpt(statement, &[], head.rest, span), destination).await?;
    Ok(Command::new(Effect::Modifies, move |_| async move {
        if let Some(keys) = version.snapshot.metadata.property(KEYS_PROPERTY) {
            return Err(invalid!(
                "'{table}' pins its keys with insertNew.keys, and a plain INSERT could repeat one; \
                 use INSERT NEW INTO ... KEYS ({keys})"
            ));
        }
        if overwrites {
            refuse_append_only(&version, "INSERT OVERWRITE")?;
            if version.features().iter().any(|feature| feature == "rowTracking") {
                return Err(invalid!(
                    "INSERT OVERWRITE cannot run on '{table}', which uses rowTracking; run it with Spark"
                ));
            }
        }
        let columns = match matching {
            Matching::Listed(columns) => columns,
            Matching::ByPosition if !evolves => by_position(&version, &query, &named)?,
            _ => by_name(&version, &query, &named)?,
        };
        let rows = Rows { query, columns }.plan(&table, &version.snapshot.metadata, evolves).await?;
        let mode = if overwrites { "Overwrite" } else { "Append" };
        let mut operation = PlainOperation::on(&version, "WRITE", [("mode", mode.to_owned())].into());
        operation.metadata = Arc::clone(&rows.metadata);
        operation.rows = Some(rows);
        operation.overwrites = overwrites;
        operation.read_all_rows = overwrites;
        let (inserted, outcome) = operation.commit().await?;
        if let Some(guessed) = guessed {
            Notices::of(table.state.config()).warn(NoticeKind::GuessedTypes, guessed);
        }
        counts(&[("inserted", Some(inserted as usize))], outcome)
    }))
}

fn by_position(version: &Version, query: &LogicalPlan, named: &[bool]) -> Result<Vec<String>> {
    let given = query.schema().fields();
    let columns = version.columns();
    let ways_out = "list the columns after the table, or write BY NAME there";
    if given.len() != columns.len() {
        let adding =
            if given.len() > columns.len() { ". INSERT WITH SCHEMA EVOLUTION adds columns" } else { "" };
        return Err(invalid!(
            "the table has {} columns, and the query gives {}; {ways_out}{adding}",
            columns.len(),
            given.len()
        ));
    }
    refuse_swapped(query, named, columns, ways_out)?;
    Ok(columns.iter().map(|column| column.name().clone()).collect())
}

/// Refuses a query that names its columns after the table's, but in another order.
pub fn refuse_swapped(query: &LogicalPlan, named: &[bool], columns: &Fields, ways_out: &str) -> Result<()> {
    for ((field, column), _) in
        query.schema().fields().iter().zip(columns).zip(named).filter(|(_, named)| **named)
    {
        if !same(field.name(), column.name()) && columns.iter().any(|other| same(other.name(), field.name()))
        {
            return Err(invalid!(
                "columns are filled by position, which would put {} into {}; {ways_out}",
                field.name(),
                column.name()
            ));
        }
    }
    Ok(())
}

/// A column without a name still goes by position.
fn by_name(version: &Version, query: &LogicalPlan, named: &[bool]) -> Result<Vec<String>> {
    let destination = |(index, named): (usize, &bool)| match version.columns().get(index) {
        _ if *named => Ok(query.schema().field(index).name().clone()),
        Some(column) => Ok(column.name().clone()),
        None => Err(invalid!(
            "column {} of the query has no name; name it with AS, or list the columns",
            index + 1
        )),
    };
    named.iter().enumerate().map(destination).collect()
}
