//! Whether a query can run a second time and lose no row.

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
use insert_new_delta::scan::DeltaTableProvider;

use super::nodes::Node;
use crate::extension::{FileReaders, installed};

/// An embedder's table or node may be a stream that gives each row once, so only known kinds pass.
pub(crate) fn is_repeatable(plan: &LogicalPlan, config: &SessionConfig) -> bool {
    let is_known = |table: &dyn TableProvider| {
        table.is::<DeltaTableProvider>()
            || table.is::<ListingTable>()
            || table.is::<MemTable>()
            || table.is::<EmptyTable>()
            || table.is::<GenerateSeriesTable>()
            || table.is::<CteWorkTable>()
            || installed::<dyn FileReaders>(config).is_some_and(|readers| readers.owns(table))
    };
    let check = |node: &LogicalPlan| {
        let passes = match node {
            LogicalPlan::TableScan(scan) => match scan.source.get_logical_plan() {
                Some(view) => is_repeatable(&view, config),
                None => source_as_provider(&scan.source).is_ok_and(|table| is_known(table.as_ref())),
            },
            LogicalPlan::Extension(extension) => extension.node.as_any().is::<Node>(),
            _ => true,
        };
        Ok(if passes { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    };
    matches!(plan.apply_with_subqueries(check), Ok(TreeNodeRecursion::Continue))
}
