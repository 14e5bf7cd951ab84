//! Tells the columns that a query named from those that DataFusion named for it.

use arrow::datatypes::Fields;
use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use insert_new_common::invalid;
use insert_new_common::names::same;

use crate::Result;
use crate::source_files::own_columns;

/// Starts an alias that only tells unnamed columns apart.
pub(crate) const UNNAMED: &str = "(unnamed column ";

/// For each output column, whether its name is the user's own. `VALUES`, literals and
/// expressions without `AS` have none.
pub fn named_columns(plan: &LogicalPlan) -> Vec<bool> {
    (0..plan.schema().fields().len()).map(|index| is_named(plan, index)).collect()
}

fn is_named(plan: &LogicalPlan, index: usize) -> bool {
    let made_by = match plan {
        LogicalPlan::Values(_) => return false,
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            return plan.inputs().first().is_none_or(|input| is_named(input, index));
        }
        LogicalPlan::Projection(projection) => projection.expr.get(index),
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.select_expr.get(index),
        LogicalPlan::Aggregate(aggregate) => {
            let outputs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
            let name = plan.schema().field(index).name();
            outputs.into_iter().find(|expr| expr.schema_name().to_string() == *name)
        }
        LogicalPlan::Window(window) => {
            index.checked_sub(window.input.schema().fields().len()).and_then(|at| window.window_expr.get(at))
        }
        _ => None,
    };
    match made_by {
        None => comes_named(plan, &Column::from(plan.schema().qualified_field(index))),
        Some(Expr::Column(column)) => comes_named(plan, column),
        // The user wrote none of these aliases.
        Some(Expr::Alias(alias)) => {
            !["count(*)", "count()", "UNNEST(", UNNAMED].iter().any(|made| alias.name.contains(made))
        }
        Some(_) => false,
    }
}

/// Follows a column into the input that it comes from. A table's own columns are named.
fn comes_named(plan: &LogicalPlan, column: &Column) -> bool {
    let mut origins = plan
        .inputs()
        .into_iter()
        .filter_map(|input| Some((input, input.schema().maybe_index_of_column(column)?)));
    origins.next().is_none_or(|(input, index)| is_named(input, index))
}

/// Refuses a query that names its columns after the table's, but in another order.
pub fn refuse_swapped(query: &LogicalPlan, named: &[bool], columns: &Fields, ways_out: &str) -> Result<()> {
    for ((field, column), _) in
        query.schema().fields().iter().zip(columns).zip(named).filter(|(_, named)| **named)
    {
        if !same(field.name(), column.name()) && columns.iter().any(|other| same(other.name(), field.name()))
        {
            return Err(invalid!(
                "columns are filled by position, which would put {} into {}; {ways_out}",
                field.name(),
                column.name()
            ));
        }
    }
    Ok(())
}

/// Fails unless the query can fill all `columns` by position. `if_wider` is added to the error for too many.
pub fn require_same_order(
    query: &LogicalPlan,
    named: &[bool],
    columns: &Fields,
    if_wider: &str,
) -> Result<()> {
    let given = own_columns(query.schema().fields());
    let ways_out = "list the columns after the table, or write BY NAME there";
    if given != columns.len() {
        let more = if given > columns.len() { if_wider } else { "" };
        return Err(invalid!(
            "the table has {} columns, and the query gives {given}; {ways_out}{more}",
            columns.len()
        ));
    }
    refuse_swapped(query, named, columns, ways_out)
}
