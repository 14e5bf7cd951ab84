//! Refuses a short plan that the optimiser would expand without bound.
//!
//! To push a condition below a projection, DataFusion replaces each column in it with that column's
//! expression. Each step that uses a column twice so doubles the condition:
//!
//! ```text
//! SELECT * FROM (SELECT b + b AS c FROM (SELECT a + a AS b FROM t)) WHERE c > 0   →   a + a + a + a > 0
//! ```
//!
//! A join and an `ORDER BY` with `LIMIT` push conditions down too, once they run. Likewise `x = ANY (query)`
//! becomes three copies of itself.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// A subquery's node costs the optimiser as much as so many terms.
const TERMS_PER_NODE: usize = 100;

/// For each computed column, how many terms replacing it adds.
type Growth = HashMap<Column, usize>;

/// Whether optimising `plan` would add more than `max` terms to one expression.
pub(super) fn expands_beyond(plan: &LogicalPlan, max: usize) -> bool {
    Check { max }.plan(plan, false).is_none()
}

struct Check {
    max: usize,
}

impl Check {
    /// `None` once the limit is passed.
    fn plan(&self, plan: &LogicalPlan, is_limited: bool) -> Option<Growth> {
        let is_limited = is_limited || matches!(plan, LogicalPlan::Limit(_));
        let mut below = Growth::new();
        for input in plan.inputs() {
            let columns = self.plan(input, is_limited)?;
            match plan {
                LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                    rename(columns, input.schema(), plan.schema(), &mut below);
                }
                _ => below.extend(columns),
            }
        }
        let is_pushed_down = match plan {
            LogicalPlan::Sort(_) => is_limited,
            other => matches!(other, LogicalPlan::Filter(_) | LogicalPlan::Join(_)),
        };
        let replaced = if is_pushed_down { &below } else { &Growth::new() };
        let within = |is_within: bool| {
            Ok(if is_within { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        };
        let is_within = plan.apply_expressions(|expr| within(size(expr, replaced).added <= self.max)).ok()?
            == TreeNodeRecursion::Continue
            && plan.apply_subqueries(|subquery| within(self.subquery_fits(subquery, is_pushed_down))).ok()?
                == TreeNodeRecursion::Continue;
        let computed = match plan {
            LogicalPlan::Projection(projection) => projection.expr.iter().collect(),
            LogicalPlan::Aggregate(aggregate) => {
                grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default()
            }
            _ => return is_within.then_some(below),
        };
        let mut columns = Growth::new();
        for (expr, column) in computed.into_iter().zip(plan.schema().iter()) {
            let added = size(expr, &below).total() - 1;
            columns.extend((added > 0).then(|| (Column::from(column), added)));
        }
        is_within.then_some(columns)
    }

    /// A subquery in a condition becomes a join on its columns.
    fn subquery_fits(&self, subquery: &LogicalPlan, is_joined: bool) -> bool {
        self.plan(subquery, false)
            .is_some_and(|columns| !is_joined || columns.values().all(|&added| added <= self.max))
    }
}

fn rename(columns: Growth, from: &DFSchema, to: &DFSchema, renamed: &mut Growth) {
    for (old, new) in from.iter().zip(to.iter()).filter(|_| !columns.is_empty()) {
        if let Some(&added) = columns.get(&old.into()) {
            renamed.entry(new.into()).and_modify(|known| *known = added.max(*known)).or_insert(added);
        }
    }
}

/// An expression's terms as written, and those that expanding it adds.
#[derive(Default, Clone, Copy)]
struct Size {
    written: usize,
    added: usize,
}

impl Size {
    fn total(self) -> usize {
        self.written.saturating_add(self.added)
    }

    fn add(&mut self, other: Self) -> datafusion::error::Result<TreeNodeRecursion> {
        self.written += other.written;
        self.added = self.added.saturating_add(other.added);
        Ok(TreeNodeRecursion::Continue)
    }
}

fn size(expr: &Expr, replaced: &Growth) -> Size {
    let mut own = Size { written: usize::from(!matches!(expr, Expr::Alias(_))), added: 0 };
    let _ = expr.apply_children(|operand| own.add(size(operand, replaced)));
    match expr {
        Expr::Column(column) => own.added = replaced.get(column).copied().unwrap_or(0),
        Expr::SetComparison(comparison) => {
            let _ = comparison.subquery.subquery.apply(|node| {
                own.written += TERMS_PER_NODE;
                node.apply_expressions(|expr| own.add(size(expr, &Growth::new())))
            });
            own.added = own.added.saturating_add(own.total().saturating_mul(2));
        }
        _ => {}
    }
    own
}
