//! The coordinator's side of a write. Workers hold the rows, and it keeps only counts and Add actions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion_insert_new::extension::{JoinEngine, JoinRun, JoinSource, RowCounts, ScanCounts, StagedWrite};
use datafusion_insert_new::join::{newer_snapshot, refuse, refuse_empty};
use datafusion_insert_new::malformed::MalformedRows;
use datafusion_insert_new::physical::{count_written, quarantine_schema};
use datafusion_insert_new::resolved::{Pass, ResolvedInsert};
use datafusion_insert_new::{Error, InvalidRows, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::nodes::with_extension;
use insert_new_common::spill::Batches;
use insert_new_delta::actions::Add;
use insert_new_delta::log::{DataFile, PortableSnapshot, Snapshot};
use insert_new_delta::metadata::Identity;
use insert_new_delta::write::Staging;
use itertools::Itertools;

use super::check::Check;
use super::cluster::Cluster;
use super::forward::Forwarder;
use super::group::{WorkerGroup, require_row_count};
use super::link::Place;
use crate::nodes::WorkerScanExec;
use crate::protocol::{
    Files, HoldReport, IndexState, PortableInsert, Route, RowSource, ShardReport, ShardSpec, WorkerRequest,
};
use crate::shard::new_rows_schema;

/// Fewer new rows are written by one worker, so that a small load does not leave a file on each.
const FEW_ROWS: u64 = 100_000;
/// The size of a batch of rows that are merged from all workers.
const MERGED_BYTES: u64 = 1 << 20;
const MAX_MERGED_ROWS: u64 = 8192;

pub struct DistributedWrite {
    group: Arc<WorkerGroup>,
    cluster: Arc<Cluster>,
    /// The metrics of the `AntiJoinExec`. A metric's partition is its worker's number.
    metrics: ExecutionPlanMetricsSet,
    /// `Some` until the workers have been asked to find this run's marker in the table's folder.
    unannounced: Option<Arc<Staging>>,
    insert: Arc<ResolvedInsert>,
    base: Option<Arc<Snapshot>>,
    checked: Option<Arc<Snapshot>>,
    checks: u32,
    readers: usize,
    read: ScanCounts,
    index: IndexState,
    warnings: Vec<String>,
    /// By worker, as is `files`.
    shard_counts: Vec<RowCounts>,
    files: Vec<Files>,
    /// Whether each shard writes its own rows. Until then, the first worker writes all.
    shards_write: bool,
}

#[derive(Debug)]
pub struct DistributedEngine {
    pub cluster: Arc<Cluster>,
    /// The earlier statement whose shards the query reads, if its rows are being joined again.
    pub follows: Option<String>,
}

#[async_trait]
impl JoinEngine for DistributedEngine {
    fn workers(&self) -> Vec<String> {
        self.cluster.addresses()
    }

    async fn join(&self, run: JoinRun) -> Result<Box<dyn StagedWrite>> {
        let JoinRun { insert, snapshot, staging, .. } = &run;
        let portable = PortableInsert::of(insert, snapshot.as_deref())?;
        let group = WorkerGroup::connect(&self.cluster, &run.context).await?;
        let workers = group.size();
        let first_file = staging.add_remote_writers(Arc::clone(&group) as _);
        let spec = ShardSpec {
            insert: portable,
            run: staging.run.clone(),
            first_file,
            workers,
            is_nested: run.budget.is_nested,
            follows: self.follows.clone(),
        };
        let mut write = DistributedWrite {
            readers: group.open(&spec).await?,
            group,
            cluster: Arc::clone(&self.cluster),
            metrics: run.metrics.clone(),
            unannounced: Some(Arc::clone(staging)),
            insert: Arc::clone(insert),
            base: snapshot.clone(),
            checked: None,
            checks: 0,
            read: ScanCounts::default(),
            index: IndexState::default(),
            warnings: Vec::new(),
            shard_counts: Vec::new(),
            files: vec![Vec::new(); workers],
            shards_write: false,
        };
        if !insert.policy.dry_run && !staging.would_make_folder() {
            write.require_same_folder().await?;
        }
        write.hold(&run, self.follows.is_none()).await?;
        match snapshot {
            Some(snapshot) => write.advance(snapshot).await?,
            None => write.classify().await?,
        }
        Ok(Box::new(write))
    }
}

impl DistributedWrite {
    fn count(&self, name: &'static str, by_worker: impl IntoIterator<Item = u64>) {
        for (worker, count) in by_worker.into_iter().enumerate() {
            MetricBuilder::new(&self.metrics).counter(name, worker).add(count as usize);
        }
    }

    /// Fails if a worker sees a copy of the table: the log would match, but files written there would be
    /// lost.
    async fn require_same_folder(&mut self) -> Result<()> {
        if let Some(staging) = self.unannounced.take() {
            staging.write_marker().await?;
            self.group.ask_all::<()>(&WorkerRequest::FindMarker).await?;
        }
        Ok(())
    }

    /// `reads_files` is false if the rows come from an earlier statement's shards.
    async fn hold(&mut self, run: &JoinRun, reads_files: bool) -> Result<()> {
        let quarantines = self.insert.policy.invalid_rows == InvalidRows::Quarantine;
        let malformed = Arc::new(MalformedRows::new(&run.budget.held));
        let context = &run.context;
        let context =
            if quarantines { with_extension(context, Arc::clone(&malformed)) } else { Arc::clone(context) };
        let forwarder = Forwarder::new(&self.group, context);
        let query = forwarder.query(&run.query).await?;

        let held = self
            .group
            .shuffle::<HoldReport>(query, Route::Batch, &self.insert.conformer.schema, &WorkerRequest::Hold)
            .await?;
        self.count("rows_read", held.sent);
        self.count("batch_rows", held.received.iter().copied());
        let rows = held.received.iter().sum();
        refuse_empty(&self.insert, rows)?;
        let batch_rows = (MERGED_BYTES * rows / held.bytes.max(1)).clamp(1, MAX_MERGED_ROWS);
        self.group.batch_rows.store(batch_rows as usize, Relaxed);
        let (violations, indexes): (Vec<_>, Vec<_>) =
            held.answers.into_iter().map(|of| (of.violations, of.index)).unzip();
        refuse(&self.insert, violations.into_iter().flatten())?;
        self.index =
            indexes.into_iter().max_by_key(|index| (index.exists, index.needs_upkeep)).unwrap_or_default();

        if quarantines && reads_files {
            let schema = MalformedRows::schema();
            let workers = self.group.size();
            let ours = forwarder.send(&schema, malformed.finish()?.read()).await?;
            let theirs: Vec<u64> = self.group.ask_all(&WorkerRequest::CountMalformed).await?;
            if ours.is_some() || theirs.iter().any(|&rows| rows > 0) {
                let splits =
                    [vec![vec![RowSource::MalformedRows]; workers], forwarder.on_first(ours)].concat();

                let rows = Arc::new(WorkerScanExec::new(Arc::clone(&schema), splits, workers));
                self.group
                    .shuffle::<()>(rows, Route::MalformedRows, &schema, &WorkerRequest::HoldMalformed)
                    .await?;
            }
        }
        Ok(())
    }

    async fn check(&mut self, files: &[Arc<DataFile>]) -> Result<()> {
        self.checks += 1;
        let check = Check {
            group: &self.group,
            insert: &self.insert,
            number: self.checks,
            files,
            readers: self.readers,
        };
        let keys = check.pass(Pass::Keys).await?;
        if keys.found_any && self.insert.checks_conflicts() {
            check.pass(Pass::Values).await?;
        }
        self.read += keys.read;
        self.count("keys_read", keys.rows_by_worker);
        Ok(())
    }

    async fn classify(&mut self) -> Result<()> {
        let mut reports: Vec<ShardReport> =
            self.group.ask_all(&WorkerRequest::Classify { check: self.checks }).await?;
        refuse(&self.insert, reports.iter_mut().filter_map(|shard| shard.violation.take()))?;
        self.warnings.extend(reports.iter_mut().flat_map(|shard| shard.warnings.drain(..)));
        self.shard_counts = reports.iter().map(|shard| shard.counts).collect();
        if self.shards_write {
            self.files = reports.into_iter().map(|shard| shard.files).collect();
        } else if rows_in(&self.files[0]) != self.counts().inserted {
            // The new rows only ever get fewer, so the same number means the same rows.
            self.files[0].clear();
        }
        Ok(())
    }

    async fn write(
        &self,
        worker: usize,
        vanished: &[String],
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Files> {
        let files: Files = if self.shards_write {
            self.group.ask(worker, &WorkerRequest::Write { vanished: vanished.to_vec() }, None).await?
        } else {
            let rows = self.group.merged(new_rows_schema(&self.insert), RowSource::New)?;
            self.group.ask(worker, &WorkerRequest::WriteGathered, Some(rows)).await?
        };
        require_row_count(rows_in(&files), self.expected_rows(worker))?;
        let is_new =
            |(add, _): &&(Add, u64)| self.files[worker].iter().all(|(known, _)| known.path != add.path);
        count_written(metrics, worker, files.iter().filter(is_new).map(|(add, rows)| (add, *rows)));
        Ok(files)
    }

    /// How many rows the files of `worker` must hold.
    fn expected_rows(&self, worker: usize) -> u64 {
        match (self.shards_write, worker) {
            (true, _) => self.shard_counts[worker].inserted,
            (false, 0) => self.counts().inserted,
            (false, _) => 0,
        }
    }

    async fn follow_index(&self, added: &[Add]) -> Result<Vec<String>> {
        let (Some(base), Some(checked)) = (&self.base, &self.checked) else { return Ok(Vec::new()) };
        let mut warnings = Vec::new();
        if self.shards_write && !added.is_empty() {
            let cover = |(worker, files): (usize, &Files)| {
                let added = files.iter().map(|(add, _)| add.clone()).collect();
                let request = WorkerRequest::CoverFiles { added, version: checked.version + 1 };
                async move { self.group.ask::<Vec<String>>(worker, &request, None).await }
            };
            warnings = try_join_all(self.files.iter().enumerate().map(cover).collect_vec()).await?.concat();
        }
        let [base, checked] = [base, checked].map(|snapshot| Box::new(PortableSnapshot::of(snapshot)));
        let request = WorkerRequest::FollowIndex { base, checked, added: added.to_vec() };
        warnings.extend(self.group.ask::<Vec<String>>(0, &request, None).await?);
        Ok(warnings)
    }
}

fn rows_in(files: &Files) -> u64 {
    files.iter().map(|(_, rows)| rows).sum()
}

#[async_trait]
impl StagedWrite for DistributedWrite {
    fn checked(&self) -> Option<&Arc<Snapshot>> {
        self.checked.as_ref()
    }

    fn counts(&self) -> RowCounts {
        self.shard_counts.iter().copied().sum()
    }

    fn scanned(&self) -> ScanCounts {
        self.read
    }

    fn lacks_index(&self) -> bool {
        self.base.is_some() && !self.index.exists
    }

    fn files(&self) -> Vec<(Add, u64)> {
        self.files.concat()
    }

    async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<()> {
        let mut current = Arc::clone(latest);
        while let Err(error) = self.check(&current.files_since(self.checked.as_deref())).await {
            current = newer_snapshot(&self.insert.table, &current, error).await?;
        }
        self.checked = Some(current);
        self.classify().await
    }

    /// Ignores the given insert: the one that the workers were opened with writes the same files.
    async fn write_files(
        &mut self,
        _: &ResolvedInsert,
        vanished: &[String],
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<()> {
        self.shards_write |= self.counts().inserted >= FEW_ROWS;
        self.files.iter_mut().for_each(|files| files.retain(|(add, _)| !vanished.contains(&add.path)));
        let lacks_rows = |&worker: &usize| rows_in(&self.files[worker]) != self.expected_rows(worker);
        let writers = (0..self.group.size()).filter(lacks_rows).collect_vec();
        if writers.is_empty() {
            return Ok(());
        }
        self.require_same_folder().await?;
        self.group.has_written.store(true, Relaxed);
        let written =
            try_join_all(writers.iter().map(|&worker| self.write(worker, vanished, metrics)).collect_vec())
                .await?;
        writers.iter().zip(written).for_each(|(&worker, files)| self.files[worker] = files);
        Ok(())
    }

    fn source_rows(&mut self) -> Result<JoinSource> {
        let of = self.group.id.clone();
        let query = self
            .group
            .everywhere(Arc::clone(&self.insert.conformer.source), RowSource::Source { of: of.clone() });
        Ok(JoinSource {
            query,
            engine: Arc::new(DistributedEngine { cluster: Arc::clone(&self.cluster), follows: Some(of) }),
        })
    }

    fn rejected_rows(&self, hashed_nulls: Vec<String>) -> Result<JoinSource> {
        let query = self
            .group
            .everywhere(quarantine_schema(), RowSource::Rejected { of: self.group.id.clone(), hashed_nulls });
        Ok(JoinSource {
            query,
            engine: Arc::new(DistributedEngine { cluster: Arc::clone(&self.cluster), follows: None }),
        })
    }

    async fn mark_quarantined(&mut self) -> Result<()> {
        self.group.ask_all::<()>(&WorkerRequest::MarkQuarantined).await?;
        self.shard_counts.iter_mut().for_each(|counts| counts.needs_quarantine = false);
        Ok(())
    }

    /// Each shard takes the values that follow those of the shards before it.
    async fn number_from(&mut self, identities: &[Identity]) -> Result<()> {
        let mut next = identities.to_vec();
        for (worker, counts) in self.shard_counts.iter().enumerate() {
            self.group.ask::<()>(worker, &WorkerRequest::NumberFrom(next.clone()), None).await?;
            next.iter_mut().for_each(|identity| *identity = identity.after(counts.inserted));
        }
        self.files.iter_mut().for_each(Vec::clear);
        Ok(())
    }

    fn new_rows(&self) -> Batches {
        let group = Arc::clone(&self.group);
        let due = self.counts().inserted;
        let merged = group.merged(new_rows_schema(&self.insert), RowSource::New);
        let rows =
            stream::iter([merged.and_then(|plan| group.execute(plan, Place::Coordinator))]).try_flatten();
        // The stream owns the worker group, so that the shards outlive the statement.
        let counted = stream::try_unfold((rows, 0, group), move |(mut rows, count, group)| async move {
            match rows.try_next().await? {
                Some(batch) => {
                    let count = count + batch.num_rows() as u64;
                    Ok(Some((batch, (rows, count, group))))
                }
                None => require_row_count(count, due).map(|()| None),
            }
        });
        counted.boxed()
    }

    async fn update_index(
        &mut self,
        added: &[Add],
        updates: bool,
        cancellation: &Cancellation,
    ) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if updates && self.index.needs_upkeep {
            match cancellation.guard(self.follow_index(added)).await {
                Ok(theirs) => warnings.extend(theirs),
                Err(Error::Cancelled) => {}
                Err(error) => warnings.push(format!(
                    "the load is done, but the index was not updated, so the next load reads more: {error}"
                )),
            }
        }
        warnings.into_iter().unique().collect()
    }
}
