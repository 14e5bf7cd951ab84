//! Stored rows that other workers read and sent here, to be probed against this shard's keys.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, future, stream};
use insert_new_common::memory::MemoryShare;
use insert_new_common::spill::{Batches, SpillBuffer, SpillBufferWriter};
use insert_new_common::tasks;

use crate::Result;

pub struct ShuffledRows {
    /// The incoming stream, which can be read only once.
    arriving: tokio::sync::Mutex<Batches>,
    kept: Option<SpillBuffer>,
    cores: usize,
}

impl ShuffledRows {
    /// For more than one pass, the rows go to disk first.
    pub async fn new(mut rows: Batches, passes: usize, cores: usize, share: &MemoryShare) -> Result<Self> {
        if passes == 1 {
            return Ok(Self { arriving: rows.into(), kept: None, cores });
        }
        let mut kept = SpillBufferWriter::new(&share.nothing());
        while let Some(batch) = rows.try_next().await? {
            if passes > 0 {
                kept.push(batch)?;
            }
        }
        Ok(Self { arriving: stream::empty().boxed().into(), kept: Some(kept.finish()?), cores })
    }

    /// Gives `consume` every row, even after it returns false: the senders need the stream read to its end.
    pub async fn scan(
        &self,
        consume: impl Fn(RecordBatch) -> Result<bool> + Send + Sync + 'static,
    ) -> Result<()> {
        let consume = Arc::new(consume);
        let mut arriving = self.arriving.lock().await;
        let kept = self.kept.as_ref().map_or_else(|| stream::empty().boxed(), SpillBuffer::read);
        let spawn = move |batch| {
            let consume = Arc::clone(&consume);
            tasks::join(SpawnedTask::spawn(async move { consume(batch) }))
        };
        let rows = std::mem::replace(&mut *arriving, stream::empty().boxed()).chain(kept).boxed();
        rows.map_ok(spawn).try_buffer_unordered(self.cores).try_for_each(|_| future::ok(())).await
    }
}
