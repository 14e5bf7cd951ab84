//! The anti-join's handle on a scan of the table: it chooses the files, and the leaf reads them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::delta::{DataFile, FileScan, Piece};
use crate::exec::memory::{Budget, Share};
use crate::exec::run::attach_alone;
use crate::keys::KeyFilter;
use crate::{Result, tasks};

/// Footers fetched ahead of the readers.
const FILES_AHEAD: usize = 8;

/// One scan's work, which the leaf's partitions take piece by piece.
pub(in crate::exec) struct ScanQueue {
    pub pieces: tokio::sync::Mutex<BoxStream<'static, Result<Piece>>>,
    pub memory: Share,
}

pub(in crate::exec) struct Stored {
    leaf: Arc<dyn ExecutionPlan>,
    scan: Arc<FileScan>,
    context: Arc<TaskContext>,
    budget: Budget,
    files_read: Arc<Mutex<HashSet<String>>>,
}

impl Stored {
    pub fn new(
        leaf: &Arc<dyn ExecutionPlan>,
        scan: Arc<FileScan>,
        context: &Arc<TaskContext>,
        budget: &Budget,
    ) -> Self {
        let (leaf, context, budget) = (Arc::clone(leaf), Arc::clone(context), budget.clone());
        Self { leaf, scan, context, budget, files_read: Arc::default() }
    }

    pub fn files_read(&self) -> usize {
        self.files_read.lock().len()
    }

    /// Gives `consume` the stored rows that could match `filter`, on all cores, until it returns false.
    pub async fn scan(
        &self,
        files: &[Arc<DataFile>],
        filter: &Arc<KeyFilter>,
        consume: impl Fn(RecordBatch) -> Result<bool> + Send + Sync + 'static,
    ) -> Result<()> {
        // Newest first: a rerun's keys are there, and finding them all ends the scan.
        let candidates =
            files.iter().rev().filter(|file| self.scan.needs(file, filter)).cloned().collect_vec();
        if candidates.is_empty() {
            return Ok(());
        }
        let (scan, filter, files_read) =
            (Arc::clone(&self.scan), Arc::clone(filter), Arc::clone(&self.files_read));
        let open =
            move |file| tasks::join(SpawnedTask::spawn(Arc::clone(&scan).pieces(file, Arc::clone(&filter))));
        let opened = stream::iter(candidates).map(open).buffered(FILES_AHEAD);
        let pieces = opened.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten();
        let pieces =
            pieces.inspect_ok(move |piece: &Piece| _ = files_read.lock().insert(piece.path().to_owned()));
        let queue = ScanQueue { pieces: pieces.fuse().boxed().into(), memory: self.budget.files.clone() };
        let context = attach_alone(&self.context, Arc::new(queue));

        let (consume, wanted) = (Arc::new(consume), Arc::new(AtomicBool::new(true)));
        let reader = |partition| {
            let batches = self.leaf.execute(partition, Arc::clone(&context));
            let (consume, wanted) = (Arc::clone(&consume), Arc::clone(&wanted));
            SpawnedTask::spawn(async move {
                let mut batches = batches?;
                while wanted.load(Ordering::Relaxed)
                    && let Some(batch) = batches.try_next().await?
                {
                    wanted.fetch_and(consume(batch)?, Ordering::Relaxed);
                }
                Ok(())
            })
        };
        let readers = self.leaf.output_partitioning().partition_count().min(self.budget.readers);
        tasks::join_all((0..readers).map(reader).collect()).await.map(drop)
    }
}
