//! Enforces a table's primary key, on the commit of every statement.
//!
//! The files of the table as the commit would leave it are either *incoming*, with rows that it brings, or
//! *resting*. If the commit declares the key, all are incoming. Incoming keys are read back from their files,
//! and must hold no NULL, differ from each other, and be absent from the resting files. Repeats that another
//! engine left among the resting files block nothing.
//!
//! After a lost race, only the pairs of files that have not met before are compared.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::Array;
use async_trait::async_trait;
use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::rows::RowSet;
use insert_new_common::spill::SpillBuffer;
use insert_new_delta::log::{DataFile, Snapshot, Table};
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::transaction::{Changes, CommitCheck};
use itertools::Itertools;

use super::examples::first_values;
use super::groups::{Groups, ProbeSource};
use super::key_scan::KeyScan;
use super::probe::newer_snapshot;
use super::snapshot_side::SnapshotSide;
use crate::index::Index;
use crate::key_columns::primary_key;
use crate::policy::PRIMARY_KEY_PROPERTY;
use crate::{Error, NoticeKind, RejectedRow, Rejection, Result, Rule};

type Files = Vec<Arc<DataFile>>;

pub struct PrimaryKeyCheck {
    table: Arc<Table>,
    context: Arc<TaskContext>,
    notices: Notices,
    passed: Passed,
    /// The index on the key, which need not exist.
    index: Option<Arc<Index>>,
}

/// The key and the files of the last check, which passed.
#[derive(Default)]
struct Passed {
    key: Vec<String>,
    incoming: HashSet<String>,
    resting: HashSet<String>,
}

#[derive(Clone, Copy)]
enum Breach {
    Null,
    Repeated,
    Stored,
}

/// One check of a commit.
struct Comparison {
    scan: KeyScan,
    index: Option<Arc<Index>>,
    /// Whether the commit adds the key to a table that exists.
    adds_key: bool,
    operation: &'static str,
}

impl PrimaryKeyCheck {
    pub fn new(table: &Arc<Table>, context: Arc<TaskContext>, notices: Notices) -> Box<Self> {
        Box::new(Self { table: Arc::clone(table), context, notices, passed: Passed::default(), index: None })
    }

    async fn enforce(&mut self, base: Option<&Arc<Snapshot>>, changes: &Changes) -> Result<()> {
        let metadata = &changes.metadata;
        let incoming: HashSet<_> = changes.incoming().map(|add| &add.path).collect();
        let earlier = base.and_then(|base| base.metadata.property(PRIMARY_KEY_PROPERTY));
        // A key that another engine has broken must not block a statement that brings no rows.
        if incoming.is_empty() && earlier == metadata.property(PRIMARY_KEY_PROPERTY) {
            return Ok(());
        }
        let key = primary_key(metadata)?;
        let names = physical_key(metadata);
        let declares_key = base.is_none_or(|base| physical_key(&base.metadata) != names);
        // INSERT NEW has joined its own keys, and has refused NULL in the primary key row by row.
        let is_proven =
            !changes.unique_in.is_empty() && changes.unique_in.iter().all(|column| key.contains(column));
        if key.is_empty() || (is_proven && !declares_key) {
            return Ok(());
        }
        if self.passed.key != names {
            self.passed = Passed::default();
            self.index = None;
        }

        let files = changes.files_after(base.map(Arc::as_ref));
        let (incoming, resting): (Files, Files) =
            files.into_iter().partition(|file| declares_key || incoming.contains(&file.add.path));
        let split = |files: &Files, passed: &HashSet<String>| -> (Files, Files) {
            files.iter().cloned().partition(|file| passed.contains(file.identity().0))
        };
        let (old_incoming, new_incoming) = split(&incoming, &self.passed.incoming);
        let (_, new_resting) = split(&resting, &self.passed.resting);

        // The statement may still hold its own memory.
        let budget = MemoryBudget::nested(&self.context);
        if let Some(base) = base.filter(|_| self.index.is_none() && !resting.is_empty()) {
            let index = Index::new(&self.table, base, (metadata, &key), &self.context, &budget);
            index.open().await;
            self.index = Some(index);
        }
        let comparison = Comparison {
            scan: KeyScan::new(&self.table, metadata, &key, &self.context, &budget)?,
            index: self.index.clone(),
            adds_key: declares_key && base.is_some(),
            operation: changes.info.operation,
        };
        comparison.require_unique(&new_incoming, &[&old_incoming[..], &resting].concat()).await?;
        comparison.require_disjoint(&old_incoming, &new_resting).await?;
        let ids = |files: &Files| files.iter().map(|file| file.identity().0.to_owned()).collect();
        self.passed = Passed { key: names, incoming: ids(&incoming), resting: ids(&resting) };
        Ok(())
    }
}

#[async_trait]
impl CommitCheck for PrimaryKeyCheck {
    async fn check(&mut self, base: Option<&Arc<Snapshot>>, changes: &Changes) -> Result<()> {
        match (self.enforce(base, changes).await, base) {
            (Err(error), Some(base)) => {
                newer_snapshot(&self.table, base, error).await?;
                Err(self.table.changed("a VACUUM took a file while its keys were read", None))
            }
            (checked, _) => checked,
        }
    }

