//! Rows that come from other workers: counted, and put back in the order of the batch.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::UInt64Type;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::route::{buckets, stretch_of};
use crate::Result;
use crate::exec::memory::Share;
use crate::exec::rows::numbered_schema;
use crate::exec::spool::{Batches, Spool, SpoolWriter};
use crate::exec::spread::protocol::Arrival;

const BATCH_ROWS: usize = 8192;

#[derive(Clone, Default)]
pub(super) struct Arrivals(Arc<Mutex<(u64, Vec<bool>)>>);

impl Arrivals {
    /// Gives the shuffled rows without their buckets.
    pub fn watch(rows: Batches) -> (Self, Batches) {
        let arrivals = Self::default();
        let counter = arrivals.clone();
        (arrivals, rows.map(move |batch| Ok(counter.count(batch?))).boxed())
    }

    fn count(&self, mut batch: RecordBatch) -> RecordBatch {
        let (rows, seen) = &mut *self.0.lock();
        *rows += batch.num_rows() as u64;
        let buckets = buckets(&batch);
        seen.resize(seen.len().max(buckets.iter().max().map_or(0, |&last| last as usize + 1)), false);
        buckets.iter().for_each(|&bucket| seen[bucket as usize] = true);
        batch.remove_column(batch.num_columns() - 1);
        batch
    }

    pub fn total(&self) -> Arrival {
        let (rows, seen) = &*self.0.lock();
        Arrival {
            rows: *rows,
            buckets: seen.iter().positions(|&seen| seen).map(|bucket| bucket as u32).collect(),
        }
    }
}

/// Holds rows that end in their places. Each sender's come in order, so they are kept apart by
/// sender, and nothing needs sorting. Later loads skip row groups by that order.
pub(super) async fn hold_in_order(mut rows: Batches, memory: &Share) -> Result<Spool> {
    let mut stretches = BTreeMap::<u8, (BatchCoalescer, SpoolWriter)>::new();
    while let Some(batch) = rows.try_next().await? {
        let places = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values();
        let mut start = 0;
        for run in places.chunk_by(|a, b| stretch_of(*a) == stretch_of(*b)) {
            let (pending, spool) = match stretches.entry(stretch_of(run[0])) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert((BatchCoalescer::new(batch.schema(), BATCH_ROWS), SpoolWriter::new(memory)))
                }
            };
            pending.push_batch(batch.slice(start, run.len()))?;
            start += run.len();
            std::iter::from_fn(|| pending.next_completed_batch()).try_for_each(|full| spool.push(full))?;
        }
    }
    let finish = |(mut pending, mut spool): (BatchCoalescer, SpoolWriter)| {
        pending.finish_buffered_batch()?;
        pending.next_completed_batch().into_iter().try_for_each(|last| spool.push(last))?;
        spool.finish()
    };
    Ok(Spool::concat(stretches.into_values().map(finish).collect::<Result<Vec<_>>>()?))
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
