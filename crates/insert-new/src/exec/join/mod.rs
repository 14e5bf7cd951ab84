//! The anti-join: which rows of the batch are new, given all that has been seen of the table.
//!
//! The batch is held once. What is known of it is kept as sets of rows that only grow, so a lost
//! race costs a look at the rival's files and some set arithmetic:
//!
//! ```text
//! new        = valid − present
//! duplicates = new ∩ repeats
//! inserted   = new, less the repeats if the policy drops them
//! conflicts  = present − matched
//! ```
//!
//! Each verdict depends only on the rows that share a key, so a batch can be joined in shards.

mod choose;
mod delivered;
mod examples;
mod groups;
mod offence;
mod stored;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use self::groups::{Grouping, Groups, Source};
pub(super) use self::offence::{Offence, conflict_reason, refuse, refuse_empty};
pub(super) use self::stored::{Read, ScanQueue, Stored, Wanted};
use super::Load;
use super::index::Index;
use super::memory::Budget;
use super::rows::{RowSet, select};
use super::spool::{Batches, Spool};
use crate::delta::{DataFile, Snapshot};
use crate::error::invalid;
use crate::{Conflicts, Duplicates, Error, InvalidRows, Result};

pub(super) struct Join {
    pub load: Arc<Load>,
    pub held: Spool,
    /// The latest version whose files have all been checked.
    pub checked: Option<Arc<Snapshot>>,
    pub verdict: Verdict,
    valid: RowSet,
    /// Rows whose key is stored.
    present: RowSet,
    /// Rows that are stored with the same compared values.
    matched: RowSet,
    by_key: Groups,
    by_value: Option<Groups>,
    stored_keys: Stored,
    stored_rows: Option<Stored>,
}

/// What becomes of each row. The rows in neither set are skipped.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub inserted: RowSet,
    pub quarantined: RowSet,
    pub duplicates: u64,
}

/// What a pass over the table compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Pass {
    Keys,
    /// The keys and the compared columns.
    Values,
}

impl Pass {
    pub fn columns(self, load: &Load) -> Vec<usize> {
        match self {
            Self::Keys => load.keys.clone(),
            Self::Values => load.keys_and_compared(),
        }
    }
}

/// What one check of some files found, by [`Pass`].
#[derive(Debug, Default)]
pub(super) struct Found {
    pub keys: RowSet,
    pub values: RowSet,
}

/// The batch's valid rows, and the rules that others broke if the policy rejects those.
pub(super) async fn screen(load: &Load, held: &Spool) -> Result<(RowSet, Vec<Offence>)> {
    let rows = u32::try_from(held.rows).map_err(|_| {
        invalid!("the query gave {} rows, and one machine takes {}; load them in parts", held.rows, u32::MAX)
    })?;
    let invalid = invalid_rows(held, load.conformer.broken_at()).await?;
    let mut valid = RowSet::new();
    valid.insert_range(0..rows);
    valid -= &invalid;
    match load.policy.invalid_rows {
        InvalidRows::Reject => Ok((valid, examples::invalid_rows(load, held, invalid).await?)),
        InvalidRows::Quarantine => Ok((valid, Vec::new())),
    }
}

/// The version to check instead of `failed`, if `error` came from a file that it no longer has.
/// OPTIMIZE and VACUUM may take a file while we read it, and its rows are then in newer files.
pub(super) async fn successor(load: &Load, failed: &Snapshot, error: Error) -> Result<Arc<Snapshot>> {
    if !matches!(error, Error::DamagedTable { .. }) {
        return Err(error);
    }
    match load.table.refresh().await?.snapshot {
        Some(latest) if latest.definition.table_id() == failed.definition.table_id() => {
            if failed.files_since(Some(&latest)).is_empty() { Err(error) } else { Ok(latest) }
        }
        _ => Err(load.table.dropped()),
    }
}

impl Join {
    /// `valid` comes from [`screen`].
    pub async fn new(
        load: &Arc<Load>,
        (held, valid): (Spool, RowSet),
        (stored_keys, stored_rows): (Stored, Option<Stored>),
        budget: &Budget,
    ) -> Result<Self> {
        let (policy, key_count) = (&load.policy, load.keys.len());
        let compares = load.judges_conflicts()
            || (policy.duplicates == Duplicates::Distinct && !load.compared.is_empty());
        let share = || budget.keys.part(if compares { 2 } else { 1 });
        let by_key = Grouping { columns: load.keys.clone(), key_count, rank_at: load.conformer.rank_at };
        let by_value = Grouping { columns: load.keys_and_compared(), key_count, rank_at: None };
        Ok(Self {
            by_key: Groups::new(&held, valid.clone(), by_key, share()).await?,
            by_value: if compares {
                Some(Groups::new(&held, valid.clone(), by_value, share()).await?)
            } else {
                None
            },
            load: Arc::clone(load),
            checked: None,
            verdict: Verdict::default(),
            present: RowSet::new(),
            matched: RowSet::new(),
            held,
            valid,
            stored_keys,
            stored_rows,
        })
    }

    pub fn read(&self) -> Read {
        self.stored_keys.read()
    }

