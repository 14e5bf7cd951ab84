//! Looks into DataFusion's own plan nodes.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};

/// `None` unless `node` scans files.
pub fn scan_of(node: &dyn ExecutionPlan) -> Option<&FileScanConfig> {
    node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// Empty unless `node` is a window.
pub fn window_functions(node: &dyn ExecutionPlan) -> &[Arc<dyn WindowExpr>] {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    bounded.or(node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr)).unwrap_or_default()
}
