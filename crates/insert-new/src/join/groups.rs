//! Groups the batch's rows by the values of some columns, within a memory limit.
//!
//! Usually all keys fit one hash table, which stays ready for the next probe. Otherwise the keys
//! are scattered to disk by hash, and each slice is loaded in turn whenever it is needed. Repeats
//! within one record batch are set aside before scattering, so that one very common key cannot
//! overfill its slice.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::UInt32Type;
use futures::{StreamExt, TryStreamExt, future, stream};
use insert_new_common::keys::{KeyColumn, KeyTable, Keys};
use insert_new_common::memory::{MemoryShare, Reservation, own_bytes};
use insert_new_common::rows::{RowSet, all_rows, positions, select};
use insert_new_common::spill::{Batches, SpillBuffer, SpillBufferWriter, compact};
use insert_new_delta::log::DataFile;
use itertools::Itertools;

use super::filter::KeyFilter;
use super::partitioned::{WantedByAny, rows_by_slice};
use super::shuffled::ShuffledRows;
use super::snapshot_side::{SnapshotSide, WantedRows};
use crate::Result;

/// Each slice is an open file while keys are scattered.
const MAX_SLICES: usize = 256;
/// With more slices, the stored keys are scattered to disk too, and not read again for each.
const MAX_REREADS: usize = 3;
/// Unless their rows or bytes are so many times the batch's, since the disk that a load needs must follow its batch.
const MAX_STORED_RATIO: u64 = 4;

/// Which held columns to group by.
#[derive(Debug, Clone)]
pub struct Grouping {
    pub columns: Vec<usize>,
    /// How many of them, from the first, are keys that files can be skipped on.
    pub key_count: usize,
    pub rank_at: Option<usize>,
}

pub struct Groups {
    /// All rows but the leader of each group, which is the row that stands for it.
    pub repeats: RowSet,
    grouping: Grouping,
    slices: Vec<SliceStorage>,
    /// How many slices the keys were scattered to, and which of those each of `slices` is. Some may have been empty.
    scattered_to: usize,
    numbers: Vec<usize>,
    rows: u64,
    /// Pairs of a repeat that was set aside and the row that stands for it in a slice.
    set_aside: SpillBuffer,
    share: MemoryShare,
}

/// Where the stored rows come from.
#[derive(Clone, Copy)]
pub enum ProbeSource<'a> {
    Files(&'a SnapshotSide, &'a [Arc<DataFile>]),
    ShuffledRows(&'a ShuffledRows),
}

enum SliceStorage {
    Memory(Arc<Slice>),
    Disk(SpillBuffer),
}

struct Slice {
    table: KeyTable,
    filter: Arc<KeyFilter>,
    positions: Positions,
    _reservation: Reservation,
}

/// Each row's position in the held batch, ascending. Usually they have no gaps, and need no list.
enum Positions {
    From(u32),
    Listed(Vec<u32>),
}

impl Positions {
    fn of(parts: &[RecordBatch]) -> Self {
        let listed = || parts.iter().flat_map(|part| positions(part).values()).copied();
        let rows = parts.iter().map(RecordBatch::num_rows).sum::<usize>();
        match listed().next().zip(listed().next_back()) {
            Some((first, last)) if (last - first) as usize + 1 == rows => Self::From(first),
            _ => Self::Listed(listed().collect()),
        }
    }

    fn value(&self, row: usize) -> u32 {
        match self {
            Self::From(first) => first + row as u32,
            Self::Listed(listed) => listed[row],
        }
    }
}

impl Groups {
    pub async fn new(
        held: &SpillBuffer,
        rows: RowSet,
        grouping: Grouping,
        share: MemoryShare,
    ) -> Result<Self> {
        let total = rows.len() as usize;
        let from_disk = held.spilled_bytes() > 0;
        let columns = grouping.columns.iter().copied().chain(grouping.rank_at).collect();
        let mut parts = select(held, rows, columns).map(move |batch| canonical(&batch?, from_disk)).boxed();
        let mut groups = Self {
            repeats: RowSet::new(),
            grouping,
            slices: Vec::new(),
            scattered_to: 1,
            numbers: Vec::new(),
            rows: total as u64,
            set_aside: SpillBuffer::default(),
            share,
        };

        let reservation = groups.share.reservation();
        let mut seen = Vec::new();
        while let Some(part) = parts.try_next().await? {
            let cost = groups.grouping.cost(&part);
            let fits = reservation.try_grow(cost);
            seen.push(part);
            if !fits {
                let rows_that_fit = seen.iter().map(RecordBatch::num_rows).sum::<usize>();
                let slices = (total / rows_that_fit * 5 / 4 + 1).clamp(2, MAX_SLICES);
                groups.scatter(stream::iter(seen).map(Ok).chain(parts).boxed(), slices).await?;
                drop(reservation);
                return groups.find_repeats().await;
            }
        }
        if !seen.is_empty() {
            groups.slices.push(SliceStorage::Memory(groups.grouping.slice(seen, reservation)?));
        }
        groups.find_repeats().await
    }

