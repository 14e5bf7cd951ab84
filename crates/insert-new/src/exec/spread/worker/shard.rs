//! One worker's share of a batch, and the orders that it takes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use futures::future::OptionFuture;
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::arrivals::{Arrivals, hold_in_order, renumbered};
use super::{Site, shard_is_gone};
use crate::delta::{Add, DataFile, IndexKeys, PortableFile, PortableSnapshot, Staging};
use crate::exec::batch::Batch;
use crate::exec::index::Index;
use crate::exec::join::{Found, Join, Offence, Pass, screen};
use crate::exec::memory::Budget;
use crate::exec::nodes::{stored_leaves, stored_sides};
use crate::exec::part::Part;
use crate::exec::rows::{RowSet, select};
use crate::exec::spool::{Batches, Spool, SpoolWriter};
use crate::exec::spread::brief::Brief;
use crate::exec::spread::protocol::{Arrival, Choice, Files, Holding, IndexState, Judgement, Order};
use crate::exec::spread::{Blob, garbled, worker_failed};
use crate::exec::write::Writer;
use crate::exec::{Load, Unread};
use crate::patience::Cancellation;
use crate::{Error, InvalidRows, Result};

pub(super) struct Shard {
    pub load: Arc<Load>,
    pub budget: Budget,
    pub keys: IndexKeys,
    pub workers: usize,
    pub ended: Cancellation,
    /// Takes what this worker's readers cannot read, for whichever shard it belongs to.
    pub unread: Option<Arc<Unread>>,
    pub set_aside: Mutex<Spool>,
    pub received: Mutex<HashMap<usize, SpoolWriter>>,
    /// The rows fed into each shuffle.
    pub sent: Mutex<HashMap<u32, u64>>,
    pub state: tokio::sync::Mutex<State>,
    context: Arc<TaskContext>,
    staging: Arc<Staging>,
    index: Option<Arc<Index>>,
    /// The files that the coordinator has been told of, and so may have committed. `None` once
    /// the others are being removed.
    reported: Mutex<Option<Vec<Add>>>,
}

#[derive(Default)]
pub(super) struct State {
    part: Option<Part>,
    /// The unreadable rows of the shard that this one replaces.
    inherited: Spool,
    /// The latest check, and what it has found so far.
    check: u32,
    found: Found,
    /// Where to look for the stored row of a conflict.
    candidates: Vec<Arc<DataFile>>,
}

impl State {
    pub fn part(&mut self) -> Result<&mut Part> {
        self.part.as_mut().ok_or_else(|| Error::internal("the shard holds no rows yet"))
    }

    /// Fails for a task of a check that the coordinator has given up.
    fn enter(&mut self, check: u32) -> Result<()> {
        if check > self.check {
            (self.check, self.found) = (check, Found::default());
        }
        if check == self.check { Ok(()) } else { Err(Error::Cancelled) }
    }
}

impl Shard {
    pub async fn open(
        brief: Brief,
        site: &Site,
        context: &Arc<TaskContext>,
        ended: Cancellation,
    ) -> Result<Self> {
        let load = brief.load.restore(&site.lake, site.unpack, context)?;
        let staging = Staging::on_behalf(&load.table, brief.run, brief.first_file, brief.workers as u64);
        if let Some(base) = &load.base {
            require_same_table(&load, load.table.has_version(base).await?)?;
        }
        let mut state = State::default();
        if let Some(earlier) = brief.follows {
            let earlier = site.shard(&earlier)?;
            let mut earlier = earlier.state.lock().await;
            earlier.part()?.release_keys();
            state.inherited = earlier.part()?.unread.clone();
        }
        let budget = if brief.is_nested { Budget::nested(context) } else { Budget::new(context) };
        let index_at = |base| Index::new(&load.table, base, (&load.definition, &load.keys), context, &budget);
        let quarantines = load.policy.invalid_rows == InvalidRows::Quarantine;
        Ok(Self {
            keys: IndexKeys::new(&load.definition, &load.keys),
            workers: brief.workers,
            ended,
            unread: quarantines.then(|| Arc::new(Unread::new(&budget.held))),
            set_aside: Mutex::default(),
            received: Mutex::default(),
            sent: Mutex::default(),
            state: state.into(),
            context: Arc::clone(context),
            index: load.base.as_ref().map(index_at),
            reported: Some(Vec::new()).into(),
            load,
            budget,
            staging,
        })
    }

