//! What the scan of a table and the scan of Parquet files do alike in a plan.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use insert_new_common::nodes::Plan;

use super::filter::ScanFilter;
use super::predicate::PredicateFilter;

/// Below this many small files, another partition does not pay.
const FILES_PER_PARTITION: usize = 16;

/// How many partitions should read so many `files` of `bytes` in all.
pub fn scan_partitions(config: &ConfigOptions, files: usize, bytes: u64) -> usize {
    let min_bytes = config.optimizer.repartition_file_min_size.max(1);
    let worthwhile = (bytes as usize).div_ceil(min_bytes).max(files.div_ceil(FILES_PER_PARTITION));
    worthwhile.clamp(1, config.execution.target_partitions)
}

/// The predicate of a scan. It only prunes, so a filter above the scan still tests each row.
#[derive(Debug, Clone, Default)]
pub struct PushedPredicate(pub Option<Arc<dyn PhysicalExpr>>);

impl PushedPredicate {
    /// Takes the dynamic filters of joins and top-k sorts. `rebuild` gives the scan with a new predicate.
    pub fn take_dynamic(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        config: &ConfigOptions,
        rebuild: impl FnOnce(Self) -> Plan,
    ) -> FilterPushdownPropagation<Plan> {
        let unfiltered =
            FilterPushdownPropagation::with_parent_pushdown_result(vec![
                PushedDown::No;
                offered.parent_filters.len()
            ]);
        // An aggregate's filter can rule out rows that the aggregate needs, and looks like any other.
        let may_be_unsound = config.optimizer.enable_aggregate_dynamic_filter_pushdown;
        if phase == FilterPushdownPhase::Pre || offered.parent_filters.is_empty() || may_be_unsound {
            return unfiltered;
        }
        let dynamic = offered.parent_filters.into_iter().map(|offer| offer.filter);
        unfiltered
            .with_updated_node(rebuild(Self(conjunction_opt(self.0.clone().into_iter().chain(dynamic)))))
    }

    /// Gives the filter as it stands at each call, since a join or a top-k narrows it while the query runs.
    pub fn follow<F>(self, compile: F) -> impl FnMut() -> Option<Arc<dyn ScanFilter>>
    where
        F: Fn(&Arc<dyn PhysicalExpr>) -> Option<PredicateFilter>,
    {
        let mut compiled: Option<(u64, Option<Arc<dyn ScanFilter>>)> = None;
        move || {
            let predicate = self.0.as_ref()?;
            let generation = snapshot_generation(predicate);
            compiled.take_if(|(known, _)| *known != generation);
            let compile = || (generation, compile(predicate).map(|filter| Arc::new(filter) as _));
            compiled.get_or_insert_with(compile).1.clone()
        }
    }
}
