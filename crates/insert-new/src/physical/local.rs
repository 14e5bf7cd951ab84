//! The anti-join on this machine: for a whole batch, or for a worker's shard of one.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use futures::FutureExt;
use futures::future::OptionFuture;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::{MemoryBudget, MemoryShare};
use insert_new_common::nodes::with_extension;
use insert_new_common::rows::RowSet;
use insert_new_common::spill::{Batches, SpillBuffer};
use insert_new_delta::actions::Add;
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::Identity;
use insert_new_delta::write::{StagedFile, Staging};
use itertools::Itertools;

use super::quarantine::{quarantine_schema, quarantined_rows};
use super::stream_source::stream_source;
use crate::Result;
use crate::extension::{JoinEngine, JoinRun, JoinSource, RowCounts, ScanCounts, StagedWrite};
use crate::index::Index;
use crate::join::{AntiJoin, refuse, refuse_empty, validate};
use crate::malformed::MalformedRows;
use crate::policy::InvalidRows;
use crate::resolved::ResolvedInsert;

#[derive(Default)]
pub struct LocalEngine {
    /// What the readers set aside, if the query has run before and its rows come from a buffer.
    malformed: Option<SpillBuffer>,
}

#[async_trait]
impl JoinEngine for LocalEngine {
    fn workers(&self) -> Vec<String> {
        Vec::new()
    }

    async fn join(&self, run: JoinRun) -> Result<Box<dyn StagedWrite>> {
        let snapshot = run.snapshot.clone();
        let context = Arc::clone(&run.context);
        let budget = run.budget.clone();
        let mut write = self.buffer(run).await?;
        write.first_check(snapshot, &context, &budget).await?;
        Ok(Box::new(write))
    }
}

impl LocalEngine {
    /// Runs the query and validates its rows, but checks no file yet. If `run` has a snapshot, its index is
    /// opened meanwhile.
    pub(super) async fn buffer(&self, run: JoinRun) -> Result<LocalWrite> {
        let JoinRun { insert, snapshot, conformed, scans, staging, mut context, budget, metrics, .. } = run;
        let malformed = Arc::new(MalformedRows::new(&budget.held));
        if insert.policy.invalid_rows == InvalidRows::Quarantine {
            context = with_extension(&context, Arc::clone(&malformed));
        }
        let opening = snapshot.as_ref().map(|base| open_index(&insert, base, &context, &budget));
        let buffering = SpillBuffer::of_plan(&conformed, &context, &budget.held, Ok);
        let (held, index) = tokio::try_join!(buffering, OptionFuture::from(opening).map(Ok))?;

        let metric = || MetricBuilder::new(&metrics);
        metric().counter("batch_rows", 0).add(held.rows);
        metric().spilled_bytes(0).add(held.spilled_bytes() as usize);
        let time = metric().elapsed_compute(0);
        let _timer = time.timer();

        refuse_empty(&insert, held.rows as u64)?;
        let (valid, violations) = validate(&insert, &held).await?;
        refuse(&insert, violations)?;
        let join = AntiJoin::new(&insert, (held, valid), scans, index.as_ref(), &budget)?;
        let malformed = self.malformed.clone().map_or_else(|| malformed.finish(), Ok)?;
        Ok(LocalWrite { metrics: metrics.clone(), ..LocalWrite::new(join, malformed, &staging, &budget) })
    }
}

/// The index on the insert's keys, which need not exist.
pub(super) async fn open_index(
    insert: &ResolvedInsert,
    base: &Arc<Snapshot>,
    context: &TaskContext,
    budget: &MemoryBudget,
) -> Arc<Index> {
    let index = Index::new(&insert.table, base, (&insert.metadata, &insert.keys), context, budget);
    index.open().await;
    index
}

impl fmt::Debug for LocalEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LocalEngine")
    }
}

/// Adds newly staged files to the sink's metrics. On workers, `partition` is the worker's number.
pub fn count_written<'a>(
    metrics: &ExecutionPlanMetricsSet,
    partition: usize,
    files: impl Iterator<Item = (&'a Add, u64)>,
) {
    let [count, rows, bytes] = ["files_written", "rows_written", "bytes_written"]
        .map(|name| MetricBuilder::new(metrics).counter(name, partition));
    for (add, held) in files {
        count.add(1);
        rows.add(held as usize);
        bytes.add(add.size as usize);
    }
}

pub struct LocalWrite {
    pub join: AntiJoin,
    /// Malformed rows of source files, which never reached the query.
    pub malformed: SpillBuffer,
    files: Vec<StagedFile>,
    /// Where the identity values of the new rows begin.
    pub identities: Vec<Identity>,
    /// The rows that the quarantine table is known to hold. Once set, it holds `malformed` too.
    quarantined: Option<RowSet>,
    staging: Arc<Staging>,
    memory: MemoryShare,
    /// Those of the join's node.
    metrics: ExecutionPlanMetricsSet,
}