    pub fn cores(&self) -> usize {
        self.context.session_config().target_partitions().clamp(1, self.budget.readers)
    }

    pub async fn obey(&self, order: Order, input: Batches) -> Result<Value> {
        Ok(match order {
            Order::Open(_) | Order::Survey(_) => return Err(garbled("the order is not for a shard")),
            Order::FindMarker => json!(require_same_table(&self.load, self.staging.is_announced().await?)?),
            Order::Receive(number) => json!(self.receive(number, input).await?),
            Order::Hold => json!(self.hold(input).await?),
            Order::CountSent(shuffle) => json!(self.sent.lock().remove(&shuffle).unwrap_or(0)),
            Order::CountUnread => json!(self.count_unread()?),
            Order::HoldUnread => json!((self.hold_unread(input).await?, ())),
            Order::Choose { check, pass, files } => json!(self.choose(check, pass, files).await?),
            Order::Probe { check, pass } => json!(self.probe(check, pass, input).await?),
            Order::Judge { check } => json!(self.judge(check).await?),
            Order::Write { vanished } => json!(self.write(&vanished).await?),
            Order::WriteGathered => json!(self.write_gathered(input).await?),
            Order::MarkQuarantined => json!(self.state.lock().await.part()?.mark_quarantined().await?),
            Order::CoverFiles { added, version } => json!(self.cover_files(added, version).await?),
            Order::FollowIndex { base, checked, added } => {
                json!(self.follow_index(*base, *checked, added).await?)
            }
            Order::Close { keep } => json!(self.staging.close(&keep.iter().collect_vec()).await),
        })
    }

    /// Only the coordinator knows whether the reported files were committed, so those stay.
    pub async fn abandon(&self) {
        let reported = self.reported.lock().take().unwrap_or_default();
        if let Some(warning) = self.staging.close(&reported.iter().collect_vec()).await {
            log::warn!("{warning}");
        }
    }

    async fn receive(&self, number: usize, mut input: Batches) -> Result<()> {
        while let Some(batch) = input.try_next().await? {
            let mut received = self.received.lock();
            received.entry(number).or_insert_with(|| SpoolWriter::new(&self.budget.files)).push(batch)?;
        }
        Ok(())
    }

    async fn hold(&self, input: Batches) -> Result<(Arrival, Holding)> {
        let (arrivals, input) = Arrivals::watch(input);
        let opening = OptionFuture::from(self.index.as_deref().map(Index::open));
        let (held, _) = tokio::join!(hold_in_order(input, &self.budget.held), opening);
        let held = held?;
        let (valid, mut offences) = screen(&self.load, &held).await?;
        for offence in &mut offences {
            self.place_examples(&held, offence).await?;
        }
        if offences.is_empty() {
            let leaves = stored_leaves(&self.load, self.context.session_config());
            let sides = stored_sides(&self.load, &leaves, self.index.as_ref(), &self.context, &self.budget);
            let join = Join::new(&self.load, (held, valid), sides, &self.budget).await?;
            let (mut part, mut state) =
                (Part::new(join, &self.staging, &self.budget), self.state.lock().await);
            part.unread = std::mem::take(&mut state.inherited);
            state.part = Some(part);
        }
        let index = self
            .index
            .as_ref()
            .map(|index| IndexState { exists: index.exists(), needs_upkeep: !index.is_absent() });
        Ok((arrivals.total(), Holding { offences, index: index.unwrap_or_default() }))
    }

