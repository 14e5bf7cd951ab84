//! Refuses queries that would lose rows of a source that is read only once: `new_files`, or a pipe under `--every`.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion_insert_new::Result;
use datafusion_insert_new::source_files::NEW_FILES;
use insert_new_common::invalid;
use itertools::Itertools;

use crate::file_set::FileSet;
use crate::table::FileTable;

pub fn refuse_losses(plan: &LogicalPlan) -> Result<()> {
    let is_partial = |files: &FileSet| files.is_new_files() || files.is_round();
    let has_several = count_sources(plan, is_partial)? > 1;
    plan.apply_with_subqueries(|node| {
        if matches!(node, LogicalPlan::Limit(_)) {
            if count_sources(node, FileSet::is_new_files)? > 0 {
                return Err(invalid!(
                    "LIMIT and OFFSET would leave rows of {NEW_FILES} unloaded for good; use max_files or max_bytes"
                )
                .into());
            }
            if count_sources(node, FileSet::is_round)? > 0 {
                return Err(invalid!("LIMIT and OFFSET would drop records from every round of --every; leave them out").into());
            }
        }
        if has_several && !matches!(node, LogicalPlan::Union(_)) {
            let sources = count_sources(node, is_partial)?;
            let in_inputs: Vec<_> = node.inputs().into_iter().map(|input| count_sources(input, is_partial)).try_collect()?;
            if sources > 1 && !in_inputs.contains(&sources) {
                return Err(invalid!(
                    "two sources that give only what is new cannot be joined, since rows that arrive in different \
                     runs would never meet; call {NEW_FILES} for one, and read the other whole by its path"
                )
                .into());
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

fn count_sources(plan: &LogicalPlan, counts: impl Fn(&FileSet) -> bool) -> Result<usize> {
    let mut names = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(table) = source_as_provider(&scan.source)
            && table.downcast_ref::<FileTable>().is_some_and(|table| counts(&table.files))
        {
            names.push(scan.table_name.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(names.into_iter().unique().count())
}
