//! One worker's share of a batch, and its handling of the coordinator's requests.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_insert_new::extension::StagedWrite;
use datafusion_insert_new::index::{Index, IndexKeys};
use datafusion_insert_new::join::{AntiJoin, Matches, Violation, validate};
use datafusion_insert_new::malformed::MalformedRows;
use datafusion_insert_new::physical::{LocalWrite, snapshot_scan};
use datafusion_insert_new::resolved::{Pass, ResolvedInsert};
use datafusion_insert_new::{Error, InvalidRows, Result};
use futures::TryStreamExt;
use futures::future::OptionFuture;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::rows::{RowSet, numbered, select};
use insert_new_common::spill::{Batches, SpillBuffer, SpillBufferWriter};
use insert_new_delta::actions::Add;
use insert_new_delta::log::{DataFile, PortableSnapshot, TableCache};
use insert_new_delta::write::Staging;
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::receive::{ReceiveCounter, hold_in_order};
use crate::protocol::{
    Blob, ChosenRows, Files, HoldReport, IndexState, ReceivedCounts, ShardReport, ShardSpec, WorkerRequest,
    invalid_message, worker_failed,
};

pub struct Shard {
    pub insert: Arc<ResolvedInsert>,
    pub budget: MemoryBudget,
    pub keys: IndexKeys,
    pub workers: usize,
    pub ended: Cancellation,
    /// Collects the malformed rows that this worker's readers find, whichever shard they belong to.
    pub malformed: Option<Arc<MalformedRows>>,
    pub set_aside: Mutex<SpillBuffer>,
    pub received: Mutex<HashMap<usize, SpillBufferWriter>>,
    /// The rows fed into each shuffle.
    pub sent: Mutex<HashMap<u32, u64>>,
    pub state: tokio::sync::Mutex<State>,
    context: Arc<TaskContext>,
    staging: Arc<Staging>,
    index: Option<Arc<Index>>,
    /// The files reported to the coordinator, which may have committed them. `None` once the shard is
    /// abandoned and its other files are being removed.
    reported: Mutex<Option<Vec<Add>>>,
}

#[derive(Default)]
pub struct State {
    local_write: Option<LocalWrite>,
    /// The malformed rows of the shard that this one replaces.
    inherited: SpillBuffer,
    /// The latest check, and what it has found so far.
    check: u32,
    found: Matches,
    /// Where to look for the stored row of a conflict.
    candidates: Vec<Arc<DataFile>>,
}

impl State {
    pub fn local_write(&mut self) -> Result<&mut LocalWrite> {
        self.local_write.as_mut().ok_or_else(|| Error::internal("the shard holds no rows yet"))
    }

    /// Fails for a task of a check that the coordinator has given up.
    fn enter(&mut self, check: u32) -> Result<()> {
        if check > self.check {
            (self.check, self.found) = (check, Matches::default());
        }
        if check == self.check { Ok(()) } else { Err(Error::Cancelled) }
    }
}

impl Shard {
    pub async fn open(
        spec: ShardSpec,
        tables: &TableCache,
        earlier: Option<Arc<Self>>,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        let insert = spec.insert.restore(tables, context)?;
        let staging = Staging::for_worker(&insert.table, spec.run, spec.first_file, spec.workers as u64);
        if let Some(base) = &insert.base {
            require_same_table(&insert, insert.table.has_version(base).await?)?;
        }
        let mut state = State::default();
        if let Some(earlier) = earlier {
            let mut earlier = earlier.state.lock().await;
            earlier.local_write()?.join.release_keys();
            state.inherited = earlier.local_write()?.malformed.clone();
        }
        let budget = if spec.is_nested { MemoryBudget::nested(context) } else { MemoryBudget::new(context) };
        let index_at =
            |base| Index::new(&insert.table, base, (&insert.metadata, &insert.keys), context, &budget);
        let quarantines = insert.policy.invalid_rows == InvalidRows::Quarantine;
        Ok(Self {
            keys: IndexKeys::new(&insert.metadata, &insert.keys),
            workers: spec.workers,
            ended: Cancellation::default(),
            malformed: quarantines.then(|| Arc::new(MalformedRows::new(&budget.held))),
            set_aside: Mutex::default(),
            received: Mutex::default(),
            sent: Mutex::default(),
            state: state.into(),
            context: Arc::clone(context),
            index: insert.base.as_ref().map(index_at),
            reported: Some(Vec::new()).into(),
            insert,
            budget,
            staging,
        })
    }

    pub fn cores(&self) -> usize {
        self.context.session_config().target_partitions().clamp(1, self.budget.readers())
    }

