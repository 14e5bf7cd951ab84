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

mod choose;
mod examples;
mod groups;
mod stored;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::{StreamExt, TryStreamExt};

pub(super) use self::examples::conflict_reason;
use self::groups::{Grouping, Groups};
pub(super) use self::stored::{ScanQueue, Stored};
use super::Load;
use super::index::{Index, ROWS_PER_KEY};
use super::memory::Budget;
use super::rows::{RowSet, select};
use super::spool::{Batches, Spool};
use crate::delta::Snapshot;
use crate::error::invalid;
use crate::{Conflicts, Duplicates, EmptySource, Error, InvalidRows, Result};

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

impl Join {
    pub async fn new(
        load: &Arc<Load>,
        held: Spool,
        (stored_keys, stored_rows): (Stored, Option<Stored>),
        budget: &Budget,
    ) -> Result<Self> {
        let (policy, key_count) = (&load.policy, load.keys.len());
        let rows = u32::try_from(held.rows).map_err(|_| {
            invalid!(
                "the query gave {} rows, and a statement takes {}; load them in parts",
                held.rows,
                u32::MAX
            )
        })?;
        if rows == 0 && policy.empty_source == EmptySource::Reject {
            return Err(examples::empty_source(load));
        }
        let invalid = invalid_rows(&held, load.conformer.broken_at()).await?;
        if !invalid.is_empty() && policy.invalid_rows == InvalidRows::Reject {
            return Err(examples::invalid_rows(load, &held, invalid).await?);
        }
        let mut valid = RowSet::new();
        valid.insert_range(0..rows);
        valid -= invalid;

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

    pub fn files_scanned(&self) -> usize {
        self.stored_keys.read.lock().files.len()
    }

    /// `None` if there was no table to look for one in.
    pub fn index(&self) -> Option<&Arc<Index>> {
        self.stored_keys.index.as_ref()
    }

    pub fn index_would_help(&self) -> bool {
        let table: u64 = self.checked.iter().flat_map(|checked| &checked.files).map(|file| file.size()).sum();
        let read = self.stored_keys.read.lock();
        self.index().is_some_and(|index| !index.exists())
            && read.bytes > table / 2
            && read.rows > ROWS_PER_KEY * self.held.rows as u64
    }

    /// Checks the files that `snapshot` has gained since the last check, and judges the batch anew.
    pub async fn advance(&mut self, mut snapshot: Option<Arc<Snapshot>>) -> Result<()> {
        while let Some(current) = snapshot {
            let Err(error) = self.check(&current).await else {
                self.checked = Some(current);
                break;
            };
            if !matches!(error, Error::DamagedTable { .. }) {
                return Err(error);
            }
            // OPTIMIZE and VACUUM may have taken a file while we read it. Its rows are in newer files.
            snapshot = self.load.table.refresh().await?.snapshot;
            match &snapshot {
                Some(latest) if latest.definition.table_id() == current.definition.table_id() => {
                    if current.files_since(Some(latest)).is_empty() {
                        return Err(error);
                    }
                }
                _ => return Err(self.load.table.dropped()),
            }
        }
        self.verdict = self.judge().await?;
        Ok(())
    }

    async fn check(&mut self, snapshot: &Snapshot) -> Result<()> {
        let files = snapshot.files_since(self.checked.as_deref());
        let found = self.by_key.find(&self.stored_keys, &files).await?;
        if let (Some(by_value), Some(stored_rows), false) =
            (&self.by_value, &self.stored_rows, found.is_empty())
        {
            let matched = by_value.find(stored_rows, &files).await?;
            // Only one row of a repeated key was ever stored, so it must answer for the others.
            self.matched |=
                if self.load.policy.drops_repeats() { self.by_key.spread(matched).await? } else { matched };
        }
        self.present |= found;
        Ok(())
    }

    async fn judge(&self) -> Result<Verdict> {
        let policy = &self.load.policy;
        let new = &self.valid - &self.present;
        let duplicates = &new & &self.by_key.repeats;
        let forbidden = match (policy.duplicates, &self.by_value) {
            (Duplicates::Reject, _) => duplicates.clone(),
            (Duplicates::Distinct, Some(by_value)) => &duplicates - &by_value.repeats,
            _ => RowSet::new(),
        };
        if !forbidden.is_empty() {
            return Err(examples::duplicates(&self.load, &self.held, forbidden).await?);
        }
        let mut quarantined = RowSet::new();
        quarantined.insert_range(0..self.held.rows as u32);
        quarantined -= &self.valid;
        if let (Some(stored_rows), Some(snapshot)) = (&self.stored_rows, &self.checked) {
            let conflicts = &self.present - &self.matched;
            if !conflicts.is_empty() && policy.conflicts == Conflicts::Reject {
                return Err(
                    examples::conflicts(&self.load, &self.held, conflicts, stored_rows, snapshot).await?
                );
            }
            quarantined |= conflicts;
        }
        let inserted = if policy.drops_repeats() { new - &duplicates } else { new };
        Ok(Verdict { inserted, quarantined, duplicates: duplicates.len() })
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
