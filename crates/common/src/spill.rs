//! A sequence of batches that can be read many times: in memory while it fits, then on disk.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SpillFile, SpillWriter, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::memory::{MemoryShare, Reservation, own_bytes};
use crate::nodes::Plan;
use crate::{Error, Result, tasks};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone, Default)]
pub struct SpillBuffer {
    segments: Vec<Arc<Segment>>,
    pub rows: usize,
}

/// What one writer wrote: its first batches in memory, and the rest in a file.
struct Segment {
    head: Vec<RecordBatch>,
    rest: Option<(Arc<dyn SpillFile>, SchemaRef)>,
    runtime: Arc<RuntimeEnv>,
    reservation: Reservation,
}

impl SpillBuffer {
    pub fn concat(buffers: impl IntoIterator<Item = Self>) -> Self {
        buffers.into_iter().fold(Self::default(), |mut all, buffer| {
            all.segments.extend(buffer.segments);
            Self { rows: all.rows + buffer.rows, ..all }
        })
    }

    /// Runs the partitions of `plan` at once, and keeps what `prepare` makes of their batches, in their order.
    pub async fn of_plan(
        plan: &Plan,
        context: &Arc<TaskContext>,
        memory: &MemoryShare,
        prepare: impl Fn(RecordBatch) -> Result<RecordBatch> + Clone + Send + 'static,
    ) -> Result<Self> {
        let run = |partition| {
            let batches = plan.execute(partition, Arc::clone(context));
            let mut buffer = SpillBufferWriter::new(memory);
            let prepare = prepare.clone();
            SpawnedTask::spawn(async move {
                let mut batches = batches?;
                while let Some(batch) = batches.try_next().await? {
                    buffer.push(prepare(batch)?)?;
                }
                buffer.finish()
            })
        };
        let running = (0..plan.properties().partitioning.partition_count()).map(run).collect();
        Ok(Self::concat(tasks::join_all(running).await?))
    }

    /// The size of its rows, in memory and on disk. `None` if that exceeds `limit`, which spares measuring the rest.
    pub fn bytes_within(&self, limit: usize) -> Option<usize> {
        let in_memory = self.segments.iter().flat_map(|segment| &segment.head).map(own_bytes);
        let mut sizes = std::iter::once(self.spilled_bytes() as usize).chain(in_memory);
        sizes.try_fold(0, |total, bytes| Some(total + bytes).filter(|&total| total <= limit))
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.segments.iter().filter_map(|segment| segment.rest.as_ref()?.0.size()).sum()
    }

    pub fn read(&self) -> Batches {
        stream::iter(self.segments.clone()).flat_map(Segment::read).boxed()
    }
}

impl Segment {
    fn read(self: Arc<Self>) -> Batches {
        let rest = self.rest.clone().map(|(file, schema)| {
            let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
            SpillManager::new(Arc::clone(&self.runtime), metrics, schema).read_spill_as_stream(file, None)
        });
        let rest = stream::iter(rest).try_flatten().map_err(Error::spill_failed);
        stream::iter(0..self.head.len()).map(move |index| Ok(self.head[index].clone())).chain(rest).boxed()
    }
}

pub struct SpillBufferWriter {
    segment: Segment,
    counter: RecordBatchMemoryCounter,
    file: Option<StreamWriter<std::io::BufWriter<Box<dyn SpillWriter>>>>,
    rows: usize,
}

impl SpillBufferWriter {
    pub fn new(share: &MemoryShare) -> Self {
        let segment = Segment {
            head: Vec::new(),
            rest: None,
            runtime: Arc::clone(&share.runtime),
            reservation: share.reservation(),
        };
        Self { segment, counter: RecordBatchMemoryCounter::new(), file: None, rows: 0 }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        let file = match &mut self.file {
            _ if batch.num_rows() == 0 => return Ok(()),
            Some(file) => file,
            None if self.segment.reservation.try_grow(self.counter.count_batch(&batch)) => {
                self.segment.head.push(batch);
                return Ok(());
            }
            None => {
                let file = self
                    .segment
                    .runtime
                    .disk_manager
                    .create_tmp_file("INSERT NEW")
                    .map_err(Error::spill_failed)?;
                let writer = file.open_writer().map_err(Error::spill_failed)?;
                self.segment.rest = Some((file, batch.schema()));
                self.file.insert(
                    StreamWriter::try_new_buffered(writer, &batch.schema()).map_err(Error::spill_failed)?,
                )
            }
        };
        file.write(&compact(&batch)?).map_err(Error::spill_failed)
    }

    pub fn finish(self) -> Result<SpillBuffer> {
        if let Some(file) = self.file {
            let buffered = file.into_inner().map_err(Error::spill_failed)?;
            buffered.into_inner().map_err(Error::spill_failed)?.finish().map_err(Error::spill_failed)?;
        }
        Ok(SpillBuffer { segments: vec![Arc::new(self.segment)], rows: self.rows })
    }
}

/// Copies view arrays' data into new buffers, so that the larger ones that they shared can be freed.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let compact = |column: &ArrayRef| -> ArrayRef {
        match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => Arc::clone(column),
        }
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(compact).collect())?)
}
