//! A batch that workers hold, as the coordinator knows it: counts and descriptions of files.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::brief::{Brief, PortableLoad};
use super::check::Check;
use super::crew::{Crew, require_all};
use super::hand_over::HandOver;
use super::protocol::{Files, Holding, IndexState, Judgement, Order};
use super::worker::new_rows_schema;
use super::{Place, Route, Rows};
use crate::delta::{Add, DataFile, PortableSnapshot, Snapshot, Staging};
use crate::exec::batch::{Batch, Tally};
use crate::exec::join::{Pass, Read, refuse, refuse_empty, successor};
use crate::exec::nodes::{LanesExec, OnWorkersExec};
use crate::exec::run::attach;
use crate::exec::spool::Batches;
use crate::exec::statement::Statement;
use crate::exec::{Load, Unread, quarantine_schema};
use crate::patience::Cancellation;
use crate::{InvalidRows, Result};

/// Fewer new rows are written by one worker, so that a small load does not leave a file on each.
const FEW_ROWS: u64 = 100_000;
/// The size of a batch of rows that are merged from all workers.
const MERGED_BYTES: u64 = 1 << 20;
const MOST_MERGED_ROWS: u64 = 8192;

pub(in crate::exec) struct Shards {
    crew: Arc<Crew>,
    node: OnWorkersExec,
    /// Until the workers are known to see its folder.
    unannounced: Option<Arc<Staging>>,
    load: Arc<Load>,
    base: Option<Arc<Snapshot>>,
    checked: Option<Arc<Snapshot>>,
    checks: u32,
    readers: usize,
    read: Read,
    index: IndexState,
    warnings: Vec<String>,
    /// These two by worker.
    tallies: Vec<Tally>,
    files: Vec<Files>,
    /// Whether each shard writes its own rows. Until then, the first worker writes all.
    writes_apart: bool,
}

impl Shards {
    /// Runs the query of `node`, and stages the rows that `snapshot` lacks.
    pub async fn stage(
        statement: &Statement,
        node: &OnWorkersExec,
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
    ) -> Result<Self> {
        let (load, spreading) = (&statement.load, &node.spreading);
        let portable = PortableLoad::of(load, snapshot.as_deref(), spreading.cluster.as_ref())?;
        let crew = Crew::connect(spreading, &statement.context).await?;

        let (workers, follows) = (crew.size(), node.follows.clone());
        let first_file = staging.delegate(Arc::clone(&crew) as _);
        let brief = Brief {
            load: portable,
            run: staging.run.clone(),
            first_file,
            workers,
            is_nested: statement.budget.is_nested,
            follows,
        };
        let mut shards = Self {
            readers: crew.open(&brief).await?,
            crew,
            node: node.clone(),
            unannounced: Some(Arc::clone(staging)),
            load: Arc::clone(load),
            base: snapshot.clone(),
            checked: None,
            checks: 0,
            read: Read::default(),
            index: IndexState::default(),
            warnings: Vec::new(),
            tallies: Vec::new(),
            files: vec![Vec::new(); workers],
            writes_apart: false,
        };
        if !load.policy.dry_run && !staging.would_make_folder() {
            shards.require_same_folder().await?;
        }
        shards.hold(statement).await?;
        match &snapshot {
            Some(snapshot) => shards.advance(snapshot).await?,
            None => shards.judge().await?,
        }
        if !load.policy.dry_run {
            shards.restage(load, &[]).await?;
        }
        Ok(shards)
    }

    /// A copy of the table has the same log, but files written there would be lost.
    async fn require_same_folder(&mut self) -> Result<()> {
        if let Some(staging) = self.unannounced.take() {
            staging.announce().await?;
            self.crew.ask_all::<()>(&Order::FindMarker).await?;
        }
        Ok(())
    }

