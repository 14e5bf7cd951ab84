//! Plans a statement's own expressions over one row of a table, such as those of `RETURNING`.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::{Column, DFSchema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::{Result, invalid, names};
use sqlparser::ast::{self, ExprWithAlias, Ident, visit_expressions_mut};

use super::first_release::{divide_exactly, parse};

pub struct RowExpressions<'a> {
    state: &'a SessionState,
    columns: Arc<DFSchema>,
}

impl<'a> RowExpressions<'a> {
    pub fn new(state: &'a SessionState, rows: SchemaRef) -> Result<Self> {
        Ok(Self { state, columns: Arc::new(rows.try_into()?) })
    }

    /// A constraint that the first release stored.
    pub fn first_release(&self, sql: &str) -> Result<Arc<dyn PhysicalExpr>> {
        let expr = parse(sql, &self.columns).map_err(|error| invalid!("{error}"))?;
        self.physical(divide_exactly(self.plan_sql(ExprWithAlias { expr, alias: None })?, &self.columns)?)
    }

    pub fn columns(&self) -> Vec<Column> {
        self.columns.columns()
    }

    pub fn physical(&self, expr: Expr) -> Result<Arc<dyn PhysicalExpr>> {
        // Functions such as now() and coalesce() only run once simplified.
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&self.columns))
            .with_config_options(Arc::clone(self.state.config_options()))
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let simplified = simplifier.simplify(simplifier.coerce(expr.unalias(), &self.columns)?)?;
        Ok(self.state.create_physical_expr(simplified, &self.columns)?)
    }

    /// Column names ignore letter case, as they do in Delta.
    pub fn plan_sql(&self, mut sql: ExprWithAlias) -> Result<Expr> {
        let _ = visit_expressions_mut(&mut sql.expr, |expr| {
            let parts = match expr {
                ast::Expr::Identifier(name) => std::slice::from_mut(name),
                ast::Expr::CompoundIdentifier(parts) => parts,
                _ => &mut [],
            };
            let mut fields: &[FieldRef] = self.columns.fields();
            for part in parts {
                let Some(field) = fields.iter().find(|field| names::same(field.name(), &part.value)) else {
                    break;
                };
                *part = Ident::with_quote('"', field.name());
                fields = if let DataType::Struct(nested) = field.data_type() { nested } else { &[] };
            }
            ControlFlow::<()>::Continue(())
        });
        Ok(self.state.create_logical_expr_from_sql_expr(sql, &self.columns)?)
    }

    /// A column's name as the table spells it.
    pub fn spelling<'b>(&'b self, name: &'b str) -> &'b str {
        self.columns
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .find(|column| names::same(column, name))
            .unwrap_or(name)
    }
}
