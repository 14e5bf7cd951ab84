//! A [`RowChange`] as an operation of the Delta transaction.
//!
//! A row's fate depends only on that row and on the source. So when a rival commits first, the edits of the files that it
//! removed are forgotten, and the files that it added are searched. The result is that of running the statement after the
//! rival. Only if the table's definition changed, or the statement itself queries the table, does it start over.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_insert_new::extension::{CommandOutput, Statement};
use datafusion_insert_new::join::newer_snapshot;
use datafusion_insert_new::{Error, NoticeKind, Result};
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_delta::actions::Add;
use insert_new_delta::log::{DataFile, Snapshot, StatementSnapshots};
use insert_new_delta::transaction::{Changes, CommitInfo, Operation, Transaction};
use insert_new_delta::write::Staging;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::edits::Edits;
use super::files::{NewFiles, Remainder, Stager};
use super::search::{Inserts, Search};
use super::source::SourceRows;
use super::{Count, RowChange, SourceKind};
use crate::output::counts;
use crate::table::{TableHandle, Version};

struct RewriteOperation {
    statement: Statement,
    change: RowChange,
    staging: Arc<Staging>,
    budget: MemoryBudget,
    /// The version that the work below is for.
    version: Version,
    search: Search,
    /// The files that have been searched.
    searched: Vec<Arc<DataFile>>,
    edits: Edits,
    /// With the source rows that were matched when they were chosen.
    inserts: Option<(RoaringTreemap, Vec<Inserts>)>,
    remainders: BTreeMap<i64, Remainder>,
    /// `None` whenever they must be written, or written again.
    new_files: Option<NewFiles>,
}

pub async fn run(statement: Statement, change: RowChange, table: TableHandle) -> Result<CommandOutput> {
    let version = table.latest().await?;
    let budget = MemoryBudget::new(&statement.state.task_ctx());
    change.check(&version)?;
    let source = read_source(&statement, &change, &version, &budget).await?;
    let search = Search::new(&statement, &change, &version, source, &budget).await?;
    let read = version.clone();
    let work = move |transaction: Transaction, cancellation: Cancellation| async move {
        let mut operation = RewriteOperation {
            staging: Arc::clone(&transaction.staging),
            searched: Vec::new(),
            edits: Edits::default(),
            inserts: None,
            remainders: BTreeMap::new(),
            new_files: None,
            statement,
            change,
            budget,
            version,
            search,
        };
        let committed = transaction.commit(&mut operation).await?.version;
        operation.finish(committed, &cancellation).await
    };
    read.transact(work).await
}

async fn read_source(
    statement: &Statement,
    change: &RowChange,
    version: &Version,
    budget: &MemoryBudget,
) -> Result<Option<Arc<SourceRows>>> {
    let Some(source) = &change.source else { return Ok(None) };
    let mut rows = SourceRows::plan(statement, source, version).await?;
    rows.read(statement, budget).await?;
    Ok(Some(Arc::new(rows)))
}

#[async_trait]
impl Operation for RewriteOperation {
    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        Some(Arc::clone(&self.version.snapshot))
    }

    async fn prepare(&mut self) -> Result<Option<Changes>> {
        if self.new_files.is_none() {
            self.catch_up().await?;
        }
        self.changes()
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool> {
        let has_vanished = |add: &Add| vanished.contains(&add.path);
        self.remainders.retain(|_, remainder| !remainder.staged().into_iter().any(has_vanished));
        self.new_files
            .take_if(|files| files.data.iter().map(|(add, _)| add).chain(&files.changes).any(has_vanished));
        self.advance(latest).await?;
        // Catching up may itself have moved on to a later version.
        Ok(self.catch_up().await? || !Arc::ptr_eq(&self.version.snapshot, latest))
    }

    fn is_idempotent(&self) -> bool {
        false
    }
}

impl RewriteOperation {
    /// Forgets whatever `latest` has made untrue.
    async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<()> {
        let before = std::mem::replace(&mut self.version.snapshot, Arc::clone(latest));
        let source_reads_target = self.search.source.as_ref().is_some_and(|source| source.reads_target);
        let is_redefined = !latest.metadata.has_definition_of(&before.metadata);
        let live: HashSet<_> = latest.files.iter().map(|file| file.identity()).collect();
        let is_needed = |file: &&Arc<DataFile>| self.edits.depends_on.contains(&file.number);
        if is_redefined
            || self.searched.iter().filter(is_needed).any(|file| !live.contains(&file.identity()))
            || (!latest.has_files_of(&before)
                && (source_reads_target || self.search.queries.reads_target()?))
        {
            return self.start_over(source_reads_target).await.map_err(|error| match error {
                Error::InvalidStatement { .. } if is_redefined => {
                    self.version.table().changed(latest.metadata.changes_since(&before.metadata), Some(error))
                }
                other => other,
            });
        }
        if latest.metadata.identities != before.metadata.identities {
            self.new_files = None;
        }
        for gone in self.searched.extract_if(.., |file| !live.contains(&file.identity())) {
            self.remainders.remove(&gone.number);
            if self.edits.forget(gone.number) {
                self.new_files = None;
            }
        }
        Ok(())
    }

