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
use parking_lot::Mutex;

use super::choose::choose;
use crate::delta::{DataFile, FileScan, Piece};
use crate::exec::index::Index;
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
    pub index: Option<Arc<Index>>,
    pub read: Arc<Mutex<Read>>,
}

/// What the scans have taken up so far.
#[derive(Default)]
pub(in crate::exec) struct Read {
    pub files: HashSet<String>,
    pub rows: u64,
    /// How much of the table's size those rows stand for.
    pub bytes: u64,
}

impl Stored {
    pub fn new(
        leaf: &Arc<dyn ExecutionPlan>,
        scan: Arc<FileScan>,
        index: Option<Arc<Index>>,
        context: &Arc<TaskContext>,
        budget: &Budget,
    ) -> Self {
        let (leaf, context, budget) = (Arc::clone(leaf), Arc::clone(context), budget.clone());
        Self { leaf, scan, context, budget, index, read: Arc::default() }
    }

    /// Gives `consume` the stored rows that could match `filter`, on all cores, until it returns false.
    pub async fn scan(
        &self,
        files: &[Arc<DataFile>],
        filter: &Arc<KeyFilter>,
        consume: impl Fn(RecordBatch) -> Result<bool> + Send + Sync + 'static,
    ) -> Result<()> {
        let candidates = choose(&self.scan, self.index.as_deref(), files, filter).await;
        if candidates.is_empty() {
            return Ok(());
        }
        let (scan, filter, read) = (Arc::clone(&self.scan), Arc::clone(filter), Arc::clone(&self.read));
        let open = move |choice| {
            tasks::join(SpawnedTask::spawn(Arc::clone(&scan).pieces(choice, Arc::clone(&filter))))
        };
        let opened = stream::iter(candidates).map(open).buffered(FILES_AHEAD);
        let pieces = opened.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten();
        let pieces = pieces.inspect_ok(move |piece: &Piece| {
            let mut read = read.lock();
            read.files.insert(piece.path().to_owned());
            read.rows += piece.rows() as u64;
            read.bytes += piece.stored_bytes();
        });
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
