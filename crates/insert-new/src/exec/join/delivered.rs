//! Stored rows that other machines read, on their way past a shard's keys.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, future, stream};

use crate::exec::memory::Share;
use crate::exec::spool::{Batches, Spool, SpoolWriter};
use crate::{Result, tasks};

pub(in crate::exec) struct Delivered {
    /// They arrive once.
    arriving: tokio::sync::Mutex<Batches>,
    kept: Option<Spool>,
    cores: usize,
}

impl Delivered {
    /// For more than one pass, the rows go to disk first.
    pub(super) async fn new(mut rows: Batches, passes: usize, cores: usize, share: &Share) -> Result<Self> {
        if passes == 1 {
            return Ok(Self { arriving: rows.into(), kept: None, cores });
        }
        let mut kept = SpoolWriter::new(&share.nothing());
        while let Some(batch) = rows.try_next().await? {
            if passes > 0 {
                kept.push(batch)?;
            }
        }
        Ok(Self { arriving: stream::empty().boxed().into(), kept: Some(kept.finish()?), cores })
    }

    /// Gives `consume` every row, even once it has seen enough: the sender counts on that.
    pub(super) async fn scan(
        &self,
        consume: impl Fn(RecordBatch) -> Result<bool> + Send + Sync + 'static,
    ) -> Result<()> {
        let (consume, mut arriving) = (Arc::new(consume), self.arriving.lock().await);
        let kept = self.kept.as_ref().map_or_else(|| stream::empty().boxed(), Spool::read);
        let spawn = move |batch| {
            let consume = Arc::clone(&consume);
            tasks::join(SpawnedTask::spawn(async move { consume(batch) }))
        };
        let rows = std::mem::replace(&mut *arriving, stream::empty().boxed()).chain(kept).boxed();
        rows.map_ok(spawn).try_buffer_unordered(self.cores).try_for_each(|_| future::ok(())).await
    }
}
