//! Gives rows the bucket that they are shuffled by, and their place in the batch.
//!
//! A bucket is a range of the index's hash, so each shard looks up only its own part of an index.
//! A place is the number of the row's stream, scaled to 24 bits, and then its number in that stream.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_insert_new::Result;
use datafusion_insert_new::index::stable_hashes;
use datafusion_insert_new::physical::ConformExec;
use futures::{StreamExt, TryStreamExt};
use insert_new_common::keys::Keys;
use insert_new_common::spill::Batches;
use itertools::Itertools;

use super::sizes::resized;
use super::state::Shard;
use super::task::WorkerTask;
use crate::protocol::Route;

/// datafusion-distributed hashes buckets to workers, which is even only if there are many buckets.
const BUCKETS_PER_WORKER: u128 = 512;
const STREAM_BITS: u32 = 24;
/// A batch is split into one message for each worker.
const BYTES_PER_MESSAGE: usize = 512 << 10;
const MAX_BYTES_AT_ONCE: usize = 8 << 20;

/// `rows` is the schema after any conversion.
pub fn routed_schema(route: Route, rows: &Schema) -> SchemaRef {
    let place = (!matches!(route, Route::Stored)).then(place_field);
    let added = place.into_iter().chain([Field::new("shuffle bucket", DataType::UInt32, false)]);
    Arc::new(Schema::new(rows.fields.iter().cloned().chain(added.map(Arc::new)).collect_vec()))
}

pub fn place_field() -> Field {
    Field::new("place in batch", DataType::UInt64, false)
}

pub fn buckets(routed: &RecordBatch) -> &[u32] {
    routed.column(routed.num_columns() - 1).as_primitive::<UInt32Type>().values()
}

/// Divides the batch's streams into 256 groups, and no more, since each group may need a spill file.
pub fn stream_group(place: u64) -> u8 {
    (place >> 56) as u8
}

impl WorkerTask {
    /// One partition of `input`, with the `routed` schema.
    pub fn route(
        &self,
        (route, shuffle, routed): (Route, u32, SchemaRef),
        input: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let shard = self.shard()?;
        // Each partition's files are cut into one range for each task.
        let streams = (input.output_partitioning().partition_count() * self.tasks) as u64;
        let stream = (partition * self.tasks + self.task) as u64;
        let mut next = ((stream << STREAM_BITS) / streams) << (u64::BITS - STREAM_BITS);
        let input = match route {
            Route::Batch => Arc::new(ConformExec::new(&shard.insert, Arc::clone(input), false)),
            Route::Stored | Route::MalformedRows => Arc::clone(input),
        };
        let bytes = (BYTES_PER_MESSAGE * shard.workers).min(MAX_BYTES_AT_ONCE);
        let label = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let mut columns = batch.columns().to_vec();
            let rows = batch.num_rows() as u64;
            if !matches!(route, Route::Stored) {
                columns.push(Arc::new(UInt64Array::from_iter_values(next..next + rows)));
                next += rows;
            }
            columns.push(shard.buckets(route, &batch)?);
            *shard.sent.lock().entry(shuffle).or_default() += rows;
            Ok(RecordBatch::try_new(Arc::clone(&routed), columns)?)
        };
        Ok(resized(input.execute(partition, context)?.err_into().boxed(), bytes).map(label).boxed())
    }
}

impl Shard {
    fn buckets(&self, route: Route, batch: &RecordBatch) -> Result<ArrayRef> {
        let keys = &self.insert.keys;
        let hashes = match route {
            Route::Batch => self.keys.hashes(&Keys::new(
                keys.iter().map(|&key| batch.column(self.insert.conformer.compared_at(key))),
            )?),
            Route::Stored => self.keys.hashes(&Keys::new(&batch.columns()[..keys.len()])?),
            Route::MalformedRows => {
                let text = Keys::new([batch.column(1)])?;
                stable_hashes(text.len(), text.columns.iter().zip([&DataType::Utf8]))
            }
        };
        let buckets = BUCKETS_PER_WORKER * self.workers as u128;
        let bucket = |hash: u64| ((u128::from(hash) * buckets) >> u64::BITS) as u32;
        Ok(Arc::new(UInt32Array::from_iter_values(hashes.into_iter().map(bucket))))
    }
}
