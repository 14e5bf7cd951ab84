//! Plans `SELECT * FROM t` as the scan alone.
//!
//! DataFusion formats every earlier column of a projection again for each column that it adds. With thousands
//! of columns, that takes seconds.

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use sqlparser::ast::{self, SelectItem, SetExpr, TableFactor};

use crate::Result;

/// Plans any statement.
pub(super) async fn plan_quickly(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    if let Some(narrow) = without_wildcard(&statement)
        && let LogicalPlan::Projection(projection) = state.statement_to_plan(narrow).await?
    {
        return Ok(projection.input.as_ref().clone());
    }
    Ok(state.statement_to_plan(statement).await?)
}

/// `SELECT NULL FROM t`, if the statement is `SELECT * FROM t` and nothing more.
fn without_wildcard(statement: &Statement) -> Option<Statement> {
    let Statement::Statement(statement) = statement else { return None };
    let ast::Statement::Query(query) = statement.as_ref() else { return None };
    let SetExpr::Select(select) = query.body.as_ref() else { return None };
    let ([SelectItem::Wildcard(_)], [from]) = (select.projection.as_slice(), select.from.as_slice()) else {
        return None;
    };
    let table @ TableFactor::Table { args: None, .. } = &from.relation else { return None };
    // By its text, so that no clause can be overlooked.
    if query.to_string() != format!("SELECT * FROM {table}") {
        return None;
    }
    let projection = vec![SelectItem::UnnamedExpr(ast::Expr::value(ast::Value::Null))];
    let body = Box::new(SetExpr::Select(Box::new(ast::Select { projection, ..*select.clone() })));
    let narrow = ast::Query { body, ..*query.clone() };
    Some(Statement::Statement(Box::new(ast::Statement::Query(Box::new(narrow)))))
}
