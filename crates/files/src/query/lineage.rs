//! Follows a column of a query back to the columns of tables whose values it carries.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, TableReference};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, Operator};
use itertools::Itertools;

/// Functions that give one of their arguments.
const PASS_THROUGH: [&str; 8] =
    ["coalesce", "nullif", "nvl", "ifnull", "lag", "lead", "first_value", "last_value"];
/// Functions that take all their arguments as text.
const ALL_ARGS_TEXT: [&str; 11] = [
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
const FIRST_ARG_TEXT: [&str; 7] = ["substr", "left", "right", "lpad", "rpad", "split_part", "regexp_replace"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ColumnOrigin {
    pub table: TableReference,
    pub column: String,
    /// The path to the nested field or list item that is meant, outermost first.
    pub path: Vec<Step>,
    pub usage: ColumnUse,
    /// Whether the query gives something else where it is NULL, as `coalesce` does.
    pub has_fallback: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Field(String),
    Item,
}

/// The first thing that the query does to a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ColumnUse {
    Unchanged,
    AsText,
    Computed,
}

impl ColumnOrigin {
    fn within(mut self, step: Step) -> Self {
        self.path.extend((self.usage == ColumnUse::Unchanged).then_some(step));
        self
    }
}

/// Caches its answers, since columns that build on one another would double the work at each step.
#[derive(Default)]
pub struct Lineage(RefCell<HashMap<(usize, usize), Vec<ColumnOrigin>>>);

impl Lineage {
    pub fn origins(&self, plan: &LogicalPlan, index: usize) -> Vec<ColumnOrigin> {
        let key = (std::ptr::from_ref(plan).addr(), index);
        let known = self.0.borrow().get(&key).cloned();
        known.unwrap_or_else(|| {
            let found = self.trace(plan, index);
            self.0.borrow_mut().insert(key, found.clone());
            found
        })
    }

    fn trace(&self, plan: &LogicalPlan, index: usize) -> Vec<ColumnOrigin> {
        let made_by = match plan {
            LogicalPlan::TableScan(scan) => {
                let column = plan.schema().field(index).name().clone();
                return vec![ColumnOrigin {
                    table: scan.table_name.clone(),
                    column,
                    path: Vec::new(),
                    usage: ColumnUse::Unchanged,
                    has_fallback: false,
                }];
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
                return plan.inputs().into_iter().flat_map(|input| self.origins(input, index)).collect();
            }
            // The right side of EXCEPT or INTERSECT must be read with the same types as the left.
            LogicalPlan::Join(join) if plan.schema().fields().len() == join.left.schema().fields().len() => {
                let own = Expr::from(Column::from(plan.schema().qualified_field(index)));
                let partners = join.on.iter().filter(|(left, _)| *left == own).map(|(_, right)| right);
                let partners = partners.flat_map(|right| self.expr_origins(&[&join.right], right));
                return self.expr_origins(&[&join.left], &own).into_iter().chain(partners).collect();
            }
            LogicalPlan::Unnest(unnest) if let Some(&from) = unnest.dependency_indices.get(index) => {
                let (name, whole) =
                    (plan.schema().field(index).name(), unnest.input.schema().field(from).name());
                let list = unnest.list_type_columns.iter().find(|(_, list)| list.output_column.name == *name);
                let steps = match (list, name.strip_prefix(whole).and_then(|rest| rest.strip_prefix('.'))) {
                    (Some((_, list)), _) => vec![Step::Item; list.depth],
                    (None, field) => Vec::from_iter(field.map(|field| Step::Field(field.to_owned()))),
                };
                return self
                    .origins(&unnest.input, from)
                    .into_iter()
                    .map(|origin| steps.iter().cloned().fold(origin, ColumnOrigin::within))
                    .collect();
            }
            LogicalPlan::Window(window) => index
                .checked_sub(window.input.schema().fields().len())
                .and_then(|at| window.window_expr.get(at)),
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
        self.expr_origins(&plan.inputs(), made_by.unwrap_or(&own))
    }

    pub fn expr_origins(&self, inputs: &[&LogicalPlan], expr: &Expr) -> Vec<ColumnOrigin> {
        let columns: Vec<Expr>;
        let (parts, usage): (Vec<&Expr>, _) = match expr {
            Expr::Column(column) => {
                let place = |input: &&LogicalPlan| {
                    Some(self.origins(input, input.schema().maybe_index_of_column(column)?))
                };
                return inputs.iter().find_map(place).unwrap_or_default();
            }
            Expr::ScalarSubquery(subquery) => return self.origins(&subquery.subquery, 0),
            Expr::ScalarFunction(call) if let Some((whole, steps)) = part_of(call) => {
                let found = self.expr_origins(inputs, whole).into_iter();
                return found
                    .map(|origin| steps.iter().cloned().fold(origin, ColumnOrigin::within))
                    .collect();
            }
            Expr::Alias(alias) => (vec![&alias.expr], ColumnUse::Unchanged),
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
                (results.map(AsRef::as_ref).collect(), ColumnUse::Unchanged)
            }
            Expr::Cast(cast) if cast.field.data_type().is_string() => (vec![&cast.expr], ColumnUse::AsText),
            Expr::TryCast(cast) if cast.field.data_type().is_string() => {
                (vec![&cast.expr], ColumnUse::AsText)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
                (vec![left, right], ColumnUse::AsText)
            }
            Expr::ScalarFunction(call) if PASS_THROUGH.contains(&call.name()) => {
                (call.args.iter().collect(), ColumnUse::Unchanged)
            }
            Expr::ScalarFunction(call) if ALL_ARGS_TEXT.contains(&call.name()) => {
                (call.args.iter().collect(), ColumnUse::AsText)
            }
            Expr::ScalarFunction(call) if FIRST_ARG_TEXT.contains(&call.name()) => {
                (call.args.iter().take(1).collect(), ColumnUse::AsText)
            }
            Expr::AggregateFunction(call) if PASS_THROUGH.contains(&call.func.name()) => {
                (call.params.args.iter().collect(), ColumnUse::Unchanged)
            }
            Expr::WindowFunction(call) if PASS_THROUGH.contains(&call.fun.name()) => {
                (call.params.args.iter().take(1).collect(), ColumnUse::Unchanged)
            }
            Expr::WindowFunction(call) => (call.params.args.iter().collect(), ColumnUse::Computed),
            other => {
                columns = other.column_refs().into_iter().sorted().cloned().map(Expr::from).collect();
                (columns.iter().collect(), ColumnUse::Computed)
            }
        };
        // The columns of a computation are traced without the expressions between.
        let has_fallback = match usage {
            ColumnUse::Computed => expr.exists(|part| Ok(falls_back(part))).unwrap_or(true),
            _ => falls_back(expr),
        };
        let pass = |origin: ColumnOrigin| ColumnOrigin {
            usage: if origin.usage == ColumnUse::Unchanged { usage } else { origin.usage },
            has_fallback: origin.has_fallback || has_fallback,
            ..origin
        };
        parts.into_iter().flat_map(|part| self.expr_origins(inputs, part)).map(pass).unique().collect()
    }
}

fn falls_back(expr: &Expr) -> bool {
    matches!(expr, Expr::Case(_))
        || matches!(expr, Expr::ScalarFunction(call) if ["coalesce", "nvl", "ifnull"].contains(&call.name()))
}

/// `whole.field` or `whole[1]`.
fn part_of(call: &ScalarFunction) -> Option<(&Expr, Vec<Step>)> {
    let (whole, names) = call.args.split_first()?;
    let field = |name: &Expr| Some(Step::Field(name.as_literal()?.try_as_str()??.to_owned()));
    match call.name() {
        "get_field" => Some((whole, names.iter().map(field).collect::<Option<_>>()?)),
        "array_element" => Some((whole, vec![Step::Item])),
        _ => None,
    }
}
