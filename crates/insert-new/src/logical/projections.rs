//! Keeps DataFusion from dropping a projection that is spelt like the one below it.
//!
//! `OptimizeProjections` takes two equal projections for one, so that
//! `SELECT a + 1 AS a FROM (SELECT a + 1 AS a FROM ...)` would add 1 only once. They cannot be equal
//! if no two of them compute a column of the same name, so the lower column gets another:
//!
//! ```text
//! Projection: a + 1 AS a            Projection: a + 1 AS a
//!   Projection: a + 1 AS a     →      Projection: __step_1 AS a
//!                                       Projection: a + 1 AS __step_1
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
struct KeepRepeatedProjections;

/// Puts the rule just before the one that it guards against.
pub(crate) fn keep_repeated_projections(optimizer: &mut Optimizer) {
    if let Some(at) = optimizer.rules.iter().position(|rule| rule.name() == OptimizeProjections::new().name())
    {
        optimizer.rules.insert(at, Arc::new(KeepRepeatedProjections));
    }
}

impl OptimizerRule for KeepRepeatedProjections {
    fn name(&self) -> &str {
        "keep_repeated_projections"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(mut projection) = plan else { return Ok(Transformed::no(plan)) };
        let names = projection.expr.iter().filter_map(computed_name).collect();
        let renamed = rename_below(&projection.input, &names, config.alias_generator())?;
        let is_renamed = renamed.map(|input| projection.input = Arc::new(input)).is_some();
        Ok(Transformed::new_transformed(LogicalPlan::Projection(projection), is_renamed))
    }
}

/// The name under which `expr` gives anything but the column of that name.
fn computed_name(expr: &Expr) -> Option<&str> {
    let Expr::Alias(alias) = expr else { return None };
    let is_same = matches!(alias.expr.as_ref(), Expr::Column(column) if column.name == alias.name);
    (!is_same).then_some(&alias.name)
}

/// Renames `names` wherever the run of projections from `plan` down computes them. `None` if it never does.
fn rename_below(
    plan: &LogicalPlan,
    names: &HashSet<&str>,
    aliases: &AliasGenerator,
) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Projection(projection) = plan else { return Ok(None) };
    let is_repeated = |expr: &Expr| computed_name(expr).is_some_and(|name| names.contains(name));
    let schema = Arc::clone(&projection.schema);
    let input = rename_below(&projection.input, names, aliases)?.map(Arc::new);
    if !projection.expr.iter().any(is_repeated) {
        let over = |input| Projection::try_new_with_schema(projection.expr.clone(), input, schema);
        return Ok(input.map(over).transpose()?.map(LogicalPlan::Projection));
    }
    let input = input.unwrap_or_else(|| Arc::clone(&projection.input));
    let split = |(expr, column): (&Expr, Column)| match expr {
        Expr::Alias(alias) if is_repeated(expr) => {
            let step = aliases.next("__step");
            let mut restored = alias.clone();
            *restored.expr = Expr::Column(Column::new_unqualified(&step));
            (alias.expr.clone().alias(step), Expr::Alias(restored))
        }
        _ => (expr.clone(), Expr::Column(column)),
    };
    let (lower, upper) = projection.expr.iter().zip(schema.columns()).map(split).unzip();
    let lower = LogicalPlan::Projection(Projection::try_new(lower, input)?);
    Ok(Some(LogicalPlan::Projection(Projection::try_new_with_schema(upper, Arc::new(lower), schema)?)))
}
