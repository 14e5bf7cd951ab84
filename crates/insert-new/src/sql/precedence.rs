//! Regroups the operators that sqlparser binds too loosely.

use std::mem::{replace, swap};

use datafusion::sql::parser::Statement;
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};

use super::visit::for_each_expression;

pub(super) fn regroup_operators(statement: &mut Statement) {
    for_each_expression(statement, &mut |expr| {
        regroup_distinct_from(expr);
        regroup_json(expr);
    });
}

/// sqlparser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`. If the last operand of
/// `expr` is a looser operator without parentheses, this puts that operator on top.
fn regroup_distinct_from(expr: &mut Expr) {
    use BinaryOperator::{And, Or};
    let (operand, looser): (_, &[_]) = match expr {
        Expr::IsDistinctFrom(_, operand)
        | Expr::IsNotDistinctFrom(_, operand)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: operand } => (operand.as_mut(), &[And, Or]),
        Expr::BinaryOp { op: And, right, .. } => (right.as_mut(), &[Or]),
        _ => return,
    };
    if !matches!(operand, Expr::BinaryOp { op, .. } if looser.contains(op)) {
        return;
    }
    let mut top = replace(operand, Expr::value(Value::Null));
    if let Expr::BinaryOp { left, .. } = &mut top {
        swap(operand, left);
        regroup_distinct_from(expr);
        swap(expr, left);
    }
    *expr = top;
}

/// sqlparser reads `j ->> 'a' = 'x'` as `j ->> ('a' = 'x')`. This moves a JSON operator below the operators
/// on either side of it, the looser one first.
fn regroup_json(expr: &mut Expr) {
    let Expr::BinaryOp { left, op, right } = expr else { return };
    if !is_json(op) {
        return;
    }
    let before = last_operand(left).is_some().then(|| precedence(left));
    let after = first_operand(right).is_some().then(|| precedence(right));
    let (side, operand_of): (_, fn(&mut Expr) -> Option<&mut Expr>) = match (before, after) {
        (None, None) => return,
        (Some(before), after) if after.is_none_or(|after| before < after) => (left, last_operand),
        _ => (right, first_operand),
    };
    let mut top = replace(side.as_mut(), Expr::value(Value::Null));
    if let Some(operand) = operand_of(&mut top) {
        swap(side.as_mut(), operand);
        regroup_json(expr);
        swap(expr, operand);
    }
    *expr = top;
    regroup_distinct_from(expr);
}

fn is_json(op: &BinaryOperator) -> bool {
    use BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow};
    matches!(op, Arrow | LongArrow | HashArrow | HashLongArrow)
}

fn first_operand(expr: &mut Expr) -> Option<&mut Expr> {
    use Expr::*;
    match expr {
        BinaryOp { op, .. } if is_json(op) => None,
        BinaryOp { left: first, .. }
        | AnyOp { left: first, .. }
        | AllOp { left: first, .. }
        | Like { expr: first, .. }
        | ILike { expr: first, .. }
        | SimilarTo { expr: first, .. }
        | Between { expr: first, .. }
        | InList { expr: first, .. }
        | InSubquery { expr: first, .. }
        | IsNull(first)
        | IsNotNull(first)
        | IsDistinctFrom(first, _)
        | IsNotDistinctFrom(first, _) => Some(first),
        _ => None,
    }
}

fn last_operand(expr: &mut Expr) -> Option<&mut Expr> {
    use Expr::*;
    match expr {
        BinaryOp { op, .. } if is_json(op) => None,
        BinaryOp { right: last, .. }
        | Like { pattern: last, .. }
        | ILike { pattern: last, .. }
        | Between { high: last, .. }
        | IsDistinctFrom(_, last)
        | IsNotDistinctFrom(_, last) => Some(last),
        _ => None,
    }
}

/// Higher binds more tightly.
fn precedence(expr: &Expr) -> u8 {
    use BinaryOperator::*;
    match expr {
        Expr::BinaryOp { op: Multiply | Divide | Modulo | StringConcat, .. } => 6,
        Expr::BinaryOp { op: Plus | Minus, .. } => 5,
        Expr::BinaryOp { op: And, .. } => 2,
        Expr::BinaryOp { op: Or, .. } => 1,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..) => 3,
        _ => 4,
    }
}