    async fn hold(&mut self, statement: &Statement) -> Result<()> {
        let quarantines = self.load.policy.invalid_rows == InvalidRows::Quarantine;
        let unread = Arc::new(Unread::new(&statement.budget.held));
        let context = &statement.context;
        let context = if quarantines { attach(context, Arc::clone(&unread)) } else { Arc::clone(context) };
        let hand_over = HandOver::new(&self.crew, context);
        let query = hand_over.query(&self.node.query).await?;

        let held = self
            .crew
            .shuffle::<Holding>(query, Route::Batch, &self.load.conformer.schema, &Order::Hold)
            .await?;
        self.node.count("rows_read", held.sent);
        self.node.count("batch_rows", held.received.iter().copied());
        let rows = held.received.iter().sum();
        refuse_empty(&self.load, rows)?;
        let batch_rows = (MERGED_BYTES * rows / held.bytes.max(1)).clamp(1, MOST_MERGED_ROWS);
        self.crew.batch_rows.store(batch_rows as usize, Relaxed);
        let (offences, indexes): (Vec<_>, Vec<_>) =
            held.answers.into_iter().map(|of| (of.offences, of.index)).unzip();
        refuse(&self.load, offences.into_iter().flatten())?;
        self.index =
            indexes.into_iter().max_by_key(|index| (index.exists, index.needs_upkeep)).unwrap_or_default();

        if quarantines && self.node.follows.is_none() {
            let (schema, workers) = (Unread::schema(), self.crew.size());
            let ours = hand_over.send(&schema, unread.finish()?.read()).await?;
            let theirs: Vec<u64> = self.crew.ask_all(&Order::CountUnread).await?;
            if ours.is_some() || theirs.iter().any(|&rows| rows > 0) {
                let lanes = [vec![vec![Rows::Unread]; workers], hand_over.on_first(ours)].concat();

                let rows = Arc::new(LanesExec::new(Arc::clone(&schema), lanes, workers));
                self.crew.shuffle::<()>(rows, Route::Unread, &schema, &Order::HoldUnread).await?;
            }
        }
        Ok(())
    }

    async fn check(&mut self, files: &[Arc<DataFile>]) -> Result<()> {
        self.checks += 1;
        let check =
            Check { crew: &self.crew, load: &self.load, number: self.checks, files, readers: self.readers };
        let keys = check.pass(Pass::Keys).await?;
        if keys.found_any && self.load.judges_conflicts() {
            check.pass(Pass::Values).await?;
        }
        self.read += keys.read;
        self.node.count("keys_read", keys.rows_by_worker);
        Ok(())
    }

    async fn judge(&mut self) -> Result<()> {
        let mut judged: Vec<Judgement> = self.crew.ask_all(&Order::Judge { check: self.checks }).await?;
        refuse(&self.load, judged.iter_mut().filter_map(|shard| shard.offence.take()))?;
        self.warnings.extend(judged.iter_mut().flat_map(|shard| shard.warnings.drain(..)));
        self.tallies = judged.iter().map(|shard| shard.tally).collect();
        if self.writes_apart {
            self.files = judged.into_iter().map(|shard| shard.files).collect();
        } else if rows_in(&self.files[0]) != self.tally().inserted {
            // The new rows only ever get fewer, so the same number means the same rows.
            self.files[0].clear();
        }
        Ok(())
    }

    async fn write(&self, worker: usize, vanished: &[String]) -> Result<Files> {
        let files: Files = if self.writes_apart {
            self.crew.ask(worker, &Order::Write { vanished: vanished.to_vec() }, None).await?
        } else {
            let rows = self.crew.merged(new_rows_schema(&self.load), Rows::New)?;
            self.crew.ask(worker, &Order::WriteGathered, Some(rows)).await?
        };
        require_all(rows_in(&files), self.due_from(worker))?;
        let is_new =
            |(add, _): &&(Add, u64)| self.files[worker].iter().all(|(known, _)| known.path != add.path);
        for (add, rows) in files.iter().filter(is_new) {
            self.node
                .add(worker, [("files_written", 1), ("rows_written", *rows), ("bytes_written", add.size)]);
        }
        Ok(files)
    }

    /// How many rows the files of `worker` must hold.
    fn due_from(&self, worker: usize) -> u64 {
        match (self.writes_apart, worker) {
            (true, _) => self.tallies[worker].inserted,
            (false, 0) => self.tally().inserted,
            (false, _) => 0,
        }
    }

    async fn update_index(&self, added: &[&Add]) -> Result<Vec<String>> {
        let (Some(base), Some(checked)) = (&self.base, &self.checked) else { return Ok(Vec::new()) };
        let mut warnings = Vec::new();
        if self.writes_apart && !added.is_empty() {
            let cover = |(worker, files): (usize, &Files)| {
                let added = files.iter().map(|(add, _)| add.clone()).collect();
                let order = Order::CoverFiles { added, version: checked.version + 1 };
                async move { self.crew.ask::<Vec<String>>(worker, &order, None).await }
            };
            warnings = try_join_all(self.files.iter().enumerate().map(cover).collect_vec()).await?.concat();
        }
        let [base, checked] = [base, checked].map(|snapshot| Box::new(PortableSnapshot::of(snapshot)));
        let order =
            Order::FollowIndex { base, checked, added: added.iter().map(|&add| add.clone()).collect() };
        warnings.extend(self.crew.ask::<Vec<String>>(0, &order, None).await?);
        Ok(warnings)
    }
}

