//! The anti-join: which rows of the batch are new, given all that has been seen of the table.
//!
//! The batch is buffered once. What is known of it is kept as sets of rows that only grow, so a lost
//! race costs only a scan of the rival's files and some set arithmetic:
//!
//! ```text
//! new        = valid − present − taken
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
use insert_new_delta::log::{DataFile, Snapshot};
use insert_new_delta::scan::DeltaScanExec;

use super::examples::{conflict_violation, duplicate_violation, row_violations};
use super::probe::{Matches, Probe, Repeats};
use super::snapshot_side::WantedRows;
use super::violation::{Violation, refuse};
use crate::Result;
use crate::extension::ScanCounts;
use crate::index::Index;
use crate::policy::{Conflicts, Duplicates, InvalidRows};
use crate::resolved::{Pass, ResolvedInsert};

pub struct AntiJoin {
    pub insert: Arc<ResolvedInsert>,
    pub held: SpillBuffer,
    /// The latest version whose files have all been checked.
    pub checked: Option<Arc<Snapshot>>,
    pub classification: RowClassification,
    pub(super) valid: RowSet,
    /// Rows whose key is stored.
    present: RowSet,
    /// Rows that are stored with the same compared values.
    matched: RowSet,
    /// Rows whose key an earlier statement of the same commit inserts. Unlike the others, it can shrink.
    pub(super) taken: RowSet,
    probe: Probe,
}

/// What becomes of each row. The rows in neither set are skipped.
#[derive(Debug, Default)]
pub struct RowClassification {
    pub inserted: RowSet,
    pub quarantined: RowSet,
    pub duplicates: u64,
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

impl AntiJoin {
    /// `valid` comes from [`validate`]. `scans` has one node for each of the insert's passes.
    ///
    /// It builds no hash table yet, since a batch that shares a commit and repeats no key needs none.
    pub fn new(
        insert: &Arc<ResolvedInsert>,
        (held, valid): (SpillBuffer, RowSet),
        scans: Vec<DeltaScanExec>,
        index: Option<&Arc<Index>>,
        budget: &MemoryBudget,
    ) -> Result<Self> {
        let mut probe = Probe::new(scans, budget)?;
        probe.set_index(index);
        Ok(Self {
            insert: Arc::clone(insert),
            checked: None,
            classification: RowClassification::default(),
            present: RowSet::new(),
            matched: RowSet::new(),
            taken: RowSet::new(),
            held,
            valid,
            probe,
        })
    }

    /// Builds the hash tables, once. [`advance`](Self::advance) does so itself.
    pub async fn group(&mut self) -> Result<()> {
        let insert = &self.insert;
        let repeats = Repeats {
            rank_at: insert.conformer.rank_at,
            are_compared: insert.policy.duplicates == Duplicates::Distinct && !insert.compared.is_empty(),
        };
        self.probe.group(insert, (&self.held, &self.valid), repeats).await
    }

    pub fn scanned(&self) -> ScanCounts {
        self.probe.stored_keys.scanned()
    }

    /// `None` if none has been looked for.
    pub fn index(&self) -> Option<&Arc<Index>> {
        self.probe.stored_keys.index.as_ref()
    }

    pub fn set_index(&mut self, index: Option<&Arc<Index>>) {
        self.probe.set_index(index);
    }

    /// Forgets what has been checked and taken, so that the next check reads every file.
    pub fn restart(&mut self) {
        self.checked = None;
        [&mut self.present, &mut self.matched, &mut self.taken].into_iter().for_each(RowSet::clear);
        self.set_index(None);
    }

    /// Checks the files that `snapshot` has gained since the last check, and classifies the rows again.
    pub async fn advance(&mut self, snapshot: Option<Arc<Snapshot>>) -> Result<()> {
        self.group().await?;
        let mut found = Matches::default();
        if let Some(snapshot) = snapshot {
            let checked;
            (checked, found) =
                self.probe.check_since(&self.insert.table, self.checked.as_deref(), snapshot).await?;
            self.checked = Some(checked);
        }
        self.judge(found).await
    }

    /// Like [`classify`](Self::classify) at the checked version, but fails if a rule is broken.
    pub(super) async fn judge(&mut self, found: Matches) -> Result<()> {
        let checked = self.checked.clone();
        let violation = self.classify(found, checked.as_ref().map_or(&[], |checked| &checked.files)).await?;
        refuse(&self.insert, violation)
    }

    /// The rows of `files` that a pass would read, so that the reading can be divided among workers.
    pub async fn wanted(&self, pass: Pass, files: &[Arc<DataFile>]) -> Result<Vec<WantedRows>> {
        let (groups, stored) = self.probe.side(pass)?;
        groups.wanted(stored, files).await
    }

    /// The rows of the batch that are among `stored`, which other workers have read.
    pub async fn find_among(&self, pass: Pass, stored: Batches, cores: usize) -> Result<RowSet> {
        self.probe.side(pass)?.0.find_among(stored, cores).await
    }

    /// Adds a check's matches, and classifies the rows again, or returns the violation if a rule is
    /// broken. `files` are searched for the stored rows to show in a conflict.
    pub async fn classify(&mut self, found: Matches, files: &[Arc<DataFile>]) -> Result<Option<Violation>> {
        let insert = &self.insert;
        let policy = &self.insert.policy;
        // If the policy chooses among a key's differing rows, the chosen one's match clears them all.
        let chooses = policy.drops_repeats() && policy.duplicates != Duplicates::Distinct;
        let by_key = self.probe.by_key.as_ref();
        self.matched |= match by_key.filter(|_| chooses) {
            Some(by_key) => by_key.spread(found.values).await?,
            None => found.values,
        };
        self.present |= found.keys;

        let new = &self.valid - &self.present - &self.taken;
        let duplicates = by_key.map(|by_key| &new & &by_key.repeats).unwrap_or_default();
        let forbidden = match (policy.duplicates, &self.probe.by_value) {
            (Duplicates::Reject, _) => duplicates.clone(),
            (Duplicates::Distinct, Some(by_value)) => &duplicates - &by_value.repeats,
            _ => RowSet::new(),
        };
        if !forbidden.is_empty() {
            return duplicate_violation(insert, &self.held, forbidden).await.map(Some);
        }
        let mut quarantined = all_rows(&self.held)? - &self.valid;
        if let Some(stored_rows) = &self.probe.stored_rows {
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
        self.probe.release();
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
