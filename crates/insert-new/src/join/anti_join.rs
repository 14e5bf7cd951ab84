//! The anti-join: which rows of the batch are new, given all that has been seen of the table.
//!
//! The batch is buffered once. What is known of it is kept as sets of rows that only grow, so a lost
//! race costs only a scan of the rival's files and some set arithmetic:
//!
//! ```text
//! new        = valid − present
//! duplicates = new ∩ repeats
//! inserted   = new, less the repeats if the policy drops them
//! conflicts  = present − matched
//! ```
//!
//! A row's classification depends only on the rows with its key, so a batch can be joined in shards.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::MemoryBudget;
use insert_new_common::rows::{RowSet, all_rows, select};
use insert_new_common::spill::{Batches, SpillBuffer};
use insert_new_delta::log::{DataFile, Snapshot, Table};
use insert_new_delta::scan::DeltaScanExec;

use super::examples::{conflict_violation, duplicate_violation, row_violations};
use super::groups::{Grouping, Groups, ProbeSource};
use super::snapshot_side::{SnapshotSide, WantedRows};
use super::violation::{Violation, refuse};
use crate::extension::ScanCounts;
use crate::index::Index;
use crate::policy::{Conflicts, Duplicates, InvalidRows};
use crate::resolved::{Pass, ResolvedInsert};
use crate::{Error, Result};

pub struct AntiJoin {
    pub insert: Arc<ResolvedInsert>,
    pub held: SpillBuffer,
    /// The latest version whose files have all been checked.
    pub checked: Option<Arc<Snapshot>>,
    pub classification: RowClassification,
    valid: RowSet,
    /// Rows whose key is stored.
    present: RowSet,
    /// Rows that are stored with the same compared values.
    matched: RowSet,
    by_key: Groups,
    by_value: Option<Groups>,
    stored_keys: SnapshotSide,
    stored_rows: Option<SnapshotSide>,
}

/// What becomes of each row. The rows in neither set are skipped.
#[derive(Debug, Default)]
pub struct RowClassification {
    pub inserted: RowSet,
    pub quarantined: RowSet,
    pub duplicates: u64,
}

/// What one check of some files found, by [`Pass`].
#[derive(Debug, Default)]
pub struct Matches {
    pub keys: RowSet,
    pub values: RowSet,
}

