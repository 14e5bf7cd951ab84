//! Sorts rows into their partitions, so that each partition's file is written in one go.
//!
//! Rows that fit in memory are grouped there. Otherwise they are scattered to a few files on
//! disk by partition number, and each of those is treated the same way. Memory and open files
//! stay bounded however many partitions there are, and each still gets one file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::keys::{KeyTable, Keys};
use insert_new_common::memory::{Reservation, own_bytes};
use insert_new_common::rows::MAX_BATCH_BYTES;
use insert_new_common::spill::{Batches, SpillBufferWriter, compact};
use insert_new_common::{Result, tasks};
use itertools::Itertools;

use super::writer::{StagedFile, Writer};
use crate::metadata::{PartitionValues, partition_values};

const BUCKETS: usize = 64;
const FILES_AT_ONCE: usize = 8;
const BATCH_ROWS: usize = 8192;

/// For each row, its batch and its place in it.
type Places = Vec<(usize, usize)>;

impl Writer {
    /// `rows` are numbered batches of the table's columns.
    pub async fn write(&self, rows: Batches) -> Result<Vec<StagedFile>> {
        match self.partition_columns.is_empty() {
            true => self.write_partition(Vec::new(), rows, self.memory.limit()).await,
            false => write_partitioned(self, rows).await,
        }
    }
}

async fn write_partitioned(writer: &Writer, rows: Batches) -> Result<Vec<StagedFile>> {
    let mut partitions =
        Partitions { columns: &writer.partition_columns, numbers: HashMap::new(), values: Vec::new() };
    let mut files = Vec::new();
    // Each job comes with what to divide its partition numbers by when scattering it.
    let mut jobs = vec![(rows, 1)];
    while let Some((rows, divisor)) = jobs.pop() {
        let mut rows = rows.fuse().boxed();
        let mut window = partitions.fill(writer, &mut rows).await?;
        if !window.is_full {
            files.extend(write_window(writer, &partitions.values, window).await?);
            continue;
        }
        let mut buckets = BTreeMap::<usize, Bucket>::new();
        while !window.batches.is_empty() {
            scatter(writer, window, divisor, &mut buckets)?;
            window = partitions.fill(writer, &mut rows).await?;
        }
        for bucket in buckets.into_values() {
            let rows = bucket.buffer.finish()?.read();
            match bucket.only_partition {
                Some(number) => {
                    files.extend(
                        writer
                            .write_partition(partitions.values[number].clone(), rows, writer.memory.limit())
                            .await?,
                    );
                }
                None => jobs.push((rows, divisor * BUCKETS)),
            }
        }
    }
    Ok(files)
}

/// Numbers the partitions as they appear.
struct Partitions<'a> {
    columns: &'a [usize],
    numbers: HashMap<PartitionValues, usize>,
    values: Vec<PartitionValues>,
}

/// As many rows as fit in memory, grouped by partition number.
struct Window {
    batches: Vec<RecordBatch>,
    places: BTreeMap<usize, Places>,
    is_full: bool,
    reservation: Reservation,
}

impl Window {
    /// How many of its rows make one batch.
    fn batch_rows(&self) -> usize {
        let bytes: usize = self.batches.iter().map(own_bytes).sum();
        let rows: usize = self.batches.iter().map(RecordBatch::num_rows).sum();
        (MAX_BATCH_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, BATCH_ROWS)
    }
}

struct Bucket {
    buffer: SpillBufferWriter,
    only_partition: Option<usize>,
}

impl Partitions<'_> {
    async fn fill(&mut self, writer: &Writer, rows: &mut Batches) -> Result<Window> {
        // The other half of the share is for the files being encoded.
        let reservation = writer.memory.part(2).reservation();
        let mut window = Window { batches: Vec::new(), places: BTreeMap::new(), is_full: false, reservation };
        while !window.is_full
            && let Some(batch) = rows.try_next().await?
        {
            window.is_full = !window
                .reservation
                .try_grow(own_bytes(&batch) + batch.num_rows() * 2 * size_of::<(usize, usize)>());
            for (number, run) in &self.number(&batch)?.into_iter().enumerate().chunk_by(|(_, number)| *number)
            {
                window
                    .places
                    .entry(number)
                    .or_default()
                    .extend(run.map(|(row, _)| (window.batches.len(), row)));
            }
            // A few string views must not keep a much larger buffer in memory.
            window.batches.push(if batch.get_array_memory_size() > 4 * own_bytes(&batch) {
                compact(&batch)?
            } else {
                batch
            });
        }
        Ok(window)
    }

    fn number(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let columns = self.columns.iter().map(|&column| Arc::clone(batch.column(column))).collect_vec();
        let mut leader_of = (0..batch.num_rows()).collect_vec();
        KeyTable::new(Keys::new(&columns)?, None).repeats().for_each(|(row, leader)| leader_of[row] = leader);
        let mut numbers = Vec::with_capacity(batch.num_rows());
        for (row, leader) in leader_of.into_iter().enumerate() {
            numbers.push(match leader < row {
                true => numbers[leader],
                false => *self.numbers.entry(partition_values(&columns, row)?).or_insert_with_key(|values| {
                    self.values.push(values.clone());
                    self.values.len() - 1
                }),
            });
        }
        Ok(numbers)
    }
}

fn gather(batches: &[RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
    match places.first() {
        Some(&(batch, first)) if places.iter().zip(first..).all(|(&place, row)| place == (batch, row)) => {
            Ok(batches[batch].slice(first, places.len()))
        }
        _ => Ok(interleave_record_batch(&batches.iter().collect_vec(), places)?),
    }
}

fn scatter(
    writer: &Writer,
    window: Window,
    divisor: usize,
    buckets: &mut BTreeMap<usize, Bucket>,
) -> Result<()> {
    let batch_rows = window.batch_rows();
    let mut bound_for = BTreeMap::<usize, Places>::new();
    for (number, places) in window.places {
        let index = number / divisor % BUCKETS;
        let new = || Bucket {
            buffer: SpillBufferWriter::new(&writer.memory.nothing()),
            only_partition: Some(number),
        };
        buckets.entry(index).or_insert_with(new).only_partition.take_if(|only| *only != number);
        bound_for.entry(index).or_default().extend(places);
    }
    for (index, bucket) in buckets {
        for places in bound_for.get(index).iter().flat_map(|places| places.chunks(batch_rows)) {
            bucket.buffer.push(gather(&window.batches, places)?)?;
        }
    }
    Ok(())
}

async fn write_window(
    writer: &Writer,
    values: &[PartitionValues],
    window: Window,
) -> Result<Vec<StagedFile>> {
    let batch_rows = window.batch_rows();
    let Window { batches, places, reservation: _reservation, .. } = window;
    let batches = Arc::new(batches);
    let at_once = places.len().clamp(1, FILES_AT_ONCE);
    let write = |(number, places): (usize, Places)| {
        let writer = writer.clone();
        let values = values[number].clone();
        let batches = Arc::clone(&batches);
        let chunks = stream::iter((0..places.len()).step_by(batch_rows));
        let rows =
            chunks.map(move |start| gather(&batches, &places[start..places.len().min(start + batch_rows)]));
        let memory = writer.memory.limit() / 2 / at_once;
        tasks::spawn_long(async move { writer.write_partition(values, rows.boxed(), memory).await })
    };
    stream::iter(places).map(write).buffered(at_once).try_concat().await
}