    async fn start_over(&mut self, reads_source_again: bool) -> Result<()> {
        let table = Arc::clone(&self.version.table().table);
        if self.statement.names_pipe() && (reads_source_again || self.search.source.is_none()) {
            return Err(table.changed("another writer changed it, and a pipe cannot be read twice", None));
        }
        StatementSnapshots::restart(&mut self.statement.state, &table, &self.version.snapshot);
        self.version.handle = TableHandle::new(&self.statement.state, table);
        self.change.check(&self.version)?;
        (self.searched, self.edits, self.inserts, self.remainders, self.new_files) = Default::default();
        let source = match reads_source_again {
            true => read_source(&self.statement, &self.change, &self.version, &self.budget).await?,
            false => self.search.source.clone(),
        };
        self.search = Search::new(&self.statement, &self.change, &self.version, source, &self.budget).await?;
        Ok(())
    }

    /// Does whatever work is missing. True if files had to be written.
    async fn catch_up(&mut self) -> Result<bool> {
        loop {
            match self.search_and_stage().await {
                Ok(has_written) => return Ok(has_written),
                // OPTIMIZE and VACUUM may take a file while we read it.
                Err(error) => {
                    let latest = newer_snapshot(self.version.table(), &self.version.snapshot, error).await?;
                    latest.metadata.require_writable(self.version.table())?;
                    self.advance(&latest).await?;
                }
            }
        }
    }

    async fn search_and_stage(&mut self) -> Result<bool> {
        let is_replace =
            matches!(self.change.source.as_ref().map(|source| &source.kind), Some(SourceKind::Replaces(..)));
        if is_replace && self.search.source.as_ref().is_some_and(|source| source.buffer.rows == 0) {
            self.new_files = Some(NewFiles::default());
            return Ok(false);
        }
        let known: HashSet<_> = self.searched.iter().map(|file| file.identity()).collect();

        let unknown = self.version.snapshot.files.iter().filter(|file| !known.contains(&file.identity()));
        // A RESTORE can bring back a forgotten file. A new number keeps its earlier buffered rows from counting again.
        let unknown = match self.edits.new_versions.rows {
            0 => unknown.cloned().collect_vec(),
            _ => unknown.map(|file| DataFile::new(file.add.clone())).collect_vec(),
        };
        let found = match &self.change.deduplication {
            Some(deduplication) if self.searched.is_empty() => {
                deduplication.search(&self.statement, &self.version, &self.budget).await?
            }
            Some(_) => Edits::default(),
            None => self.search.search(&unknown).await?,
        };
        if found.removed().count() > 0 {
            self.new_files = None;
        }
        self.edits.add(found);
        self.searched.extend(unknown);

        let matched = self.edits.matched_source_rows();
        if self.inserts.as_ref().is_none_or(|(then, _)| *then != matched) {
            let inserts = self.search.inserts(&matched).await?;
            self.inserts = Some((matched, inserts));
            self.new_files = None;
        }

        let removed = self.edits.removed();
        let edited =
            self.searched.iter().filter(|file| removed.0.contains_key(&file.number)).cloned().collect_vec();
        let unstaged =
            edited.iter().filter(|file| !self.remainders.contains_key(&file.number)).cloned().collect_vec();
        let stager = Stager {
            snapshot: &self.version.snapshot,
            staging: &self.staging,
            budget: &self.budget,
            keys: &self.search.keys.columns,
            cores: self.statement.state.config().target_partitions().clamp(1, self.budget.readers()),
        };
        if !unstaged.is_empty() {
            self.remainders.extend(stager.remainders(&unstaged, &removed).await?);
        }
        if self.new_files.is_some() {
            return Ok(!unstaged.is_empty());
        }
        let has_remainders =
            self.remainders.values().any(|remainder| !matches!(remainder, Remainder::Nothing));
        let inserts = self.inserts.as_ref().map_or(&[][..], |(_, inserts)| inserts);
        self.new_files = Some(stager.new_files(&edited, &self.edits, inserts, has_remainders).await?);
        Ok(true)
    }

