//! One statement's view of an index: which of its files exist, and which of them are sound.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use insert_new_common::memory::MemoryBudget;
use insert_new_common::tasks;
use insert_new_delta::log::{DataFile, Snapshot, Table};
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::scan::FileScan;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::context::IndexContext;
use super::coverage::Coverage;
use super::error::IndexFileError;
use super::file::IndexFile;
use super::folder::{IndexFolder, ListedIndexFile};
use super::keys::IndexKeys;
use super::listing::IndexListing;
use crate::Result;

const PIECES_OPENED_AT_ONCE: usize = 16;
/// How often to start over because other writers are replacing pieces.
pub(super) const ATTEMPTS: usize = 3;

/// The index on some keys, as one statement sees it. It need not exist.
pub struct Index {
    pub(super) context: Arc<IndexContext>,
    /// The version that the statement started from.
    pub(super) base: Arc<Snapshot>,
    pub(super) opened: Instant,
    pub(super) state: Mutex<State>,
    pub(super) hits: AtomicUsize,
}

#[derive(Default)]
pub(super) struct State {
    pub listing: IndexListing,
    /// Every index file that was tried, by name.
    pub pieces: BTreeMap<String, Result<Arc<IndexFile>, IndexFileError>>,
    warnings: Vec<String>,
}

impl Index {
    /// Touches no storage.
    pub fn new(
        table: &Arc<Table>,
        base: &Arc<Snapshot>,
        (metadata, keys): (&Arc<TableMetadata>, &[usize]),
        context: &TaskContext,
        budget: &MemoryBudget,
    ) -> Arc<Self> {
        let index_keys = IndexKeys::new(metadata, keys);
        let context = IndexContext {
            folder: IndexFolder::new(table, &index_keys),
            table_id: base.metadata.table_id().to_owned(),
            keys: index_keys,
            scan: FileScan::for_comparing(table, metadata, keys),
            budget: budget.clone(),
            cores: context.session_config().target_partitions().clamp(1, budget.readers()),
            bytes_read: 0.into(),
        };
        Arc::new(Self {
            context: Arc::new(context),
            base: Arc::clone(base),
            opened: Instant::now(),
            state: Mutex::default(),
            hits: 0.into(),
        })
    }

    /// Looks for the index. If the store fails, the statement warns and runs without it.
    pub async fn open(&self) {
        if let Err(error) = self.refresh().await {
            self.warn(format!("the load went without any index, which changes no result: {error}"));
        }
    }

    pub fn exists(&self) -> bool {
        self.state.lock().listing.is_defined
    }

    /// Whether the folder has neither a definition nor any leftover piece.
    pub fn is_absent(&self) -> bool {
        !self.exists() && self.state.lock().listing.names().next().is_none()
    }

    /// Moves this state to an index on `base`. A worker needs that, since its own snapshot lists no files.
    pub fn rebased(&self, base: Arc<Snapshot>) -> Self {
        let state = std::mem::take(&mut *self.state.lock()).into();
        Self { context: Arc::clone(&self.context), base, opened: self.opened, state, hits: 0.into() }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().warnings)
    }

    /// For `EXPLAIN ANALYZE`.
    pub fn metrics(&self, snapshot: &Snapshot) -> [(&'static str, usize); 5] {
        let coverage = self.coverage(&snapshot.files);
        let covered = coverage.covered().count();
        [
            ("index_bytes_read", self.context.bytes_read.load(Relaxed)),
            ("index_files_covered", covered),
            ("index_files_uncovered", snapshot.files.len() - covered),
            ("index_hits", self.hits.load(Relaxed)),
            ("index_pieces", coverage.claims.len()),
        ]
    }

    /// Lists the folder, and opens the pieces that are new.
    pub(super) async fn refresh(&self) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let listing = IndexListing::of(&self.context.folder).await?;
            let is_new = |piece: &&ListedIndexFile| !self.state.lock().pieces.contains_key(&piece.name);
            let new = listing.pieces.values().filter(|_| listing.is_defined).filter(is_new).cloned();
            let open = |listed: ListedIndexFile| {
                let name = listed.name.clone();
                let piece = IndexFile::open(Arc::clone(&self.context), listed);
                let opened = tasks::join(SpawnedTask::spawn(async { Ok(piece.await) }));
                async { (name, opened.await.unwrap_or_else(|error| Err(error.into()))) }
            };
            let opening = stream::iter(new.collect_vec()).map(open).buffered(PIECES_OPENED_AT_ONCE);
            let opened: Vec<_> = opening.collect().await;
            if self.record_listing(listing, opened) {
                break;
            }
        }
        Ok(())
    }

    /// Records a listing and its pieces. False if the folder was changing and should be listed again.
    fn record_listing(
        &self,
        listing: IndexListing,
        opened: Vec<(String, Result<Arc<IndexFile>, IndexFileError>)>,
    ) -> bool {
        let mut is_stable = !opened.iter().any(|(_, piece)| matches!(piece, Err(IndexFileError::Vanished)));
        opened.into_iter().for_each(|(name, piece)| self.record(name, piece));
        // A listing is not atomic, so a piece counts as missing only if two listings in a row lack it.
        for name in listing.missing().filter(|_| listing.is_defined) {
            let was_missing = self.state.lock().listing.missing().contains(name);
            if was_missing {
                self.record(name.clone(), Err(IndexFileError::Missing))
            } else {
                is_stable = false
            }
        }
        self.state.lock().listing = listing;
        is_stable
    }

    pub(super) fn record(&self, name: String, piece: Result<Arc<IndexFile>, IndexFileError>) {
        if let Some(warning) =
            piece.as_ref().err().and_then(|error| error.warning(&self.context.folder.describe(&name)))
        {
            self.warn(warning);
        }
        self.state.lock().pieces.insert(name, piece);
    }

    pub(super) fn warn(&self, warning: String) {
        let warnings = &mut self.state.lock().warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// The coverage of `files` by the pieces that are listed and not known to be unusable.
    pub(super) fn coverage(&self, files: &[Arc<DataFile>]) -> Coverage {
        let state = self.state.lock();
        let sound = state.listing.pieces.keys().filter_map(|name| state.pieces.get(name)?.clone().ok());
        Coverage::new(sound.collect(), &self.context.keys, files)
    }
}
