//! Gives `IN (subquery)` its NULL, without which DataFusion would choose the wrong rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, exists, lit, not,
};

/// DataFusion gives false for an `IN (subquery)` that is NULL, so that its negation is true.
pub(super) fn keep_unknown_in(plan: LogicalPlan) -> Result<LogicalPlan> {
    let correct = |node: LogicalPlan| {
        if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
            return Ok(Transformed::no(node));
        }
        let columns = merge_schema(&node.inputs());
        node.map_expressions(|condition| correct_condition(condition, &columns, true))
    };
    Ok(plan.transform_up_with_subqueries(correct)?.data)
}

/// `condition` is in a place where NULL and false are alike. `is_conjunct` if only `AND` lies above it.
fn correct_condition(condition: Expr, columns: &DFSchema, is_conjunct: bool) -> Result<Transformed<Expr>> {
    match &condition {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let is_conjunct = is_conjunct && *op == Operator::And;
            condition.map_children(|operand| correct_condition(operand, columns, is_conjunct))
        }
        // The one negation for which DataFusion has a join that heeds NULL.
        Expr::InSubquery(test)
            if !test.negated || (is_conjunct && test.subquery.outer_ref_columns.is_empty()) =>
        {
            Ok(Transformed::no(condition))
        }
        _ => condition.transform_up(|expr| match expr {
            Expr::InSubquery(test) if may_be_null(&test, columns) => three_valued(test).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        }),
    }
}

fn may_be_null(test: &InSubquery, columns: &DFSchema) -> bool {
    let [field] = &test.subquery.subquery.schema().fields()[..] else { return false };
    field.is_nullable() || test.expr.nullable(columns).unwrap_or(true)
}

/// Without a match, it is NULL if the subquery has a NULL, or has any row while the value is NULL.
fn three_valued(test: InSubquery) -> Result<Expr> {
    let rows = LogicalPlanBuilder::from(Arc::clone(&test.subquery.subquery));
    let column = Expr::Column(Column::from(rows.schema().qualified_field(0)));
    let limit = test.subquery.outer_ref_columns.is_empty().then_some(1);
    let has_any = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let rows = if limit.is_some() { rows.limit(0, limit)? } else { rows };
        Ok(exists(Arc::new(rows.build()?)))
    };
    let has_null = has_any(rows.clone().filter(column.is_null())?)?;
    let is_unknown = has_null.or(test.expr.clone().is_null().and(has_any(rows)?));
    let negated = test.negated;
    let is_found = Expr::InSubquery(InSubquery { negated: false, ..test }).is_true();
    let is_in = is_found.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(if negated { not(is_in) } else { is_in })
}
