//! Finds which buffered rows are stored: hash tables of the rows, and the scans that stream the table past them.

use std::sync::Arc;

use insert_new_common::memory::MemoryBudget;
use insert_new_common::rows::RowSet;
use insert_new_common::spill::SpillBuffer;
use insert_new_delta::log::{DataFile, Snapshot, Table};
use insert_new_delta::scan::DeltaScanExec;

use super::groups::{Grouping, Groups, ProbeSource};
use super::snapshot_side::SnapshotSide;
use crate::index::Index;
use crate::resolved::{Pass, ResolvedInsert};
use crate::{Error, Result};

pub(super) struct Probe {
    pub by_key: Groups,
    pub by_value: Option<Groups>,
    pub stored_keys: SnapshotSide,
    pub stored_rows: Option<SnapshotSide>,
}

/// What the hash tables must tell of a key's rows, beyond whether they are stored.
#[derive(Default)]
pub(super) struct Repeats {
    /// The held column whose lowest value chooses the row to keep.
    pub rank_at: Option<usize>,
    /// Whether identical rows must be told from those that differ.
    pub are_compared: bool,
}

/// What one check of some files found, by [`Pass`].
#[derive(Debug, Default)]
pub struct Matches {
    pub keys: RowSet,
    pub values: RowSet,
}

/// The version to check instead of `failed`, if `error` came from a file that it no longer has.
/// OPTIMIZE and VACUUM may take a file while we read it, and its rows are then in newer files.
pub async fn newer_snapshot(table: &Table, failed: &Snapshot, error: Error) -> Result<Arc<Snapshot>> {
    if !matches!(error, Error::DamagedTable { .. }) {
        return Err(error);
    }
    match table.refresh().await?.snapshot {
        Some(latest) if latest.metadata.table_id() == failed.metadata.table_id() => {
            if failed.files_since(Some(&latest)).is_empty() { Err(error) } else { Ok(latest) }
        }
        _ => Err(table.dropped()),
    }
}

impl Probe {
    /// `scans` has one node for each of the insert's passes.
    pub async fn new(
        insert: &ResolvedInsert,
        (held, valid): (&SpillBuffer, &RowSet),
        repeats: Repeats,
        scans: Vec<DeltaScanExec>,
        budget: &MemoryBudget,
    ) -> Result<Self> {
        let mut sides = scans.into_iter().map(|scan| SnapshotSide::new(scan, None, budget));
        let stored_keys =
            sides.next().ok_or_else(|| Error::internal("the anti-join has no snapshot side"))?;
        let stored_rows = sides.next();
        let key_count = insert.keys.len();
        let compares = insert.checks_conflicts() || repeats.are_compared;
        let group = |pass, rank_at| {
            let grouping = Grouping { columns: insert.held_columns(pass), key_count, rank_at };
            Groups::new(held, valid.clone(), grouping, budget.keys.part(if compares { 2 } else { 1 }))
        };
        Ok(Self {
            by_key: group(Pass::Keys, repeats.rank_at).await?,
            by_value: if compares { Some(group(Pass::Values, None).await?) } else { None },
            stored_keys,
            stored_rows,
        })
    }

    pub fn set_index(&mut self, index: Option<&Arc<Index>>) {
        for side in self.stored_rows.iter_mut().chain([&mut self.stored_keys]) {
            side.index = index.cloned();
        }
    }

    /// Checks the files that `snapshot` has and `checked` lacks. Gives the version that it checked,
    /// which is a later one if a file was vacuumed meanwhile.
    pub async fn check_since(
        &self,
        table: &Table,
        checked: Option<&Snapshot>,
        mut snapshot: Arc<Snapshot>,
    ) -> Result<(Arc<Snapshot>, Matches)> {
        loop {
            match self.check(&snapshot.files_since(checked)).await {
                Ok(found) => return Ok((snapshot, found)),
                Err(error) => snapshot = newer_snapshot(table, &snapshot, error).await?,
            }
        }
    }

    async fn check(&self, files: &[Arc<DataFile>]) -> Result<Matches> {
        let keys = self.by_key.find(ProbeSource::Files(&self.stored_keys, files)).await?;
        let values = match self.side(Pass::Values) {
            Ok((by_value, stored)) if !keys.is_empty() => {
                by_value.find(ProbeSource::Files(stored, files)).await?
            }
            _ => RowSet::new(),
        };
        Ok(Matches { keys, values })
    }

    pub fn side(&self, pass: Pass) -> Result<(&Groups, &SnapshotSide)> {
        match pass {
            Pass::Keys => Ok((&self.by_key, &self.stored_keys)),
            Pass::Values => (self.by_value.as_ref().zip(self.stored_rows.as_ref()))
                .ok_or_else(|| Error::internal("the statement compares no values")),
        }
    }

    /// Frees the hash tables.
    pub fn release(&mut self) {
        self.by_key.release();
        self.by_value = None;
    }
}