    /// Groups all of `held` by the key in `columns`.
    pub async fn by_key(
        held: &SpillBuffer,
        columns: Vec<usize>,
        rank_at: Option<usize>,
        share: &MemoryShare,
    ) -> Result<Self> {
        let grouping = Grouping { key_count: columns.len(), columns, rank_at };
        Self::new(held, all_rows(held)?, grouping, share.clone()).await
    }

    async fn scatter(&mut self, mut parts: Batches, slices: usize) -> Result<()> {
        let disk = self.share.nothing();
        let mut writers = (0..slices).map(|_| SpillBufferWriter::new(&disk)).collect_vec();
        let mut set_aside = SpillBufferWriter::new(&disk);
        while let Some(part) = parts.try_next().await? {
            let (keys, table) = self.grouping.table(&part)?;
            let position = |row: usize| positions(&part).value(row);
            let mut is_repeat = vec![false; part.num_rows()];
            let pairs = table.repeats().inspect(|(repeat, _)| is_repeat[*repeat] = true);
            let (repeats, leaders): (Vec<_>, Vec<_>) = pairs.map(|(r, l)| (position(r), position(l))).unzip();
            self.repeats.extend(&repeats);
            let pairs = [("repeat", repeats), ("leader", leaders)];
            set_aside.push(RecordBatch::try_from_iter(
                pairs.map(|(n, rows)| (n, Arc::new(UInt32Array::from(rows)) as _)),
            )?)?;

            let hashes = keys.hashes().into_iter().enumerate().filter(|(row, _)| !is_repeat[*row]);
            for (writer, rows) in writers.iter_mut().zip(rows_by_slice(hashes, slices)) {
                writer.push(take_record_batch(&part, &rows)?)?;
            }
        }
        let buffers: Vec<SpillBuffer> = writers.into_iter().map(SpillBufferWriter::finish).try_collect()?;
        let filled = buffers.into_iter().enumerate().filter(|(_, buffer)| buffer.rows > 0);
        (self.numbers, self.slices) =
            filled.map(|(number, buffer)| (number, SliceStorage::Disk(buffer))).unzip();
        self.scattered_to = slices;
        self.set_aside = set_aside.finish()?;
        Ok(())
    }

    async fn find_repeats(mut self) -> Result<Self> {
        for index in 0..self.slices.len() {
            let slice = self.slice(index).await?;
            self.repeats.extend(slice.table.repeat_rows().map(|row| slice.positions.value(row)));
        }
        Ok(self)
    }

    pub fn release(&mut self) {
        self.slices.clear();
    }

    async fn slice(&self, index: usize) -> Result<Arc<Slice>> {
        match &self.slices[index] {
            SliceStorage::Memory(slice) => Ok(Arc::clone(slice)),
            SliceStorage::Disk(buffer) => {
                let reservation = self.share.reservation();
                let mut parts = Vec::new();
                let mut batches = buffer.read();
                while let Some(part) = batches.try_next().await? {
                    reservation.require(self.grouping.cost(&part))?;
                    parts.push(part);
                }
                self.grouping.slice(parts, reservation)
            }
        }
    }

    /// The row ranges of `files` that could hold the values of a row of the batch.
    pub async fn wanted(&self, stored: &SnapshotSide, files: &[Arc<DataFile>]) -> Result<Vec<WantedRows>> {
        let mut wanted = Vec::new();
        for index in 0..self.slices.len() {
            wanted.extend(stored.wanted(files, &self.slice(index).await?.filter).await?);
        }
        Ok(wanted)
    }

    /// The rows whose values are among `stored`, which is read to its end.
    pub async fn find_among(&self, stored: Batches, cores: usize) -> Result<RowSet> {
        let stored = ShuffledRows::new(stored, self.slices.len(), cores, &self.share).await?;
        self.find(ProbeSource::ShuffledRows(&stored)).await
    }

