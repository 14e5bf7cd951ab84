//! Counts the rows that a shuffle delivers, and puts them back in the order of the batch.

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

use super::route::{buckets, stream_group};
use crate::protocol::ReceivedCounts;

#[derive(Clone, Default)]
pub struct ReceiveCounter(Arc<Mutex<(ReceivedCounts, Vec<bool>)>>);

impl ReceiveCounter {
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

    pub fn total(&self) -> ReceivedCounts {
        let (total, seen) = &*self.0.lock();
        ReceivedCounts {
            rows: total.rows,
            bytes: total.bytes,
            buckets: seen.iter().positions(|&seen| seen).map(|bucket| bucket as u32).collect(),
        }
    }
}

/// Buffers rows in the order of their last column, the place in the batch. Each sender's rows arrive in
/// order, so a buffer for each sender avoids a sort. Later inserts rely on that order to skip row groups.
pub async fn hold_in_order(mut rows: Batches, memory: &MemoryShare) -> Result<SpillBuffer> {
    let mut buffers = BTreeMap::<u8, SpillBufferWriter>::new();
    while let Some(batch) = rows.try_next().await? {
        let places = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values();
        // Rows that this worker sent to itself still share string buffers with the rows sent to others.
        let shares_text = batch.get_array_memory_size() > own_bytes(&batch) / 2 * 3;
        let mut start = 0;
        for run in places
            .chunk_by(|a, b| stream_group(*a) == stream_group(*b))
            .flat_map(|run| run.chunks(MAX_BATCH_ROWS))
        {
            let rows = batch.slice(start, run.len());
            let buffer =
                buffers.entry(stream_group(run[0])).or_insert_with(|| SpillBufferWriter::new(memory));
            buffer.push(if shares_text { compact(&rows)? } else { rows })?;
            start += run.len();
        }
    }
    Ok(SpillBuffer::concat(buffers.into_values().map(SpillBufferWriter::finish).collect::<Result<Vec<_>>>()?))
}