/// The batch's valid rows, and the rules that others broke if the policy rejects those.
pub async fn validate(insert: &ResolvedInsert, held: &SpillBuffer) -> Result<(RowSet, Vec<Violation>)> {
    let all = all_rows(held)?;
    let invalid = invalid_rows(held, insert.conformer.violation_at()).await?;
    let valid = all - &invalid;
    match insert.policy.invalid_rows {
        InvalidRows::Reject => Ok((valid, row_violations(insert, held, invalid).await?)),
        InvalidRows::Quarantine => Ok((valid, Vec::new())),
    }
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

impl AntiJoin {
    /// `valid` comes from [`validate`]. `scans` has one node for each of the insert's passes.
    pub async fn new(
        insert: &Arc<ResolvedInsert>,
        (held, valid): (SpillBuffer, RowSet),
        scans: Vec<DeltaScanExec>,
        index: Option<&Arc<Index>>,
        budget: &MemoryBudget,
    ) -> Result<Self> {
        let mut sides = scans.into_iter().map(|scan| SnapshotSide::new(scan, index.cloned(), budget));
        let stored_keys =
            sides.next().ok_or_else(|| Error::internal("the anti-join has no snapshot side"))?;
        let stored_rows = sides.next();
        let policy = &insert.policy;
        let key_count = insert.keys.len();
        let compares = insert.checks_conflicts()
            || (policy.duplicates == Duplicates::Distinct && !insert.compared.is_empty());
        let share = || budget.keys.part(if compares { 2 } else { 1 });
        let by_key = Grouping {
            columns: insert.held_columns(Pass::Keys),
            key_count,
            rank_at: insert.conformer.rank_at,
        };
        let by_value = Grouping { columns: insert.held_columns(Pass::Values), key_count, rank_at: None };
        Ok(Self {
            by_key: Groups::new(&held, valid.clone(), by_key, share()).await?,
            by_value: if compares {
                Some(Groups::new(&held, valid.clone(), by_value, share()).await?)
            } else {
                None
            },
            insert: Arc::clone(insert),
            checked: None,
            classification: RowClassification::default(),
            present: RowSet::new(),
            matched: RowSet::new(),
            held,
            valid,
            stored_keys,
            stored_rows,
        })
    }

    pub fn scanned(&self) -> ScanCounts {
        self.stored_keys.scanned()
    }

    /// `None` if there was no table to look for one in.
    pub fn index(&self) -> Option<&Arc<Index>> {
        self.stored_keys.index.as_ref()
    }

    /// Checks the files that `snapshot` has gained since the last check, and classifies the rows again.
    pub async fn advance(&mut self, snapshot: Option<Arc<Snapshot>>) -> Result<()> {
        let mut found = Matches::default();
        if let Some(mut current) = snapshot {
            found = loop {
                match self.check(&current.files_since(self.checked.as_deref())).await {
                    Ok(found) => break found,
                    Err(error) => current = newer_snapshot(&self.insert.table, &current, error).await?,
                }
            };
            self.checked = Some(current);
        }
        let checked = self.checked.clone();
        let violation = self.classify(found, checked.as_ref().map_or(&[], |checked| &checked.files)).await?;
        refuse(&self.insert, violation)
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

    fn side(&self, pass: Pass) -> Result<(&Groups, &SnapshotSide)> {
        match pass {
            Pass::Keys => Ok((&self.by_key, &self.stored_keys)),
            Pass::Values => (self.by_value.as_ref().zip(self.stored_rows.as_ref()))
                .ok_or_else(|| Error::internal("the statement compares no values")),
        }
    }

    /// The rows of `files` that a pass would read, so that the reading can be divided among workers.
    pub async fn wanted(&self, pass: Pass, files: &[Arc<DataFile>]) -> Result<Vec<WantedRows>> {
        let (groups, stored) = self.side(pass)?;
        groups.wanted(stored, files).await
    }

    /// The rows of the batch that are among `stored`, which other workers have read.
    pub async fn find_among(&self, pass: Pass, stored: Batches, cores: usize) -> Result<RowSet> {
        self.side(pass)?.0.find_among(stored, cores).await
    }

    /// Adds a check's matches, and classifies the rows again, or returns the violation if a rule is
    /// broken. `files` are searched for the stored rows to show in a conflict.
    pub async fn classify(&mut self, found: Matches, files: &[Arc<DataFile>]) -> Result<Option<Violation>> {
        let insert = &self.insert;
        let policy = &self.insert.policy;
        // If the policy chooses among a key's differing rows, the chosen one's match clears them all.
        let chooses = policy.drops_repeats() && policy.duplicates != Duplicates::Distinct;
        self.matched |= if chooses { self.by_key.spread(found.values).await? } else { found.values };
        self.present |= found.keys;

        let new = &self.valid - &self.present;
        let duplicates = &new & &self.by_key.repeats;
        let forbidden = match (policy.duplicates, &self.by_value) {
            (Duplicates::Reject, _) => duplicates.clone(),
            (Duplicates::Distinct, Some(by_value)) => &duplicates - &by_value.repeats,
            _ => RowSet::new(),
        };
        if !forbidden.is_empty() {
            return duplicate_violation(insert, &self.held, forbidden).await.map(Some);
        }
        let mut quarantined = all_rows(&self.held)? - &self.valid;
        if let Some(stored_rows) = &self.stored_rows {
            let conflicts = &self.present - &self.matched;
            if !conflicts.is_empty() && policy.conflicts == Conflicts::Reject {
                return conflict_violation(insert, &self.held, conflicts, stored_rows, files).await.map(Some);
            }
            quarantined |= conflicts;
        }
        let inserted = if policy.drops_repeats() { new - &duplicates } else { new };
        self.classification = RowClassification { inserted, quarantined, duplicates: duplicates.len() };
        Ok(None)
    }

    /// Frees the hash tables of a join that will check no more files.
    pub fn release_keys(&mut self) {
        self.by_key.release();
        self.by_value = None;
    }

    /// The table's columns of `rows`, as numbered batches.
    pub fn table_rows(&self, rows: RowSet) -> Batches {
        select(&self.held, rows, (0..self.insert.metadata.columns.len()).collect())
    }

    /// The batch as the query gave it.
    pub fn source_rows(&self) -> Batches {
        let insert = Arc::clone(&self.insert);
        let as_given = move |held: Result<RecordBatch>| {
            let columns = held?.project(&insert.conformer.source_at)?.columns().to_vec();
            Ok(RecordBatch::try_new(Arc::clone(&insert.conformer.source), columns)?)
        };
        self.held.read().map(as_given).boxed()
    }
}

async fn invalid_rows(held: &SpillBuffer, violation_at: usize) -> Result<RowSet> {
    let (mut invalid, mut first, mut batches) = (RowSet::new(), 0, held.read());
    while let Some(batch) = batches.try_next().await? {
        let broken = batch.column(violation_at);
        if broken.null_count() < broken.len() {
            invalid
                .extend((0..broken.len()).filter(|&row| broken.is_valid(row)).map(|row| first + row as u32));
        }
        first += batch.num_rows() as u32;
    }
    Ok(invalid)
}
