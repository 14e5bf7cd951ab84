//! Rows that come from other workers: counted, and put back in the order of the batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt64Type;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::route::{buckets, stretch_of};
use crate::Result;
use crate::exec::conform::MOST_ROWS;
use crate::exec::memory::{Share, own_bytes};
use crate::exec::rows::numbered_schema;
use crate::exec::spool::{Batches, Spool, SpoolWriter, compact};
use crate::exec::spread::protocol::Arrival;

#[derive(Clone, Default)]
pub(super) struct Arrivals(Arc<Mutex<(Arrival, Vec<bool>)>>);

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
pub(super) async fn hold_in_order(mut rows: Batches, memory: &Share) -> Result<Spool> {
    let mut stretches = BTreeMap::<u8, SpoolWriter>::new();
    while let Some(batch) = rows.try_next().await? {
        let places = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values();
        // What this worker sends to itself still shares its text with the rows of the others.
        let shares_text = batch.get_array_memory_size() > own_bytes(&batch) / 2 * 3;
        let mut start = 0;
        for run in
            places.chunk_by(|a, b| stretch_of(*a) == stretch_of(*b)).flat_map(|run| run.chunks(MOST_ROWS))
        {
            let rows = batch.slice(start, run.len());
            let spool = stretches.entry(stretch_of(run[0])).or_insert_with(|| SpoolWriter::new(memory));
            spool.push(if shares_text { compact(&rows)? } else { rows })?;
            start += run.len();
        }
    }
    Ok(Spool::concat(stretches.into_values().map(SpoolWriter::finish).collect::<Result<Vec<_>>>()?))
}

/// Rows that end in their places, as the numbered batches that a writer takes.
pub(super) fn renumbered(rows: Batches) -> Batches {
    let mut next = 0;
    let number = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let (kept, first) = ((0..batch.num_columns() - 1).collect_vec(), next);
        next += batch.num_rows() as u32;
        let positions: ArrayRef = Arc::new(UInt32Array::from_iter_values(first..next));
        let columns = batch.columns()[..kept.len()].iter().cloned().chain([positions]).collect();
        Ok(RecordBatch::try_new(numbered_schema(&batch.schema(), &kept), columns)?)
    };
    rows.map(number).boxed()
}
