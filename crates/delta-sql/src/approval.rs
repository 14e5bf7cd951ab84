//! Which destructive statements a session may run.

use std::hash::Hash;

use datafusion_insert_new::Result;
use insert_new_common::invalid;

/// A kind of statement that changes or removes stored data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Destructive {
    /// `DELETE`, `UPDATE`, `MERGE`, `DEDUPLICATE`, `RESTORE`, and an `INSERT` with `OVERWRITE`,
    /// `REPLACE WHERE` or `ON CONFLICT DO UPDATE`.
    Rows,
    /// `OPTIMIZE` and `REORG`, and compaction after a load into a table with `delta.autoOptimize.autoCompact`.
    Compaction,
    /// `VACUUM`, other than its `DRY RUN`, and the removal of expired log entries after a load.
    Vacuum,
}

impl Destructive {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Rows, Self::Compaction, Self::Vacuum];
}

#[derive(Clone)]
pub(crate) struct Approval(pub Vec<Destructive>);

impl Approval {
    pub fn require(&self, kind: Destructive, statement: &str) -> Result<()> {
        if self.0.contains(&kind) {
            return Ok(());
        }
        let flag = format!("{kind:?}").to_lowercase();
        Err(invalid!(
            "{statement} is destructive, and this session does not allow it; start the command with \
             --allow-destructive={flag}, or pass Destructive::{kind:?} to with_delta_sql()"
        ))
    }
}
