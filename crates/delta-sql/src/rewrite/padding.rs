//! Compares `CHAR(n)` columns as Spark does.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::string::expr_fn::rtrim;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};
use insert_new_delta::metadata::is_padded;

/// Subqueries are left as they are.
pub(super) fn compare_unpadded(plan: LogicalPlan) -> Result<LogicalPlan> {
    let adapt = |node: LogicalPlan| {
        let columns = merge_schema(&node.inputs());
        let adapt = |expr| ignore_padding(expr, &columns);
        node.map_expressions(|expr| expr.transform_up(adapt))?.map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_up(adapt)?.data)
}

fn has_operand(expr: &Expr, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let outcome = expr.apply_children(|operand| {
        Ok(if test(operand) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    Ok(outcome? == TreeNodeRecursion::Stop)
}

/// A `CHAR(n)` equals a text whatever blanks either ends in, as it does as a key of `INSERT NEW`.
fn ignore_padding(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let compares = match &expr {
        Expr::BinaryExpr(binary) => matches!(
            binary.op,
            Eq | NotEq | Lt | LtEq | Gt | GtEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
        ),
        other => matches!(other, Expr::InList(_) | Expr::Between(_)),
    };
    let is_char = |operand: &Expr| {
        matches!(operand, Expr::Column(_))
            && operand.to_field(columns).is_ok_and(|(_, field)| is_padded(&field))
    };
    if !(compares && has_operand(&expr, is_char)?) {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| Ok(Transformed::yes(rtrim(vec![operand]))))
}
