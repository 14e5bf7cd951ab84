//! Bounds the decoding of Parquet and Arrow, where a few bytes can stand for any number of rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion_insert_new::{Error, Result};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use insert_new_common::memory::own_bytes;
use insert_new_common::nodes::Plan;
use tokio::sync::Semaphore;

/// A column of NULLs takes no bytes until it is converted.
const MIN_BYTES_PER_ROW: usize = 8;

#[derive(Debug, Clone)]
pub struct Decoding {
    /// The most that one body may hold.
    pub max_bytes: usize,
    /// A page or a batch is decompressed whole before it can be counted, so only a few bodies are decoded at once.
    slots: Arc<Semaphore>,
}

impl Decoding {
    pub fn new(max_bytes: usize, at_once: usize) -> Self {
        Self { max_bytes, slots: Arc::new(Semaphore::new(at_once)) }
    }

    /// Waits until another body may be decoded, which lasts until the result is dropped.
    pub fn slot(&self) -> impl Future<Output = impl Send + use<>> + use<> {
        Arc::clone(&self.slots).acquire_owned()
    }
}

#[derive(Debug)]
pub struct DecodedLimit {
    scan: Plan,
    schema: SchemaRef,
    decoding: Decoding,
    decoded: Arc<AtomicUsize>,
}

impl DecodedLimit {
    pub fn new(scan: Plan, decoding: &Decoding) -> Arc<Self> {
        Arc::new(Self { schema: scan.schema(), scan, decoding: decoding.clone(), decoded: Arc::default() })
    }

    /// The scan's rows in their order. It fails once they pass the limit.
    pub fn plan(self: &Arc<Self>) -> Result<Plan> {
        let partitions = vec![Arc::clone(self) as _];
        Ok(Arc::new(StreamingTableExec::try_new(
            Arc::clone(&self.schema),
            partitions,
            None,
            [],
            false,
            None,
        )?))
    }

    pub fn is_passed(&self) -> bool {
        self.decoded.load(Relaxed) > self.decoding.max_bytes
    }
}

impl PartitionStream for DecodedLimit {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = Arc::clone(&self.scan);
        let partitions = stream::iter(0..scan.output_partitioning().partition_count());
        let batches =
            partitions.map(move |partition| scan.execute(partition, Arc::clone(&context))).try_flatten();
        let decoded = Arc::clone(&self.decoded);
        let limit = self.decoding.max_bytes;
        let counted = batches.map(move |batch| {
            let batch = batch?;
            let bytes = own_bytes(&batch).max(batch.num_rows() * MIN_BYTES_PER_ROW);
            match decoded.fetch_add(bytes, Relaxed) + bytes > limit {
                true => Err(Error::out_of_resources("the body holds too much".into()).into()),
                false => Ok(batch),
            }
        });
        let in_slot = self
            .decoding
            .slot()
            .map(|slot| {
                counted.inspect(move |_| {
                    let _held = &slot;
                })
            })
            .flatten_stream();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), in_slot))
    }
}