    async fn committed(&mut self, base: Option<&Snapshot>, changes: &Changes, cancellation: &Cancellation) {
        let (Some(index), Some(base)) = (&self.index, base) else { return };
        // With other metadata, the table's files could be misread.
        if index.exists() && changes.metadata.has_definition_of(&base.metadata) {
            index
                .update_after_commit(
                    base,
                    &changes.adds.iter().map(|(add, _)| add).collect_vec(),
                    cancellation,
                )
                .await;
        }
        index.take_warnings().into_iter().for_each(|warning| self.notices.warn(NoticeKind::Index, warning));
    }
}

/// The primary key by the names that survive a rename. Empty if there is no valid one.
fn physical_key(metadata: &TableMetadata) -> Vec<String> {
    let key = primary_key(metadata).unwrap_or_default();
    key.into_iter().map(|column| metadata.physical_name(column).to_owned()).sorted().collect()
}

impl Comparison {
    /// Fails unless each key of `files` is free of NULLs, comes once, and is not in `others`.
    async fn require_unique(&self, files: &[Arc<DataFile>], others: &[Arc<DataFile>]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let held = match others.is_empty() {
            true => self.scan.possible_repeats(&self.scan.keys, files, Ok).await?,
            false => self.scan.all(files).await?,
        };
        self.refuse(Breach::Null, &held, &rows_with_null(&held).await?).await?;
        let groups = self.scan.group(&held, None).await?;
        self.refuse(Breach::Repeated, &held, &groups.repeats).await?;
        self.require_absent(&held, &groups, others).await
    }

    /// Fails if a key is in both sets of files. Only the smaller is read whole.
    async fn require_disjoint(&self, one: &[Arc<DataFile>], other: &[Arc<DataFile>]) -> Result<()> {
        let mut both = [one, other];
        both.sort_by_key(|files| files.iter().map(|file| file.size()).sum::<u64>());
        let [smaller, larger] = both;
        if smaller.is_empty() {
            return Ok(());
        }
        let held = self.scan.all(smaller).await?;
        self.require_absent(&held, &self.scan.group(&held, None).await?, larger).await
    }

    async fn require_absent(
        &self,
        held: &SpillBuffer,
        groups: &Groups,
        files: &[Arc<DataFile>],
    ) -> Result<()> {
        let stored =
            SnapshotSide::new(self.scan.node(&self.scan.keys, &[]), self.index.clone(), &self.scan.budget);
        self.refuse(Breach::Stored, held, &groups.find(ProbeSource::Files(&stored, files)).await?).await
    }

    async fn refuse(&self, breach: Breach, held: &SpillBuffer, rows: &RowSet) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let problem = match (breach, self.adds_key) {
            (Breach::Null, true) => "holds NULL",
            (_, true) => "repeats",
            (Breach::Null, false) => "would hold NULL",
            (Breach::Stored, false) if self.operation != "RESTORE" => "is already stored",
            (_, false) => "would repeat",
        };
        let way_out = match (breach, self.adds_key) {
            _ if self.operation == "RESTORE" => "Choose another version, or DROP PRIMARY KEY first.",
            (Breach::Null, true) => "Give those rows a key with UPDATE, or DELETE them.",
            (_, true) => "SHOW DUPLICATES lists the repeated keys, and DEDUPLICATE keeps one row of each.",
            (Breach::Null, false) => "Give every row a key.",
            (Breach::Repeated, false) => "Give each row a key of its own.",
            (Breach::Stored, false) if self.operation == "WRITE" => {
                "Give the rows other keys, or skip them with INSERT NEW or ON CONFLICT DO NOTHING."
            }
            (Breach::Stored, false) => "Give the rows other keys.",
        };
        let names = self.scan.keys.schema().fields.iter().map(|field| field.name()).join(", ");
        let reason = format!("the primary key ({names}) {problem}");
        let table = self.scan.keys.table.to_string();
        let mut rejection = Rejection::new(table, Rule::PrimaryKey, reason, None).advising(way_out);
        let keys = first_values(held, rows, self.scan.columns()).await?.into_iter().dedup();
        rejection.examples = keys.map(|key| RejectedRow::new([key, Vec::new(), Vec::new()])).collect();
        rejection.rows = rows.len();
        Err(Error::Rejected(Box::new(rejection)))
    }
}

async fn rows_with_null(held: &SpillBuffer) -> Result<RowSet> {
    let mut rows = RowSet::new();
    let mut first = 0;
    let mut batches = held.read();
    while let Some(batch) = batches.try_next().await? {
        for nulls in batch.columns().iter().filter_map(|column| column.logical_nulls()) {
            rows.extend((!nulls.inner()).set_indices_u32().map(|row| first + row));
        }
        first += batch.num_rows() as u32;
    }
    Ok(rows)
}
