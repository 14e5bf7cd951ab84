//! The snapshot's side of the anti-join: the batch's keys choose what the scan reads.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::MemoryBudget;
use insert_new_common::tasks;
use insert_new_delta::log::DataFile;
use insert_new_delta::scan::{DeltaScanExec, FileRows, ScanFile, ScanSplit};
use parking_lot::Mutex;

use super::filter::KeyFilter;
use crate::Result;
use crate::extension::ScanCounts;
use crate::index::Index;

/// Footers fetched ahead of the readers.
const FILES_AHEAD: usize = 16;

pub struct SnapshotSide {
    node: DeltaScanExec,
    budget: MemoryBudget,
    pub index: Option<Arc<Index>>,
    /// The paths read so far, and the counts.
    scanned: Arc<Mutex<(HashSet<String>, ScanCounts)>>,
}

/// Rows of a file that a scan would read.
pub struct WantedRows {
    pub file: Arc<DataFile>,
    pub rows: Vec<Range<u64>>,
    /// How much of the file's size they stand for. Zero if the index chose them.
    pub bytes: u64,
}

impl SnapshotSide {
    pub fn new(node: DeltaScanExec, index: Option<Arc<Index>>, budget: &MemoryBudget) -> Self {
        Self { node, budget: budget.clone(), index, scanned: Arc::default() }
    }

    pub fn scanned(&self) -> ScanCounts {
        self.scanned.lock().1
    }

    /// The files that could hold one of the keys, by the log's statistics and then by the index. Opens no data file.
    async fn choose(&self, files: &[Arc<DataFile>], filter: &KeyFilter) -> Vec<ScanFile> {
        let may_match = self.node.scan.may_match(files, filter);
        // Newest first: a rerun's keys are there, and finding them all ends the scan.
        let candidates = files
            .iter()
            .zip(may_match)
            .rev()
            .filter(|(_, may_match)| *may_match)
            .map(|(file, _)| Arc::clone(file));
        match self.index.as_ref().filter(|index| index.exists()) {
            Some(index) => index.narrow(candidates.collect(), filter.keys()).await,
            None => candidates.map(ScanFile::whole).collect(),
        }
    }

    /// What [`scan`](Self::scan) would read. Opens footers at most.
    pub async fn wanted(&self, files: &[Arc<DataFile>], filter: &Arc<KeyFilter>) -> Result<Vec<WantedRows>> {
        let candidates = self.choose(files, filter).await;
        let scan = Arc::clone(&self.node.scan);
        let filter = Arc::clone(filter);
        let narrow = move |part: ScanFile| {
            let scan = Arc::clone(&scan);
            let filter = Arc::clone(&filter);
            let file = Arc::clone(&part.file);
            tasks::join(SpawnedTask::spawn(async move {
                if let FileRows::At(rows) = part.rows {
                    return Ok(WantedRows { file, rows, bytes: 0 });
                }
                let splits = scan.splits(part, Some(filter)).await?;
                let rows = splits.iter().flat_map(ScanSplit::positions).collect();
                Ok(WantedRows { file, rows, bytes: splits.iter().map(ScanSplit::stored_bytes).sum() })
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
        self.read(self.choose(files, filter).await, Some(filter), consume).await
    }

    /// Like [`scan`](Self::scan), for rows that have been chosen already.
    pub async fn read(
        &self,
        candidates: Vec<ScanFile>,
        filter: Option<&Arc<KeyFilter>>,
        consume: impl Fn(RecordBatch) -> Result<bool> + Send + Sync + 'static,
    ) -> Result<()> {
        if candidates.is_empty() {
            return Ok(());
        }
        // The readers take splits from one queue, so that none idles while another has work left.
        let queue = Arc::new(tokio::sync::Mutex::new(self.splits(candidates, filter).fuse()));
        let consume = Arc::new(consume);
        let is_wanted = Arc::new(AtomicBool::new(true));
        let reader = |partition| {
            let splits = stream::unfold(Arc::clone(&queue), |queue| async move {
                let split = queue.lock().await.next().await?;
                Some((split, queue))
            });
            let mut batches = self.node.read(partition, splits.boxed(), self.budget.files.clone());
            let consume = Arc::clone(&consume);
            let is_wanted = Arc::clone(&is_wanted);
            SpawnedTask::spawn(async move {
                while is_wanted.load(Ordering::Relaxed)
                    && let Some(batch) = batches.try_next().await?
                {
                    is_wanted.fetch_and(consume(batch)?, Ordering::Relaxed);
                }
                Ok(())
            })
        };
        let readers = self.node.properties().partitioning.partition_count().min(self.budget.readers());
        tasks::join_all((0..readers).map(reader).collect()).await.map(drop)
    }

    fn splits(
        &self,
        candidates: Vec<ScanFile>,
        filter: Option<&Arc<KeyFilter>>,
    ) -> BoxStream<'static, Result<ScanSplit>> {
        let scan = Arc::clone(&self.node.scan);
        let filter = filter.cloned();
        let open = move |part| {
            tasks::join(SpawnedTask::spawn(
                Arc::clone(&scan).splits(part, filter.clone().map(|filter| filter as _)),
            ))
        };
        let scanned = Arc::clone(&self.scanned);
        let count = move |split: &ScanSplit| {
            let (paths, counts) = &mut *scanned.lock();
            let files = usize::from(paths.insert(split.path().to_owned()));
            *counts += ScanCounts { files, rows: split.rows() as u64, bytes: split.stored_bytes() };
        };
        let opened = stream::iter(candidates).map(open).buffered(FILES_AHEAD);
        opened.map_ok(|splits| stream::iter(splits).map(Ok)).try_flatten().inspect_ok(count).boxed()
    }
}
