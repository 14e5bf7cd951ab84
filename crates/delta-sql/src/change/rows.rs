//! `DELETE` and `UPDATE`.

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::rewrite::{self, Action, Assignment, Clause, Count, RowChange, When};
use crate::table::TableHandle;

/// Runs or explains `change`.
pub fn command(statement: &Statement, head: &Head, table: TableHandle, change: RowChange) -> Command {
    let statement = statement.clone();
    match head.explained {
        true => Command::new(Effect::Reads, |_| rewrite::explain(statement, change, table)),
        false => Command::new(Effect::Modifies, |_| rewrite::run(statement, change, table)),
    }
}

pub fn column_path(parser: &mut Parser<'_>) -> Parsed<Vec<String>> {
    let mut path = vec![parser.name()?];
    while parser.consume_token(&Token::Period) {
        path.push(parser.name()?);
    }
    Ok(path)
}

pub(super) fn assignment(parser: &mut Parser<'_>) -> Parsed<Assignment> {
    let path = column_path(parser)?;
    parser.expect_token(&Token::Eq)?;
    Ok((path, parser.parse_expr()?))
}

/// `[WHERE condition]`, and the end.
fn selection(parser: &mut Parser<'_>) -> Parsed<Option<Expr>> {
    parser.refuses(&["USING", "FROM"], "use MERGE to match rows with another table")?;
    let condition = parser.condition("WHERE")?;
    parser.refuses(&["ORDER BY", "LIMIT", "RETURNING"], "choose the rows with WHERE alone")?;
    parser.ends().map(|()| condition)
}

/// Without an alias, a table goes by its name.
pub(super) fn alias_or_name(statement: &Statement, head: &Head, alias: Option<String>) -> Result<String> {
    alias.map_or_else(|| Ok(statement.reference(&head.name)?.table().to_owned()), Ok)
}

/// The parameter by which the table's history shows a condition.
pub(super) fn predicate(condition: Option<&Expr>) -> (&'static str, String) {
    ("predicate", serde_json::json!(Vec::from_iter(condition.map(Expr::to_string))).to_string())
}

pub fn delete(statement: &Statement, head: &Head) -> Result<RowChange> {
    let (alias, condition) =
        statement.parse(head.rest, |parser| Ok((parser.alias()?, selection(parser)?)))?;
    Ok(RowChange {
        operation: "DELETE",
        parameters: vec![predicate(condition.as_ref())],
        target: alias_or_name(statement, head, alias)?,
        source: None,
        clauses: vec![Clause { when: When::NotMatchedBySource, condition, action: Action::Delete }],
        deduplication: None,
        counts: &[Count::Deleted],
    })
}

pub fn update(statement: &Statement, head: &Head) -> Result<RowChange> {
    let (alias, assignments, condition) = statement.parse(head.rest, |parser| {
        let alias = parser.alias()?;
        parser.needs("SET")?;
        Ok((alias, parser.parse_comma_separated(assignment)?, selection(parser)?))
    })?;
    Ok(RowChange {
        operation: "UPDATE",
        parameters: vec![predicate(condition.as_ref())],
        target: alias_or_name(statement, head, alias)?,
        source: None,
        clauses: vec![Clause { when: When::NotMatchedBySource, condition, action: Action::Set(assignments) }],
        deduplication: None,
        counts: &[Count::Updated],
    })
}
