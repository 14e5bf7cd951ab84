//! Finds which buffered rows are stored: hash tables of the rows, and the scans that stream the table past them.

use std::sync::Arc;

use insert_new_common::memory::{MemoryBudget, MemoryShare};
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
    /// `None` until the rows have been [grouped](Self::group).
    pub by_key: Option<Groups>,
    pub by_value: Option<Groups>,
    memory: MemoryShare,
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
    pub fn new(scans: Vec<DeltaScanExec>, budget: &MemoryBudget) -> Result<Self> {
        let mut sides = scans.into_iter().map(|scan| SnapshotSide::new(scan, None, budget));
        let stored_keys =
            sides.next().ok_or_else(|| Error::internal("the anti-join has no snapshot side"))?;
        let memory = budget.keys.clone();
        Ok(Self { by_key: None, by_value: None, stored_rows: sides.next(), stored_keys, memory })
    }

    /// Builds the hash tables of the `valid` rows, unless that has been done.
    pub async fn group(
        &mut self,
        insert: &ResolvedInsert,
        (held, valid): (&SpillBuffer, &RowSet),
        repeats: Repeats,
    ) -> Result<()> {
        if self.by_key.is_some() {
            return Ok(());
        }
        let tables = if insert.checks_conflicts() || repeats.are_compared { 2 } else { 1 };
        let group = |pass, rank_at| {
            let grouping =
                Grouping { columns: insert.held_columns(pass), key_count: insert.keys.len(), rank_at };
            Groups::new(held, valid.clone(), grouping, self.memory.part(tables))
        };
        let by_key = group(Pass::Keys, repeats.rank_at).await?;
        if insert.checks_conflicts() || (repeats.are_compared && !by_key.repeats.is_empty()) {
            self.by_value = Some(group(Pass::Values, None).await?);
        }
        self.by_key = Some(by_key);
        Ok(())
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
        let (by_key, stored) = self.side(Pass::Keys)?;
        let keys = by_key.find(ProbeSource::Files(stored, files)).await?;
        let values = match self.side(Pass::Values) {
            Ok((by_value, stored)) if !keys.is_empty() => {
                by_value.find(ProbeSource::Files(stored, files)).await?
            }
            _ => RowSet::new(),
        };
        Ok(Matches { keys, values })
    }

    pub fn side(&self, pass: Pass) -> Result<(&Groups, &SnapshotSide)> {
        let side = match pass {
            Pass::Keys => self.by_key.as_ref().zip(Some(&self.stored_keys)),
            Pass::Values => self.by_value.as_ref().zip(self.stored_rows.as_ref()),
        };
        side.ok_or_else(|| Error::internal("the anti-join has no hash table for this pass"))
    }

    /// Frees the hash tables.
    pub fn release(&mut self) {
        self.by_key.iter_mut().for_each(Groups::release);
        self.by_value = None;
    }
}
