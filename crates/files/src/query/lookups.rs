//! Under `invalid_files = 'quarantine'`, finds the files that may not be set aside.
//!
//! Without a file of the feed, only its own rows are missing, and a later run adds them. Without a file that
//! rows are looked up in, other rows would be stored wrongly, or dropped while a ledger claims their file.

use std::collections::BTreeSet;

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Destination;

use super::sources::Sources;
use super::typing::{attempts, first_plan};
use crate::file_set::FileSet;

pub async fn require_whole(
    sources: &mut Sources,
    query: &Statement,
    destination: &Destination,
) -> Result<()> {
    let those = |is_meant: fn(&FileSet) -> bool| {
        BTreeSet::from_iter((0..sources.files.len()).filter(|&file| is_meant(&sources.files[file].1.files)))
    };
    let whole = if !those(|files| files.is_new_files() || files.is_round()).is_empty() {
        those(|files| !files.is_new_files())
    } else {
        match first_plan(sources, query, &attempts(sources, destination)).await {
            Ok(draft) => looked_up(sources, &draft)?,
            // If a source has lost all its files, their fault says more than the planner's error.
            Err(_) => those(|files| files.profiles.is_empty()),
        }
    };
    for file in whole {
        sources.forbid_setting_aside(file).await?;
    }
    Ok(())
}

/// The sources in a subquery, or on the side of a join where the lack of a row changes another.
fn looked_up(sources: &Sources, plan: &LogicalPlan) -> Result<BTreeSet<usize>> {
    let mut found = BTreeSet::new();
    plan.apply_with_subqueries(|node| {
        let sides = match node {
            LogicalPlan::Subquery(subquery) => vec![&subquery.subquery],
            LogicalPlan::Join(join) => match join.join_type {
                JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => Vec::new(),
                JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => vec![&join.right],
                JoinType::Right | JoinType::RightAnti | JoinType::RightMark => vec![&join.left],
                JoinType::Full => vec![&join.left, &join.right],
            },
            _ => Vec::new(),
        };
        for side in sides {
            side.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node {
                    found.extend(sources.file_behind(&scan.table_name));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
