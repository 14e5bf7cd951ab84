//! Follows a column of a query back to the columns of tables whose values it carries.

use datafusion::common::{Column, TableReference};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, Operator};

/// Functions that give one of their arguments.
const CHOOSING: [&str; 6] = ["coalesce", "nullif", "nvl", "ifnull", "first_value", "last_value"];
/// Functions that take all their arguments as text.
const OF_TEXT: [&str; 11] = [
    "concat",
    "concat_ws",
    "btrim",
    "ltrim",
    "rtrim",
    "upper",
    "lower",
    "replace",
    "md5",
    "sha256",
    "sha512",
];
/// Functions that take their first argument as text.
const OF_ONE_TEXT: [&str; 7] = ["substr", "left", "right", "lpad", "rpad", "split_part", "regexp_replace"];

pub(super) struct Origin {
    pub table: TableReference,
    pub column: String,
    /// Whether the query turns it into text on the way.
    pub as_text: bool,
}

/// Empty for a column that is computed, as `a + 1` is.
pub(super) fn origins(plan: &LogicalPlan, index: usize) -> Vec<Origin> {
    let made_by = match plan {
        LogicalPlan::TableScan(scan) => {
            let column = plan.schema().field(index).name().clone();
            return vec![Origin { table: scan.table_name.clone(), column, as_text: false }];
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            return plan.inputs().into_iter().flat_map(|input| origins(input, index)).collect();
        }
        // The right side of EXCEPT or INTERSECT must read as the left does.
        LogicalPlan::Join(join) if plan.schema().fields().len() == join.left.schema().fields().len() => {
            let own = Expr::from(Column::from(plan.schema().qualified_field(index)));
            let partners = join.on.iter().filter(|(left, _)| *left == own).map(|(_, right)| right);
            let partners = partners.flat_map(|right| carried(&[&join.right], right));
            return carried(&[&join.left], &own).into_iter().chain(partners).collect();
        }
        LogicalPlan::Projection(projection) => projection.expr.get(index),
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.select_expr.get(index),
        LogicalPlan::Aggregate(aggregate) => {
            let name = plan.schema().field(index).name();
            let mut outputs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
            outputs.find(|expr| expr.schema_name().to_string() == *name)
        }
        _ => None,
    };
    let own = Column::from(plan.schema().qualified_field(index)).into();
    carried(&plan.inputs(), made_by.unwrap_or(&own))
}

fn carried(inputs: &[&LogicalPlan], expr: &Expr) -> Vec<Origin> {
    let (parts, as_text): (Vec<&Expr>, bool) = match expr {
        Expr::Column(column) => {
            let place =
                |input: &&LogicalPlan| Some(origins(input, input.schema().maybe_index_of_column(column)?));
            return inputs.iter().find_map(place).unwrap_or_default();
        }
        Expr::Alias(alias) => (vec![&alias.expr], false),
        Expr::Case(case) => (
            case.when_then_expr
                .iter()
                .map(|(_, then)| then)
                .chain(&case.else_expr)
                .map(AsRef::as_ref)
                .collect(),
            false,
        ),
        Expr::Cast(cast) if cast.field.data_type().is_string() => (vec![&cast.expr], true),
        Expr::TryCast(cast) if cast.field.data_type().is_string() => (vec![&cast.expr], true),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => (vec![left, right], true),
        Expr::ScalarFunction(call) if CHOOSING.contains(&call.name()) => (call.args.iter().collect(), false),
        Expr::ScalarFunction(call) if OF_TEXT.contains(&call.name()) => (call.args.iter().collect(), true),
        Expr::ScalarFunction(call) if OF_ONE_TEXT.contains(&call.name()) => {
            (call.args.iter().take(1).collect(), true)
        }
        Expr::AggregateFunction(call) if CHOOSING.contains(&call.func.name()) => {
            (call.params.args.iter().collect(), false)
        }
        _ => return Vec::new(),
    };
    let found = parts.into_iter().flat_map(|part| carried(inputs, part));
    found.map(|origin| Origin { as_text: origin.as_text || as_text, ..origin }).collect()
}