    /// The rows whose values are stored.
    pub async fn find(&self, source: ProbeSource<'_>) -> Result<RowSet> {
        let mut found = RowSet::new();
        let mut scattered = match source {
            ProbeSource::Files(_, []) => return Ok(found),
            ProbeSource::Files(stored, files) => self.scatter_stored(stored, files).await?,
            ProbeSource::ShuffledRows(_) => None,
        };
        for index in 0..self.slices.len() {
            let own = scattered.as_mut().map(|stored| std::mem::take(&mut stored[self.numbers[index]]));
            if own.as_ref().is_some_and(|own| own.rows == 0) {
                continue;
            }
            let slice = self.slice(index).await?;
            let hits = Arc::new(Hits::new(slice.filter.keys().len(), slice.table.distinct()));
            let probed = Arc::clone(&slice);
            let marking = Arc::clone(&hits);
            let probe = move |batch: RecordBatch| {
                let mut new = 0;
                probed
                    .table
                    .probe(&Keys::new(batch.columns())?, |leader| new += usize::from(marking.mark(leader)));
                Ok(marking.missing.fetch_sub(new, Relaxed) > new)
            };
            match (own, source) {
                (Some(own), _) => {
                    own.read().try_for_each(|batch| future::ready(probe(batch).map(drop))).await?
                }
                (None, ProbeSource::Files(stored, files)) => stored.scan(files, &slice.filter, probe).await?,
                (None, ProbeSource::ShuffledRows(stored)) => stored.scan(probe).await?,
            }
            if hits.missing.load(Relaxed) < slice.table.distinct() {
                slice
                    .table
                    .repeats()
                    .filter(|(_, leader)| hits.has(*leader))
                    .for_each(|(row, _)| _ = hits.mark(row));
                let positions = hits.rows().map(|row| slice.positions.value(row));
                found |= RowSet::from_sorted_iter(positions).map_err(|_| unordered())?;
            }
        }
        if !found.is_empty() {
            self.follow_set_aside(&mut found, [1, 0]).await?;
        }
        Ok(found)
    }

    /// The stored rows that each slice needs, on disk. `None` if it is better to read the files for each slice.
    async fn scatter_stored(
        &self,
        stored: &SnapshotSide,
        files: &[Arc<DataFile>],
    ) -> Result<Option<Vec<SpillBuffer>>> {
        if self.slices.len() <= MAX_REREADS {
            return Ok(None);
        }
        let mut wanted = WantedByAny::default();
        for index in 0..self.slices.len() {
            wanted.add(stored.wanted(files, &self.slice(index).await?.filter).await?);
            if wanted.rows() > self.rows * MAX_STORED_RATIO {
                return Ok(None);
            }
        }
        let bytes = |slice: &SliceStorage| {
            if let SliceStorage::Disk(rows) = slice { rows.spilled_bytes() } else { 0 }
        };
        let max_bytes = self.slices.iter().map(bytes).sum::<u64>() * MAX_STORED_RATIO;
        wanted.scatter(stored, self.scattered_to, max_bytes as usize, &self.share).await
    }

    /// `rows` and every row that shares a group with one of them.
    pub async fn spread(&self, mut rows: RowSet) -> Result<RowSet> {
        if self.repeats.is_empty() || rows.is_empty() {
            return Ok(rows);
        }
        self.follow_set_aside(&mut rows, [0, 1]).await?;
        for index in 0..self.slices.len() {
            let slice = self.slice(index).await?;
            let pairs =
                || slice.table.repeats().map(|(r, l)| (slice.positions.value(r), slice.positions.value(l)));
            follow(&mut rows, pairs());
            follow(&mut rows, pairs().map(|(repeat, leader)| (leader, repeat)));
        }
        self.follow_set_aside(&mut rows, [1, 0]).await?;
        Ok(rows)
    }

    /// For each of the `rows` that were grouped: the size of its group if it leads one, and otherwise 0.
    pub async fn sizes(&self, rows: usize) -> Result<Vec<u32>> {
        let mut sizes = vec![1; rows];
        self.for_each_repeat(|repeat, leader| sizes[leader] += std::mem::take(&mut sizes[repeat])).await?;
        Ok(sizes)
    }

    /// The leader of each of the `rows`. A row that was not grouped leads itself.
    pub async fn leaders(&self, rows: usize) -> Result<Vec<u32>> {
        let mut leaders = (0..rows as u32).collect_vec();
        self.for_each_repeat(|repeat, leader| leaders[repeat] = leader as u32).await?;
        // A repeat that was set aside points at a row that may itself be a repeat in its slice.
        Ok(leaders.iter().map(|&leader| leaders[leader as usize]).collect())
    }

