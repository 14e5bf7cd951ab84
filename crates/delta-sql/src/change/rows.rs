//! `DELETE` and `UPDATE`.

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;

use super::scope::{Scope, assignment, scanned_schema, unqualified};
use crate::delta_rs::{DeltaRsOperation, refuse_append_only};
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::output::counts;
use crate::table::TableHandle;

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
    let alias = alias_or_name(statement, head, alias)?;
    let statement = statement.clone();
    Ok(Command::new(Effect::Modifies, |_| async move {
        let operation = DeltaRsOperation::begin("DELETE", &table).await?;
        refuse_append_only(&operation.version, operation.name)?;
        let scope = Scope::new(&statement, &[(&alias, &scanned_schema(&operation.version).await?)])?;
        let mut delete = operation.table.clone().delete().with_session_state(operation.session());
        if let Some(condition) = &condition {
            delete = delete.with_predicate(unqualified(scope.condition(condition)?)?);
        }
        let deleted = delete.with_commit_properties(DeltaRsOperation::commit_properties()).await;
        let (after, metrics) = deleted.map_err(|error| operation.failed(error))?;
        counts(&[("deleted", metrics.num_deleted_rows)], operation.finish(&after).await)
    }))
}

pub fn update(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let (alias, assignments, condition) = statement.parse(head.rest, |parser| {
        let alias = parser.alias()?;
        parser.needs("SET")?;
        Ok((alias, parser.parse_comma_separated(assignment)?, selection(parser)?))
    })?;
    let alias = alias_or_name(statement, head, alias)?;
    let statement = statement.clone();
    Ok(Command::new(Effect::Modifies, |_| async move {
        let operation = DeltaRsOperation::begin("UPDATE", &table).await?;
        refuse_append_only(&operation.version, operation.name)?;
        let scope = Scope::new(&statement, &[(&alias, &scanned_schema(&operation.version).await?)])?;
        let mut update = operation.table.clone().update().with_session_state(operation.session());
        for (column, value) in scope.assignments(&operation.version, &alias, &assignments)? {
            update = update.with_update(column, unqualified(value)?);
        }
        if let Some(condition) = &condition {
            update = update.with_predicate(unqualified(scope.condition(condition)?)?);
        }
        let updated = update.with_commit_properties(DeltaRsOperation::commit_properties()).await;
        let (after, metrics) = updated.map_err(|error| operation.failed(error))?;
        counts(&[("updated", Some(metrics.num_updated_rows))], operation.finish(&after).await)
    }))
}