    pub async fn handle(&self, request: WorkerRequest, input: Batches) -> Result<Value> {
        Ok(match request {
            WorkerRequest::Open(_) | WorkerRequest::Profile(_) => {
                return Err(invalid_message("the request is not for a shard"));
            }
            WorkerRequest::FindMarker => {
                json!(require_same_table(&self.insert, self.staging.has_marker().await?)?)
            }
            WorkerRequest::Receive(number) => json!(self.receive(number, input).await?),
            WorkerRequest::Hold => json!(self.hold(input).await?),
            WorkerRequest::CountSent(shuffle) => json!(self.sent.lock().remove(&shuffle).unwrap_or(0)),
            WorkerRequest::CountMalformed => json!(self.count_malformed()?),
            WorkerRequest::HoldMalformed => json!((self.hold_malformed(input).await?, ())),
            WorkerRequest::Choose { check, pass, files } => json!(self.choose(check, pass, files).await?),
            WorkerRequest::Probe { check, pass } => json!(self.probe(check, pass, input).await?),
            WorkerRequest::Classify { check } => json!(self.classify(check).await?),
            WorkerRequest::NumberFrom(identities) => {
                json!(self.state.lock().await.local_write()?.number_from(&identities).await?)
            }
            WorkerRequest::Write { vanished } => json!(self.write(&vanished).await?),
            WorkerRequest::WriteGathered => json!(self.write_gathered(input).await?),
            WorkerRequest::MarkQuarantined => {
                json!(self.state.lock().await.local_write()?.mark_quarantined().await?)
            }
            WorkerRequest::CoverFiles { added, version } => json!(self.cover_files(added, version).await?),
            WorkerRequest::FollowIndex { base, checked, added } => {
                json!(self.follow_index(*base, *checked, added).await?)
            }
            WorkerRequest::Close { keep } => {
                json!(self.staging.close(&keep.iter().collect_vec(), &Cancellation::default()).await)
            }
        })
    }

    /// Removes the staged files, except those reported: only the coordinator knows if it committed them.
    pub async fn abandon(&self) {
        let reported = self.reported.lock().take().unwrap_or_default();
        if let Some(warning) =
            self.staging.close(&reported.iter().collect_vec(), &Cancellation::default()).await
        {
            log::warn!("{warning}");
        }
    }

    async fn receive(&self, number: usize, mut input: Batches) -> Result<()> {
        while let Some(batch) = input.try_next().await? {
            let mut received = self.received.lock();
            received
                .entry(number)
                .or_insert_with(|| SpillBufferWriter::new(&self.budget.files))
                .push(batch)?;
        }
        Ok(())
    }

    async fn hold(&self, input: Batches) -> Result<(ReceivedCounts, HoldReport)> {
        let (counter, input) = ReceiveCounter::watch(input);
        let opening = OptionFuture::from(self.index.as_deref().map(Index::open));
        let (held, _) = tokio::join!(hold_in_order(input, &self.budget.held), opening);
        let held = held?;
        let (valid, mut violations) = validate(&self.insert, &held).await?;
        for violation in &mut violations {
            self.place_examples(&held, violation).await?;
        }
        if violations.is_empty() {
            let scans = self
                .insert
                .passes()
                .map(|pass| snapshot_scan(&self.insert, pass, self.context.session_config()))
                .collect();
            let mut join =
                AntiJoin::new(&self.insert, (held, valid), scans, self.index.as_ref(), &self.budget)?;
            join.group().await?;
            let mut state = self.state.lock().await;
            state.local_write = Some(LocalWrite::new(
                join,
                std::mem::take(&mut state.inherited),
                &self.staging,
                &self.budget,
            ));
        }
        let index = self
            .index
            .as_ref()
            .map(|index| IndexState { exists: index.exists(), needs_upkeep: !index.is_absent() });
        Ok((counter.total(), HoldReport { violations, index: index.unwrap_or_default() }))
    }