    fn count(&self, count: Count) -> (&'static str, u64) {
        match count {
            Count::Inserted => (
                "inserted",
                self.inserts.iter().flat_map(|(_, inserts)| inserts).map(|(_, rows)| rows.rows as u64).sum(),
            ),
            Count::Updated => ("updated", self.edits.updated.count()),
            Count::Deleted => ("deleted", self.edits.deleted.count()),
        }
    }

    fn changes(&self) -> Result<Option<Changes>> {
        let Some(new_files) =
            self.new_files.as_ref().filter(|files| !(files.data.is_empty() && self.remainders.is_empty()))
        else {
            return Ok(None);
        };
        let mut metadata = Arc::clone(&self.version.snapshot.metadata);
        for (identity, rows) in &new_files.identities {
            metadata = metadata.with_high_water_marks(self.version.table(), &[*identity], *rows)?;
        }
        let mut parameters: BTreeMap<_, _> = self.change.parameters.iter().cloned().collect();
        if let Some(deduplication) = &self.change.deduplication {
            parameters.insert("keys", serde_json::json!(deduplication.key_names(&self.version)?).to_string());
        }
        let mut changes = Changes::new(
            metadata,
            CommitInfo { operation: self.change.operation, parameters, metrics: BTreeMap::new() },
        );
        for (file, remainder) in
            self.searched.iter().filter_map(|file| Some((file, self.remainders.get(&file.number)?)))
        {
            changes.removes.push(file.add.to_remove());
            match remainder {
                Remainder::Nothing => {}
                Remainder::Copied(copies) => changes.adds.extend(copies.iter().cloned()),
                Remainder::Masked(file, vectors) => {
                    changes.returning.push((**file).clone());
                    changes.vector_files.push((**vectors).clone());
                }
            }
        }
        changes.vector_files = std::mem::take(&mut changes.vector_files)
            .into_iter()
            .unique_by(|file| file.path.clone())
            .collect();
        let copied = changes.adds.iter().map(|(_, rows)| rows).sum();
        let keeps_keys =
            self.count(Count::Inserted).1 == 0 && self.change.keeps_primary_key(&changes.metadata);
        let copies =
            changes.adds.iter().chain(&changes.returning).chain(new_files.data.iter().filter(|_| keeps_keys));
        changes.copies = copies.map(|(add, _)| add.path.clone()).collect();
        changes.adds.extend(new_files.data.iter().cloned());
        changes.change_files.clone_from(&new_files.changes);
        changes.info.metrics = self.metrics(&changes, copied);
        Ok(Some(changes))
    }

    /// Under Spark's names, which differ between a MERGE and the others.
    fn metrics(&self, changes: &Changes, copied: u64) -> BTreeMap<&'static str, u64> {
        let [inserted, updated, deleted] =
            [Count::Inserted, Count::Updated, Count::Deleted].map(|count| self.count(count).1);
        let masked = changes.returning.len() as u64;
        let metrics = [
            ("numTargetRowsInserted", "numOutputRows", inserted),
            ("numTargetRowsUpdated", "numUpdatedRows", updated),
            ("numTargetRowsDeleted", "numDeletedRows", deleted),
            ("numTargetRowsCopied", "numCopiedRows", copied),
            ("numTargetFilesAdded", "numAddedFiles", changes.adds.len() as u64),
            ("numTargetFilesRemoved", "numRemovedFiles", changes.removes.len() as u64 - masked),
            ("numTargetDeletionVectorsAdded", "numDeletionVectorsAdded", masked),
            ("numTargetChangeFilesAdded", "numAddedChangeFiles", changes.change_files.len() as u64),
        ];
        let is_merge = self.change.merge_condition().is_some();
        let source = self.search.source.as_ref().map(|source| ("numSourceRows", source.buffer.rows as u64));
        metrics
            .into_iter()
            .map(|(merge, other, count)| (if is_merge { merge } else { other }, count))
            .chain(source)
            .collect()
    }

    async fn finish(self, committed: Option<u64>, cancellation: &Cancellation) -> Result<CommandOutput> {
        let notices = Notices::of(self.statement.state.config());
        if let Some(guessed) = self.search.source.as_ref().and_then(|source| source.guessed.as_ref()) {
            notices.warn(NoticeKind::GuessedTypes, guessed);
        }
        if let Some(lookup) = &self.search.lookup {
            lookup
                .update_index(cancellation)
                .await
                .into_iter()
                .for_each(|warning| notices.warn(NoticeKind::Index, warning));
        }
        counts(
            &self.change.counts.iter().map(|&count| self.count(count)).collect_vec(),
            self.version.outcome(committed),
        )
    }
}