impl LocalWrite {
    pub fn new(
        join: AntiJoin,
        malformed: SpillBuffer,
        staging: &Arc<Staging>,
        budget: &MemoryBudget,
    ) -> Self {
        Self {
            join,
            malformed,
            files: Vec::new(),
            identities: Vec::new(),
            quarantined: None,
            staging: Arc::clone(staging),
            memory: budget.files.clone(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// Checks every file of `snapshot`, which is `None` if there is no table yet.
    pub(super) async fn first_check(
        &mut self,
        snapshot: Option<Arc<Snapshot>>,
        context: &TaskContext,
        budget: &MemoryBudget,
    ) -> Result<()> {
        let metric = || MetricBuilder::new(&self.metrics);
        let time = metric().elapsed_compute(0);
        let _timer = time.timer();
        let join = &mut self.join;
        if let (Some(base), None) = (&snapshot, join.index()) {
            let index = open_index(&join.insert, base, context, budget).await;
            join.set_index(Some(&index));
        }
        join.advance(snapshot).await?;

        let files = join.checked.as_ref().map_or(0, |snapshot| snapshot.files.len());
        metric().counter("files_read", 0).add(join.scanned().files);
        metric().counter("files_skipped", 0).add(files.saturating_sub(join.scanned().files));
        if let (Some(index), Some(checked)) = (join.index().filter(|index| index.exists()), &join.checked) {
            index.metrics(checked).into_iter().for_each(|(name, count)| metric().counter(name, 0).add(count));
        }
        Ok(())
    }

    /// Moves the unchecked rows to another transaction, whose files go to `staging`.
    pub(super) fn restart(&mut self, staging: &Arc<Staging>) {
        self.join.restart();
        self.files.clear();
        self.staging = Arc::clone(staging);
    }

    /// Forgets the staged files that hold a row which is no longer new.
    pub fn drop_stale_files(&mut self) {
        self.files.retain(|file| file.rows.is_subset(&self.join.classification.inserted));
    }

    pub fn quarantine_batches(&self, hashed_nulls: Vec<String>) -> Result<Batches> {
        quarantined_rows(&self.join, &self.malformed, &self.staging.run, hashed_nulls, &self.memory.part(4))
    }
}

#[async_trait]
impl StagedWrite for LocalWrite {
    fn checked(&self) -> Option<&Arc<Snapshot>> {
        self.join.checked.as_ref()
    }

    fn counts(&self) -> RowCounts {
        let classification = &self.join.classification;
        RowCounts {
            rows: self.join.held.rows as u64,
            inserted: classification.inserted.len(),
            quarantined: classification.quarantined.len(),
            duplicates: classification.duplicates,
            malformed: self.malformed.rows as u64,
            needs_quarantine: match &self.quarantined {
                Some(stored) => !classification.quarantined.is_subset(stored),
                None => !classification.quarantined.is_empty() || self.malformed.rows > 0,
            },
        }
    }

    fn scanned(&self) -> ScanCounts {
        self.join.scanned()
    }

    fn lacks_index(&self) -> bool {
        self.join.index().is_some_and(|index| !index.exists())
    }

    fn files(&self) -> Vec<(Add, u64)> {
        self.files.iter().map(|file| (file.add.clone(), file.rows.len())).collect()
    }

    async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<()> {
        self.join.advance(Some(Arc::clone(latest))).await?;
        self.drop_stale_files();
        Ok(())
    }

    async fn write_files(
        &mut self,
        insert: &ResolvedInsert,
        vanished: &[String],
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<()> {
        self.files.retain(|file| !vanished.contains(&file.add.path));
        let unstaged =
            self.files.iter().fold(self.join.classification.inserted.clone(), |rows, file| rows - &file.rows);
        if !unstaged.is_empty() {
            let rows = insert.conformer.with_identities(self.join.table_rows(unstaged), &self.identities);
            let written = insert.writer(&self.staging, &self.memory)?.write(rows).await?;
            count_written(metrics, 0, written.iter().map(|file| (&file.add, file.rows.len())));
            self.files.extend(written);
        }
        Ok(())
    }

    fn source_rows(&mut self) -> Result<JoinSource> {
        self.join.release_keys();
        let query = stream_source(&self.join.insert.conformer.source, self.join.source_rows())?;
        Ok(JoinSource { query, engine: Arc::new(LocalEngine { malformed: Some(self.malformed.clone()) }) })
    }

    fn rejected_rows(&self, hashed_nulls: Vec<String>) -> Result<JoinSource> {
        let query = stream_source(&quarantine_schema(), self.quarantine_batches(hashed_nulls)?)?;
        Ok(JoinSource { query, engine: Arc::new(LocalEngine::default()) })
    }

    async fn mark_quarantined(&mut self) -> Result<()> {
        self.quarantined = Some(self.join.classification.quarantined.clone());
        Ok(())
    }

    async fn number_from(&mut self, identities: &[Identity]) -> Result<()> {
        self.identities = identities.to_vec();
        self.files.clear();
        Ok(())
    }

    fn new_rows(&self) -> Batches {
        let rows = self.join.table_rows(self.join.classification.inserted.clone());
        self.join.insert.conformer.with_identities(rows, &self.identities)
    }

    async fn update_index(
        &mut self,
        added: &[Add],
        updates: bool,
        cancellation: &Cancellation,
    ) -> Vec<String> {
        self.join.release_keys();
        let (Some(index), Some(checked)) = (self.join.index(), &self.join.checked) else { return Vec::new() };
        if updates {
            index.update_after_commit(checked, &added.iter().collect_vec(), cancellation).await;
        }
        index.take_warnings()
    }
}
