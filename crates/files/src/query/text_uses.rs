//! Finds the columns of CSV and JSON that a query treats as text, whatever their values look like.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, Operator, SortExpr};
use datafusion_insert_new::Result;
use insert_new_common::invalid;

use super::lineage::{ColumnOrigin, ColumnUse, Lineage};
use super::sources::Sources;
use crate::source::Wants;

enum TextUse<'a> {
    /// A function parses it, as JSON or by a date pattern.
    Parsed,
    ComparedWith(Vec<&'a str>),
}

/// One entry for each of the files.
pub fn text_uses(sources: &Sources, draft: &LogicalPlan) -> Result<Vec<Wants>> {
    let mut wants = vec![Wants::new(); sources.files.len()];
    let lineage = Lineage::default();
    draft.apply_with_subqueries(|node| {
        let mut visit = |expr: &Expr| {
            let Some((operand, text_use)) = text_use(expr) else { return Ok(TreeNodeRecursion::Continue) };
            for ColumnOrigin { table, column, path, usage, .. } in
                lineage.expr_origins(&node.inputs(), operand)
            {
                let file = sources.file_behind(&table).filter(|&file| sources.files[file].1.is_text());
                let Some(file) = file.filter(|_| path.is_empty() && usage == ColumnUse::Unchanged) else {
                    continue;
                };
                let wanted = wants[file].entry(column.to_lowercase()).or_default();
                match &text_use {
                    TextUse::Parsed => wanted.data_type = Some(DataType::Utf8),
                    TextUse::ComparedWith(texts) => {
                        wanted.compared_with.extend(texts.iter().map(|&text| text.to_owned()))
                    }
                }
            }
            Ok(TreeNodeRecursion::Continue)
        };
        node.apply_expressions(|expr| expr.apply(&mut visit))
    })?;
    Ok(wants)
}

/// Refuses to order a column that is text only for its cleaning, since 9 would come after 100.
pub fn refuse_text_order(sources: &Sources, plan: &LogicalPlan, wants: &[Wants]) -> Result<()> {
    if wants.iter().flat_map(Wants::values).all(|wanted| wanted.compared_with.is_empty()) {
        return Ok(());
    }
    let lineage = Lineage::default();
    let is_cleaned = |origin: &ColumnOrigin| {
        let (key, file) = (origin.column.to_lowercase(), sources.file_behind(&origin.table));
        let wanted = file.and_then(|file| Some((&sources.files[file].1, wants.get(file)?.get(&key)?)));
        origin.usage == ColumnUse::Unchanged
            && wanted.is_some_and(|(source, wanted)| source.is_cleaned(&key, wanted))
    };
    plan.apply_with_subqueries(|node| {
        let check = |operand: &Expr| match lineage.expr_origins(&node.inputs(), operand).into_iter().find(is_cleaned) {
            Some(ColumnOrigin { column, .. }) => Err(invalid!(
                "column {column} is text in this query, since it is compared with a text that is not of its type, \
                 and would be ordered as text; cast it where it is ordered, as in max(CAST(... AS DECIMAL(12, 2)))"
            )),
            None => Ok(()),
        };
        let sorts = match node {
            LogicalPlan::Sort(sort) => &sort.expr[..],
            LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.sort_expr.as_deref().unwrap_or_default(),
            _ => &[],
        };
        sorts.iter().try_for_each(|sort| check(&sort.expr))?;
        let mut visit = |expr: &Expr| Ok(ordered_operands(expr).into_iter().try_for_each(check).map(|()| TreeNodeRecursion::Continue)?);
        node.apply_expressions(|expr| expr.apply(&mut visit))
    })?;
    Ok(())
}

fn ordered_operands<'a>(expr: &'a Expr) -> Vec<&'a Expr> {
    let of_call = |name: &str, args: &'a [Expr], order: &'a [SortExpr]| {
        let args = args.iter().filter(|_| matches!(name, "min" | "max" | "least" | "greatest"));
        args.chain(order.iter().map(|sort| &sort.expr)).collect()
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq,
            right,
        }) => {
            vec![left, right]
        }
        Expr::Between(range) => vec![&range.expr, &range.low, &range.high],
        Expr::ScalarFunction(call) => of_call(call.name(), &call.args, &[]),
        Expr::AggregateFunction(call) => of_call(call.func.name(), &call.params.args, &call.params.order_by),
        Expr::WindowFunction(call) => of_call(call.fun.name(), &call.params.args, &call.params.order_by),
        _ => Vec::new(),
    }
}

fn text_use(expr: &Expr) -> Option<(&Expr, TextUse<'_>)> {
    let (operand, others): (&Expr, Vec<&Expr>) = match expr {
        Expr::ScalarFunction(call) => {
            let (first, rest) = call.args.split_first()?;
            let has_spark_pattern = rest.iter().filter_map(text).any(|pattern| !pattern.contains('%'));
            match call.name() {
                "to_date" | "to_timestamp" if has_spark_pattern => return Some((first, TextUse::Parsed)),
                "json_from_scalar" => return None,
                name if name.starts_with("json_") => return Some((first, TextUse::Parsed)),
                "nullif" => (first, rest.iter().collect()),
                _ => return None,
            }
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom,
            right,
        }) => {
            if text(left).is_some() {
                (right, vec![left])
            } else {
                (left, vec![right])
            }
        }
        Expr::InList(test) => (&test.expr, test.list.iter().collect()),
        Expr::Case(case) => {
            (case.expr.as_deref()?, case.when_then_expr.iter().map(|(when, _)| &**when).collect())
        }
        _ => return None,
    };
    let texts: Vec<_> = others.into_iter().filter_map(text).collect();
    (!texts.is_empty()).then_some((operand, TextUse::ComparedWith(texts)))
}

fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}