    /// Visits each repeat with the row that stands for it, first those that were set aside.
    async fn for_each_repeat(&self, mut visit: impl FnMut(usize, usize)) -> Result<()> {
        let mut batches = self.set_aside.read();
        while let Some(pairs) = batches.try_next().await? {
            let [repeats, leaders] =
                [0, 1].map(|column| pairs.column(column).as_primitive::<UInt32Type>().values());
            repeats
                .iter()
                .zip(leaders)
                .for_each(|(&repeat, &leader)| visit(repeat as usize, leader as usize));
        }
        for index in 0..self.slices.len() {
            let slice = self.slice(index).await?;
            for (repeat, leader) in slice.table.repeats() {
                visit(slice.positions.value(repeat) as usize, slice.positions.value(leader) as usize);
            }
        }
        Ok(())
    }

    /// `direction` gives the column to follow from and the column to follow to.
    async fn follow_set_aside(&self, rows: &mut RowSet, direction: [usize; 2]) -> Result<()> {
        let mut batches = self.set_aside.read();
        while let Some(pairs) = batches.try_next().await? {
            let [from, to] =
                direction.map(|column| pairs.column(column).as_primitive::<UInt32Type>().values());
            follow(rows, from.iter().copied().zip(to.iter().copied()));
        }
        Ok(())
    }
}

fn follow(rows: &mut RowSet, pairs: impl Iterator<Item = (u32, u32)>) {
    for (from, to) in pairs {
        if rows.contains(from) {
            rows.insert(to);
        }
    }
}

fn unordered() -> crate::Error {
    crate::Error::internal("a slice's rows are out of order")
}

/// A numbered batch with its columns in canonical form. Columns read from a spill file share one
/// allocation with all other columns, so `copy` copies them out to let that be freed.
fn canonical(batch: &RecordBatch, copy: bool) -> Result<RecordBatch> {
    let keys = Keys::new(&batch.columns()[..batch.num_columns() - 1])?;
    let columns =
        keys.columns.iter().map(KeyColumn::to_array).chain([Arc::new(positions(batch).clone()) as ArrayRef]);
    let part = RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?;
    if !copy {
        return Ok(part);
    }
    compact(&take_record_batch(&part, &UInt32Array::from_iter_values(0..part.num_rows() as u32))?)
}

impl Grouping {
    /// The most memory that `part` takes in a slice. Building the slice copies its columns once.
    fn cost(&self, part: &RecordBatch) -> usize {
        2 * own_bytes(part)
            + part.num_rows() * (KeyTable::BYTES_PER_ROW + self.key_count * KeyFilter::BYTES_PER_VALUE)
    }

    fn table(&self, part: &RecordBatch) -> Result<(Keys, KeyTable)> {
        let keys = Keys::new(&part.columns()[..self.columns.len()])?;
        let rank = self.rank_at.map(|_| KeyColumn::new(part.column(self.columns.len()))).transpose()?;
        Ok((keys.clone(), KeyTable::new(keys, rank.as_ref())))
    }

    /// `parts` is not empty.
    fn slice(&self, parts: Vec<RecordBatch>, reservation: Reservation) -> Result<Arc<Slice>> {
        let positions = Positions::of(&parts);
        let but_positions = (0..parts[0].num_columns() - 1).collect_vec();
        let parts: Vec<_> = parts.into_iter().map(|part| part.project(&but_positions)).try_collect()?;
        let whole = concat_batches(&parts[0].schema(), &parts)?;
        drop(parts);
        let (mut keys, table) = self.table(&whole)?;
        keys.columns.truncate(self.key_count);
        let filter = Arc::new(KeyFilter::new(keys));
        Ok(Arc::new(Slice { table, filter, positions, _reservation: reservation }))
    }
}

/// The rows of a slice that were found, marked by many threads at once.
struct Hits {
    words: Vec<AtomicU64>,
    /// Distinct keys not yet found. At zero, the scan can stop.
    missing: AtomicUsize,
}

impl Hits {
    fn new(rows: usize, distinct: usize) -> Self {
        Self { words: (0..rows.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(), missing: distinct.into() }
    }

    /// True if the row was not yet marked.
    fn mark(&self, row: usize) -> bool {
        let bit = 1 << (row % 64);
        self.words[row / 64].fetch_or(bit, Relaxed) & bit == 0
    }

    fn has(&self, row: usize) -> bool {
        self.words[row / 64].load(Relaxed) >> (row % 64) & 1 == 1
    }

    fn rows(&self) -> impl Iterator<Item = usize> {
        let busy = (0..self.words.len()).filter(|&word| self.words[word].load(Relaxed) != 0);
        busy.flat_map(|word| word * 64..(word + 1) * 64).filter(|&row| self.has(row))
    }
}