fn rows_in(files: &Files) -> u64 {
    files.iter().map(|(_, rows)| rows).sum()
}

#[async_trait]
impl Batch for Shards {
    fn checked(&self) -> Option<&Arc<Snapshot>> {
        self.checked.as_ref()
    }

    fn tally(&self) -> Tally {
        self.tallies.iter().copied().sum()
    }

    fn read(&self) -> Read {
        self.read
    }

    fn lacks_index(&self) -> bool {
        self.base.is_some() && !self.index.exists
    }

    fn files(&self) -> Vec<(&Add, u64)> {
        self.files.iter().flatten().map(|(add, rows)| (add, *rows)).collect()
    }

    async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<()> {
        let mut current = Arc::clone(latest);
        while let Err(error) = self.check(&current.files_since(self.checked.as_deref())).await {
            current = successor(&self.load, &current, error).await?;
        }
        self.checked = Some(current);
        self.judge().await
    }

    /// The workers keep the load that they were briefed with, which writes rows alike.
    async fn restage(&mut self, _: &Load, vanished: &[String]) -> Result<bool> {
        self.writes_apart |= self.tally().inserted >= FEW_ROWS;
        self.files.iter_mut().for_each(|files| files.retain(|(add, _)| !vanished.contains(&add.path)));
        let lacks_rows = |&worker: &usize| rows_in(&self.files[worker]) != self.due_from(worker);
        let writers = (0..self.crew.size()).filter(lacks_rows).collect_vec();
        if writers.is_empty() {
            return Ok(false);
        }
        self.require_same_folder().await?;
        self.crew.has_written.store(true, Relaxed);
        let written =
            try_join_all(writers.iter().map(|&worker| self.write(worker, vanished)).collect_vec()).await?;
        writers.iter().zip(written).for_each(|(&worker, files)| self.files[worker] = files);
        Ok(true)
    }

    async fn redo(
        &mut self,
        statement: &Statement,
        latest: &Arc<Snapshot>,
        staging: &Arc<Staging>,
    ) -> Result<Box<dyn Batch>> {
        let (of, source) = (self.crew.id.clone(), Arc::clone(&self.load.conformer.source));
        let query = self.crew.everywhere(source, Rows::Source { of: of.clone() });
        let node = self.node.again(query, of);
        Ok(Box::new(Self::stage(statement, &node, Some(Arc::clone(latest)), staging).await?))
    }

    fn quarantine_plan(&self, _: &Statement, quarantine: &Arc<Load>) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = self.crew.everywhere(quarantine_schema(), Rows::Rejected { of: self.crew.id.clone() });
        Ok(Arc::new(OnWorkersExec::new(quarantine, self.node.spreading.clone(), rows)))
    }

    async fn mark_quarantined(&mut self) -> Result<()> {
        self.crew.ask_all::<()>(&Order::MarkQuarantined).await?;
        self.tallies.iter_mut().for_each(|tally| tally.owes_quarantine = false);
        Ok(())
    }

    fn new_rows(&self) -> Batches {
        let (crew, due) = (Arc::clone(&self.crew), self.tally().inserted);
        let merged = crew.merged(new_rows_schema(&self.load), Rows::New);
        let rows =
            stream::iter([merged.and_then(|plan| crew.execute(plan, Place::Coordinator))]).try_flatten();
        // The stream holds the crew, so that the shards outlive the statement.
        let counted = stream::try_unfold((rows, 0, crew), move |(mut rows, count, crew)| async move {
            match rows.try_next().await? {
                Some(batch) => {
                    let count = count + batch.num_rows() as u64;
                    Ok(Some((batch, (rows, count, crew))))
                }
                None => require_all(count, due).map(|()| None),
            }
        });
        counted.boxed()
    }

    async fn follow_index(&self, added: &[&Add], updates: bool, cancellation: &Cancellation) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if updates && self.index.needs_upkeep {
            match cancellation.guard(self.update_index(added)).await {
                Ok(theirs) => warnings.extend(theirs),
                Err(crate::Error::Cancelled) => {}
                Err(error) => warnings.push(format!(
                    "the load is done, but the index was not updated, so the next load reads more: {error}"
                )),
            }
        }
        warnings.into_iter().unique().collect()
    }
}