    /// Turns the examples' positions in this shard into their places in the whole batch.
    async fn place_examples(&self, held: &Spool, offence: &mut Offence) -> Result<()> {
        let positions = offence.examples.iter().map(|example| example.place as u32).collect();
        let places: Vec<_> =
            select(held, positions, vec![self.load.conformer.schema.fields.len()]).try_collect().await?;
        let places = places.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values());
        offence.examples.iter_mut().zip(places).for_each(|(example, &place)| example.place = place);
        Ok(())
    }

    fn count_unread(&self) -> Result<usize> {
        let mut set_aside = self.set_aside.lock();
        *set_aside = self.unread.as_ref().map(|unread| unread.finish()).transpose()?.unwrap_or_default();
        Ok(set_aside.rows)
    }

    async fn hold_unread(&self, input: Batches) -> Result<Arrival> {
        let (arrivals, input) = Arrivals::watch(input);
        let (mut rows, unread) =
            (hold_in_order(input, &self.budget.files).await?.read(), Unread::new(&self.budget.held));
        while let Some(batch) = rows.try_next().await? {
            unread.merge(&batch)?;
        }
        self.state.lock().await.part()?.unread = unread.finish()?;
        Ok(arrivals.total())
    }

    async fn choose(&self, check: u32, pass: Pass, files: Vec<PortableFile>) -> Result<Vec<Choice>> {
        let files = files.into_iter().map(PortableFile::restore).collect_vec();
        let places: HashMap<_, _> = files.iter().map(|file| Arc::as_ptr(file).addr()).zip(0..).collect();
        let mut state = self.state.lock().await;
        state.enter(check)?;
        let mut chosen = BTreeMap::<usize, (RowSet, u64)>::new();
        for wanted in state.part()?.join.wanted(pass, &files).await? {
            let place =
                places.get(&Arc::as_ptr(&wanted.file).addr()).ok_or_else(|| garbled("an unknown file"))?;
            for stretch in wanted.rows {
                let too_long =
                    |_| self.load.table.unsupported("a data file of over 4 billion rows, on workers");
                let (rows, bytes) = chosen.entry(*place).or_default();
                rows.insert_range(stretch.start as u32..u32::try_from(stretch.end).map_err(too_long)?);
                *bytes = wanted.bytes.max(*bytes);
            }
        }
        if pass == Pass::Values {
            state.candidates.extend(chosen.keys().map(|&file| Arc::clone(&files[file])));
        }
        chosen
            .into_iter()
            .map(|(file, (rows, bytes))| Ok(Choice { file, rows: Blob::of_rows(rows)?, bytes }))
            .collect()
    }

    async fn probe(&self, check: u32, pass: Pass, input: Batches) -> Result<(Arrival, bool)> {
        let (arrivals, stored) = Arrivals::watch(input);
        let mut state = self.state.lock().await;
        state.enter(check)?;
        let found = state.part()?.join.find_among(pass, stored, self.cores()).await?;
        let found_any = !found.is_empty();
        match pass {
            Pass::Keys => state.found.keys = found,
            Pass::Values => state.found.values = found,
        }
        Ok((arrivals.total(), found_any))
    }

    async fn judge(&self, check: u32) -> Result<Judgement> {
        let mut state = self.state.lock().await;
        state.enter(check)?;
        let (found, candidates) = (std::mem::take(&mut state.found), state.candidates.clone());
        let part = state.part()?;
        let mut offence = part.join.judge(found, &candidates).await?;
        if let Some(offence) = &mut offence {
            self.place_examples(&part.join.held, offence).await?;
        }
        part.drop_stale_files();
        Ok(Judgement { tally: part.tally(), offence, files: files_of(part), warnings: self.index_warnings() })
    }

    async fn write(&self, vanished: &[String]) -> Result<Files> {
        let mut state = self.state.lock().await;
        let part = state.part()?;
        part.restage(&self.load, vanished).await?;
        self.report(files_of(part))
    }

    async fn write_gathered(&self, input: Batches) -> Result<Files> {
        let files =
            Writer::new(&self.load, &self.staging, &self.budget.files).write(renumbered(input)).await?;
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
        self.state.lock().await.part()?.release_keys();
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
        self.state.lock().await.part()?.release_keys();
        let (index, checked) =
            (index.rebased(base.restore(&self.load.table)?), checked.restore(&self.load.table)?);

        index.follow(&checked, &added.iter().collect_vec(), &self.ended).await;
        Ok(index.take_warnings())
    }

    fn index_warnings(&self) -> Vec<String> {
        self.index.as_ref().map(|index| index.take_warnings()).unwrap_or_default()
    }
}

fn files_of(part: &Part) -> Files {
    part.files().into_iter().map(|(add, rows)| (add.clone(), rows)).collect()
}

fn require_same_table(load: &Load, is_same: bool) -> Result<()> {
    let problem = format!(
        "does not see the same table at '{}' as the coordinator; give both the same mount or the same \
         store settings, or SET insert_new.distribute = 'never'",
        load.table
    );
    if is_same { Ok(()) } else { Err(worker_failed(problem, false).into()) }
}
