//! Rows that come from other workers: counted, and put back in the order of the batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use datafusion_insert_new::Result;
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::{MemoryShare, own_bytes};
use insert_new_common::rows::MAX_BATCH_ROWS;
use insert_new_common::spill::{Batches, SpillBuffer, SpillBufferWriter, compact};
use itertools::Itertools;
use parking_lot::Mutex;

use super::route::{buckets, stretch_of};
use crate::protocol::Arrival;

#[derive(Clone, Default)]
pub struct Arrivals(Arc<Mutex<(Arrival, Vec<bool>)>>);

impl Arrivals {
    /// Gives the shuffled rows without their buckets.
    pub fn watch(rows: Batches) -> (Self, Batches) {
        let arrivals = Self::default();
        let counter = arrivals.clone();
        (arrivals, rows.map(move |batch| Ok(counter.count(batch?))).boxed())
    }

    fn count(&self, mut batch: RecordBatch) -> RecordBatch {
        let (total, seen) = &mut *self.0.lock();
        total.rows += batch.num_rows() as u64;
        total.bytes += own_bytes(&batch) as u64;
        let buckets = buckets(&batch);
        seen.resize(seen.len().max(buckets.iter().max().map_or(0, |&last| last as usize + 1)), false);
        buckets.iter().for_each(|&bucket| seen[bucket as usize] = true);
        batch.remove_column(batch.num_columns() - 1);
        batch
    }

    pub fn total(&self) -> Arrival {
        let (total, seen) = &*self.0.lock();
        Arrival {
            rows: total.rows,
            bytes: total.bytes,
            buckets: seen.iter().positions(|&seen| seen).map(|bucket| bucket as u32).collect(),
        }
    }
}

/// Holds rows that end in their places. Each sender's come in order, so they are kept apart by
/// sender, and nothing needs sorting. Later loads skip row groups by that order.
pub async fn hold_in_order(mut rows: Batches, memory: &MemoryShare) -> Result<SpillBuffer> {
    let mut stretches = BTreeMap::<u8, SpillBufferWriter>::new();
    while let Some(batch) = rows.try_next().await? {
        let places = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values();
        // What this worker sends to itself still shares its text with the rows of the others.
        let shares_text = batch.get_array_memory_size() > own_bytes(&batch) / 2 * 3;
        let mut start = 0;
        for run in places
            .chunk_by(|a, b| stretch_of(*a) == stretch_of(*b))
            .flat_map(|run| run.chunks(MAX_BATCH_ROWS))
        {
            let rows = batch.slice(start, run.len());
            let buffer =
                stretches.entry(stretch_of(run[0])).or_insert_with(|| SpillBufferWriter::new(memory));
            buffer.push(if shares_text { compact(&rows)? } else { rows })?;
            start += run.len();
        }
    }
    Ok(SpillBuffer::concat(
        stretches.into_values().map(SpillBufferWriter::finish).collect::<Result<Vec<_>>>()?,
    ))
}