    /// Turns the examples' positions in this shard into their places in the whole batch.
    async fn place_examples(&self, held: &SpillBuffer, violation: &mut Violation) -> Result<()> {
        let positions = violation.examples.iter().map(|example| example.place as u32).collect();
        let places: Vec<_> =
            select(held, positions, vec![self.insert.conformer.schema.fields.len()]).try_collect().await?;
        let places = places.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values());
        violation.examples.iter_mut().zip(places).for_each(|(example, &place)| example.place = place);
        Ok(())
    }

    fn count_malformed(&self) -> Result<usize> {
        let mut set_aside = self.set_aside.lock();
        *set_aside =
            self.malformed.as_ref().map(|malformed| malformed.finish()).transpose()?.unwrap_or_default();
        Ok(set_aside.rows)
    }

    async fn hold_malformed(&self, input: Batches) -> Result<ReceivedCounts> {
        let (counter, input) = ReceiveCounter::watch(input);
        let mut rows = hold_in_order(input, &self.budget.files).await?.read();
        let malformed = MalformedRows::new(&self.budget.held);
        while let Some(batch) = rows.try_next().await? {
            malformed.merge(&batch)?;
        }
        self.state.lock().await.local_write()?.malformed = malformed.finish()?;
        Ok(counter.total())
    }

    async fn choose(&self, check: u32, pass: Pass, files: Vec<Add>) -> Result<Vec<ChosenRows>> {
        let files = files.into_iter().map(DataFile::new).collect_vec();
        let places: HashMap<_, _> = files.iter().map(|file| Arc::as_ptr(file).addr()).zip(0..).collect();
        let mut state = self.state.lock().await;
        state.enter(check)?;
        let mut chosen = BTreeMap::<usize, (RowSet, u64)>::new();
        for wanted in state.local_write()?.join.wanted(pass, &files).await? {
            let place = places
                .get(&Arc::as_ptr(&wanted.file).addr())
                .ok_or_else(|| invalid_message("an unknown file"))?;
            for range in wanted.rows {
                let too_long =
                    |_| self.insert.table.unsupported("a data file of over 4 billion rows, on workers");
                let (rows, bytes) = chosen.entry(*place).or_default();
                rows.insert_range(range.start as u32..u32::try_from(range.end).map_err(too_long)?);
                *bytes = wanted.bytes.max(*bytes);
            }
        }
        if pass == Pass::Values {
            state.candidates.extend(chosen.keys().map(|&file| Arc::clone(&files[file])));
        }
        chosen
            .into_iter()
            .map(|(file, (rows, bytes))| Ok(ChosenRows { file, rows: Blob::of_rows(rows)?, bytes }))
            .collect()
    }

    async fn probe(&self, check: u32, pass: Pass, input: Batches) -> Result<(ReceivedCounts, bool)> {
        let (counter, stored) = ReceiveCounter::watch(input);
        let mut state = self.state.lock().await;
        state.enter(check)?;
        let found = state.local_write()?.join.find_among(pass, stored, self.cores()).await?;
        let found_any = !found.is_empty();
        match pass {
            Pass::Keys => state.found.keys = found,
            Pass::Values => state.found.values = found,
        }
        Ok((counter.total(), found_any))
    }

    async fn classify(&self, check: u32) -> Result<ShardReport> {
        let mut state = self.state.lock().await;
        state.enter(check)?;
        let found = std::mem::take(&mut state.found);
        let candidates = state.candidates.clone();
        let local_write = state.local_write()?;
        let mut violation = local_write.join.classify(found, &candidates).await?;
        if let Some(violation) = &mut violation {
            self.place_examples(&local_write.join.held, violation).await?;
        }
        local_write.drop_stale_files();
        Ok(ShardReport {
            counts: local_write.counts(),
            violation,
            files: local_write.files(),
            warnings: self.index_warnings(),
        })
    }

    async fn write(&self, vanished: &[String]) -> Result<Files> {
        let mut state = self.state.lock().await;
        let local_write = state.local_write()?;
        // The coordinator counts the files, from the reply.
        local_write.write_files(&self.insert, vanished, &ExecutionPlanMetricsSet::new()).await?;
        self.staging.sync().await?;
        self.report(local_write.files())
    }

    async fn write_gathered(&self, input: Batches) -> Result<Files> {
        let files = self
            .insert
            .writer(&self.staging, &self.budget.files)?
            .write(numbered(input, self.insert.metadata.columns.len()))
            .await?;
        self.staging.sync().await?;
        self.report(files.into_iter().map(|file| (file.add, file.rows.len())).collect())
    }

    fn report(&self, files: Files) -> Result<Files> {
        self.reported
            .lock()
            .as_mut()
            .ok_or_else(shard_is_gone)?
            .extend(files.iter().map(|(add, _)| add.clone()));
        Ok(files)
    }

    async fn cover_files(&self, added: Vec<Add>, version: u64) -> Result<Vec<String>> {
        self.state.lock().await.local_write()?.join.release_keys();
        OptionFuture::from(self.index.as_ref().map(|index| index.cover(added, version))).await.transpose()?;
        Ok(self.index_warnings())
    }

    async fn follow_index(
        &self,
        base: PortableSnapshot,
        checked: PortableSnapshot,
        added: Vec<Add>,
    ) -> Result<Vec<String>> {
        let Some(index) = &self.index else { return Ok(Vec::new()) };
        self.state.lock().await.local_write()?.join.release_keys();
        let index = index.rebased(base.restore(&self.insert.table)?);
        let checked = checked.restore(&self.insert.table)?;

        index.update_after_commit(&checked, &added.iter().collect_vec(), &self.ended).await;
        Ok(index.take_warnings())
    }

    fn index_warnings(&self) -> Vec<String> {
        self.index.as_ref().map(|index| index.take_warnings()).unwrap_or_default()
    }
}

pub fn shard_is_gone() -> Error {
    let problem =
        "no longer holds the statement's rows; it was restarted or cut off, so run the statement again";
    worker_failed(problem.into(), true).into()
}

fn require_same_table(insert: &ResolvedInsert, is_same: bool) -> Result<()> {
    let problem = format!(
        "does not see the same table at '{}' as the coordinator; give both the same mount or the same \
         store settings, or SET insert_new.distribute = 'never'",
        insert.table
    );
    if is_same { Ok(()) } else { Err(worker_failed(problem, false).into()) }
}
