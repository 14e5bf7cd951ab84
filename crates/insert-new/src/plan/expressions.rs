//! Plans expressions over one row of the table: constraints, `SEQUENCE BY` and `RETURNING`.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ParamValues};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use sqlparser::ast::{self, ExprWithAlias, Ident, visit_expressions_mut};

use super::{Item, spark};
use crate::delta::Definition;
use crate::error::invalid;
use crate::exec::Conformer;
use crate::{Result, names};

pub(super) struct RowExpressions<'a> {
    state: &'a SessionState,
    columns: Arc<DFSchema>,
}

impl<'a> RowExpressions<'a> {
    pub fn new(state: &'a SessionState, definition: &Definition) -> Result<Self> {
        Ok(Self { state, columns: Arc::new(Conformer::row_schema(definition).try_into()?) })
    }

    /// An expression that is stored with the table.
    pub fn stored(&self, sql: &str) -> Result<Arc<dyn PhysicalExpr>> {
        let expr = spark::parse(sql, &self.columns).map_err(|error| invalid!("{error}"))?;
        self.physical(spark::divide_exactly(
            self.plan_sql(ExprWithAlias { expr, alias: None })?,
            &self.columns,
        )?)
    }

    /// The expressions of a clause of the statement.
    pub fn clause(&self, clause: &str, items: &[Item], params: Option<&ParamValues>) -> Result<Vec<Expr>> {
        let mut expressions = Vec::new();
        for item in items {
            match item {
                Item::AllColumns => expressions.extend(self.columns.columns().into_iter().map(Expr::Column)),
                Item::Sql(sql) => expressions.push(self.plan_sql(ExprWithAlias::clone(sql))?),
                Item::Expr(expr) => expressions.push(Expr::clone(expr)),
            }
        }
        let bind = |expr| match (expr, params) {
            (Expr::Column(column), _) => {
                Ok(Transformed::yes(Expr::Column(Column::from_name(self.spelling(&column.name)))))
            }
            (Expr::Placeholder(placeholder), Some(params)) => {
                let (value, metadata) = params.get_placeholders_with_values(&placeholder.id)?.into_inner();
                Ok(Transformed::yes(Expr::Literal(value, metadata)))
            }
            (
                Expr::AggregateFunction(_)
                | Expr::WindowFunction(_)
                | Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::Unnest(_),
                _,
            ) => Err(invalid!(
                "{clause} sees one row at a time, so it takes no aggregate, window, subquery or unnest"
            )
            .into()),
            (other, _) => Ok(Transformed::no(other)),
        };
        expressions.into_iter().map(|expr| Ok(expr.transform_up(bind)?.data)).collect()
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
    fn plan_sql(&self, mut sql: ExprWithAlias) -> Result<Expr> {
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

    fn spelling<'b>(&'b self, name: &'b str) -> &'b str {
        self.columns
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .find(|column| names::same(column, name))
            .unwrap_or(name)
    }
}