    /// `None` if there was no table to look for one in.
    pub fn index(&self) -> Option<&Arc<Index>> {
        self.stored_keys.index.as_ref()
    }

    /// Checks the files that `snapshot` has gained since the last check, and judges the batch anew.
    pub async fn advance(&mut self, snapshot: Option<Arc<Snapshot>>) -> Result<()> {
        let mut found = Found::default();
        if let Some(mut current) = snapshot {
            found = loop {
                match self.check(&current.files_since(self.checked.as_deref())).await {
                    Ok(found) => break found,
                    Err(error) => current = successor(&self.load, &current, error).await?,
                }
            };
            self.checked = Some(current);
        }
        let checked = self.checked.clone();
        let offence = self.judge(found, checked.as_ref().map_or(&[], |checked| &checked.files)).await?;
        refuse(&self.load, offence)
    }

    async fn check(&self, files: &[Arc<DataFile>]) -> Result<Found> {
        let keys = self.by_key.find(Source::Files(&self.stored_keys, files)).await?;
        let values = match self.side(Pass::Values) {
            Ok((by_value, stored)) if !keys.is_empty() => by_value.find(Source::Files(stored, files)).await?,
            _ => RowSet::new(),
        };
        Ok(Found { keys, values })
    }

    fn side(&self, pass: Pass) -> Result<(&Groups, &Stored)> {
        match pass {
            Pass::Keys => Ok((&self.by_key, &self.stored_keys)),
            Pass::Values => (self.by_value.as_ref().zip(self.stored_rows.as_ref()))
                .ok_or_else(|| Error::internal("the statement compares no values")),
        }
    }

    /// The rows of `files` that a pass would read, for others to read them.
    pub async fn wanted(&self, pass: Pass, files: &[Arc<DataFile>]) -> Result<Vec<Wanted>> {
        let (groups, stored) = self.side(pass)?;
        groups.wanted(stored, files).await
    }

    /// The rows of the batch that are among `stored`, which others have read.
    pub async fn find_among(&self, pass: Pass, stored: Batches, cores: usize) -> Result<RowSet> {
        self.side(pass)?.0.find_among(stored, cores).await
    }

    /// Takes in what a check found, and gives a new verdict unless a rule is broken.
    /// A conflict's stored row is looked for in `files`.
    pub async fn judge(&mut self, found: Found, files: &[Arc<DataFile>]) -> Result<Option<Offence>> {
        let (load, policy) = (&self.load, &self.load.policy);
        // Only one row of a repeated key was ever stored, so it must answer for the others.
        self.matched |=
            if policy.drops_repeats() { self.by_key.spread(found.values).await? } else { found.values };
        self.present |= found.keys;

        let new = &self.valid - &self.present;
        let duplicates = &new & &self.by_key.repeats;
        let forbidden = match (policy.duplicates, &self.by_value) {
            (Duplicates::Reject, _) => duplicates.clone(),
            (Duplicates::Distinct, Some(by_value)) => &duplicates - &by_value.repeats,
            _ => RowSet::new(),
        };
        if !forbidden.is_empty() {
            return examples::duplicates(load, &self.held, forbidden).await.map(Some);
        }
        let mut quarantined = RowSet::new();
        quarantined.insert_range(0..self.held.rows as u32);
        quarantined -= &self.valid;
        if let Some(stored_rows) = &self.stored_rows {
            let conflicts = &self.present - &self.matched;
            if !conflicts.is_empty() && policy.conflicts == Conflicts::Reject {
                return examples::conflicts(load, &self.held, conflicts, stored_rows, files).await.map(Some);
            }
            quarantined |= conflicts;
        }
        let inserted = if policy.drops_repeats() { new - &duplicates } else { new };
        self.verdict = Verdict { inserted, quarantined, duplicates: duplicates.len() };
        Ok(None)
    }

    /// Frees the hash tables of a join that will check no more files.
    pub fn release_keys(&mut self) {
        self.by_key.release();
        self.by_value = None;
    }

    /// The table's columns of `rows`, as numbered batches.
    pub fn table_rows(&self, rows: RowSet) -> Batches {
        select(&self.held, rows, (0..self.load.definition.columns.len()).collect())
    }

    /// The batch as the query gave it.
    pub fn source_rows(&self) -> Batches {
        let load = Arc::clone(&self.load);
        let as_given = move |held: Result<RecordBatch>| {
            let columns = held?.project(&load.conformer.source_at)?.columns().to_vec();
            Ok(RecordBatch::try_new(Arc::clone(&load.conformer.source), columns)?)
        };
        self.held.read().map(as_given).boxed()
    }
}

async fn invalid_rows(held: &Spool, broken_at: usize) -> Result<RowSet> {
    let (mut invalid, mut first, mut batches) = (RowSet::new(), 0, held.read());
    while let Some(batch) = batches.try_next().await? {
        let broken = batch.column(broken_at);
        if broken.null_count() < broken.len() {
            invalid
                .extend((0..broken.len()).filter(|&row| broken.is_valid(row)).map(|row| first + row as u32));
        }
        first += batch.num_rows() as u32;
    }
    Ok(invalid)
}
