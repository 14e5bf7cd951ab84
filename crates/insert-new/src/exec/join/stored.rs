//! The anti-join's handle on a scan of the table: it chooses the files, and the leaf reads them.

use std::collections::HashSet;
use std::ops::Range;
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
use crate::delta::{Choice, DataFile, FileScan, Piece};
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
    taken: Arc<Mutex<(HashSet<String>, Read)>>,
}

/// What the scans have taken up so far.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::exec) struct Read {
    pub files: usize,
    pub rows: u64,
    /// How much of the table's size those rows stand for.
    pub bytes: u64,
}

impl std::ops::AddAssign for Read {
    fn add_assign(&mut self, more: Self) {
        *self = Self {
            files: self.files + more.files,
            rows: self.rows + more.rows,
            bytes: self.bytes + more.bytes,
        };
    }
}

/// Stretches of a file that a scan would read.
pub(in crate::exec) struct Wanted {
    pub file: Arc<DataFile>,
    pub rows: Vec<Range<u64>>,
    /// How much of the file's size they stand for. Zero if the index chose them.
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
        Self { leaf, scan, context, budget, index, taken: Arc::default() }
    }

    pub fn read(&self) -> Read {
        self.taken.lock().1
    }

    /// What [`scan`](Self::scan) would read. Opens footers at most.
    pub async fn wanted(&self, files: &[Arc<DataFile>], filter: &Arc<KeyFilter>) -> Result<Vec<Wanted>> {
        let candidates = choose(&self.scan, self.index.as_deref(), files, filter).await;
        let (scan, filter) = (Arc::clone(&self.scan), Arc::clone(filter));
        let narrow = move |choice: Choice| {
            let (scan, filter, file) = (Arc::clone(&scan), Arc::clone(&filter), Arc::clone(&choice.file));
            tasks::join(SpawnedTask::spawn(async move {
                if let Some(rows) = choice.rows {
                    return Ok(Wanted { file, rows, bytes: 0 });
                }
                let pieces = scan.pieces(choice, filter).await?;
                let (rows, bytes) =
                    (pieces.iter().flat_map(Piece::stretches), pieces.iter().map(Piece::stored_bytes));
                Ok(Wanted { file, rows: rows.collect(), bytes: bytes.sum() })
            }))
        };
        stream::iter(candidates).map(narrow).buffered(FILES_AHEAD).boxed().try_collect().await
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
        let (scan, filter, taken) = (Arc::clone(&self.scan), Arc::clone(filter), Arc::clone(&self.taken));
        let open = move |choice| {
            tasks::join(SpawnedTask::spawn(Arc::clone(&scan).pieces(choice, Arc::clone(&filter))))
        };
        let opened = stream::iter(candidates).map(open).buffered(FILES_AHEAD);
        let pieces = opened.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten();
        let pieces = pieces.inspect_ok(move |piece: &Piece| {
            let (files, read) = &mut *taken.lock();
            read.files += usize::from(files.insert(piece.path().to_owned()));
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
