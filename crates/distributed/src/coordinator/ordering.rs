//! Makes the sort orders that a plan relies on explicit, for workers.
//!
//! The optimiser leaves out a sort if it can infer the order, as from a sorted file or from `WHERE g = 1`. A
//! worker sees only one stage, so it cannot infer the same. An added sort costs nothing where the worker does
//! know that the rows are in order.

use std::sync::Arc;

use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use insert_new_common::nodes::Plan;

use crate::plan::window_functions;

pub fn sorted(plan: Plan, order: LexOrdering) -> Plan {
    Arc::new(SortExec::new(order, plan).with_preserve_partitioning(true))
}

/// Sorts above a hash repartition that promises an order, since a network shuffle does not keep it.
pub fn keeping_order(node: Plan) -> Plan {
    let is_shuffle =
        node.is::<RepartitionExec>() && matches!(node.output_partitioning(), Partitioning::Hash(..));
    match node.output_ordering().filter(|_| is_shuffle).cloned() {
        Some(order) => sorted(node, order),
        None => node,
    }
}

/// If `node` is a window, sorts `input` as it requires. `None` if no explicit sort gives that order.
pub fn in_order_for(node: &Plan, input: Plan) -> Option<Plan> {
    let Some(window) = window_functions(node.as_ref()).first() else { return Some(input) };
    let planned = *node.children().first()?;
    let (partitions, _) =
        planned.equivalence_properties().find_longest_permutation(window.partition_by()).ok()?;
    let demanded = [&partitions[..], window.order_by()].concat();
    if partitions.len() < window.partition_by().len()
        || !planned.equivalence_properties().ordering_satisfy(demanded.clone()).ok()?
    {
        return None;
    }
    // The nodes above may rely on more of the order than the window does.
    let whole = demanded.iter().chain(planned.output_ordering().into_iter().flatten()).cloned();
    let Some(order) = LexOrdering::new(whole).filter(|_| !demanded.is_empty()) else { return Some(input) };
    let unsorted =
        input.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none()).map(SortExec::input);
    Some(sorted(Arc::clone(unsorted.unwrap_or(&input)), order))
}
