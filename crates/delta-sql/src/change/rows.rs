//! `DELETE` and `UPDATE`.

use datafusion_insert_new::Result;
use datafusion_insert_new::hooks::{Command, Statement, TableHandle};
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;

use super::scope::{Scope, assignment, scanned_schema, unqualified};
use crate::delta_rs::{Operation, refuse_append_only};
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::output::{Effect, command, counts};

/// `[WHERE condition]`, and the end.
fn selection(parser: &mut Parser<'_>) -> Parsed<Option<Expr>> {
    parser.refuses(&["USING", "FROM"], "use MERGE to match rows with another table")?;
    let condition = parser.condition("WHERE")?;
    parser.refuses(&["ORDER BY", "LIMIT", "RETURNING"], "choose the rows with WHERE alone")?;
    parser.ends().map(|()| condition)
}

/// Without an alias, a table goes by its name.
pub fn alias_or_name(statement: &Statement, head: &Head, alias: Option<String>) -> Result<String> {
    alias.map_or_else(|| Ok(statement.reference(&head.name)?.table().to_owned()), Ok)
}

pub fn delete(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let (alias, condition) =
        statement.parse(head.rest, |parser| Ok((parser.alias()?, selection(parser)?)))?;
    let (alias, statement) = (alias_or_name(statement, head, alias)?, statement.clone());
    Ok(command(Effect::Modifies, |_| async move {
        let operation = Operation::begin("DELETE", &table).await?;
        refuse_append_only(&operation.version, operation.name)?;
        let scope = Scope::new(&statement, &[(&alias, &scanned_schema(&operation.version).await?)])?;
        let mut delete = operation.table.clone().delete().with_session_state(operation.session());
        if let Some(condition) = &condition {
            delete = delete.with_predicate(unqualified(scope.condition(condition)?)?);
        }
        let deleted = delete.with_commit_properties(Operation::commit_properties()).await;
        let (after, metrics) = deleted.map_err(|error| operation.failed(error))?;
        counts(&[("deleted", metrics.num_deleted_rows)], after.version())
    }))
}

pub fn update(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let (alias, assignments, condition) = statement.parse(head.rest, |parser| {
        let alias = parser.alias()?;
        parser.needs("SET")?;
        Ok((alias, parser.parse_comma_separated(assignment)?, selection(parser)?))
    })?;
    let (alias, statement) = (alias_or_name(statement, head, alias)?, statement.clone());
    Ok(command(Effect::Modifies, |_| async move {
        let operation = Operation::begin("UPDATE", &table).await?;
        refuse_append_only(&operation.version, operation.name)?;
        let scope = Scope::new(&statement, &[(&alias, &scanned_schema(&operation.version).await?)])?;
        let mut update = operation.table.clone().update().with_session_state(operation.session());
        for (column, value) in scope.assignments(&operation.version, &alias, &assignments)? {
            update = update.with_update(column, unqualified(value)?);
        }
        if let Some(condition) = &condition {
            update = update.with_predicate(unqualified(scope.condition(condition)?)?);
        }
        let updated = update.with_commit_properties(Operation::commit_properties()).await;
        let (after, metrics) = updated.map_err(|error| operation.failed(error))?;
        counts(&[("updated", Some(metrics.num_updated_rows))], after.version())
    }))
}
