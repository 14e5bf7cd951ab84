//! The key index: which rows of which data files could hold a key.
//!
//! An index is a set of immutable pieces. Each maps hashes to the physical rows of some data files.
//! A load asks it about the files that statistics leave, and reads what it gives:
//!
//! ```text
//! covered, no hit     not read; every block that could have held a hit passed its checksum
//! covered, with hits  just those rows are read, less the deleted, and compared as any others are
//! not covered         read as it would be without an index, and covered after the commit
//! ```
//!
//! So the index never says that a key is present, and nothing in it needs to be up to date.

mod build;
mod coverage;
mod flaw;
mod format;
mod listing;
mod lookup;
mod manage;
mod merge;
mod piece;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::coverage::Coverage;
use self::flaw::Flaw;
use self::listing::Listing;
pub(super) use self::lookup::ROWS_PER_KEY;
pub(crate) use self::manage::{create_index, drop_index, indexes};
use self::piece::Piece;
use super::memory::Budget;
use crate::delta::{DataFile, Definition, FileScan, IndexFolder, IndexKeys, Listed, Snapshot, Table};
use crate::{Result, tasks};

const PIECES_OPENED_AT_ONCE: usize = 16;
/// How often to start over because other writers are replacing pieces.
const ATTEMPTS: usize = 3;

/// The index on some keys, as one statement sees it. It need not exist.
pub(super) struct Index {
    site: Arc<Site>,
    /// The version that the statement started from.
    base: Arc<Snapshot>,
    opened: Instant,
    state: Mutex<State>,
    hits: AtomicUsize,
}

/// Where an index is, and what there is to read and write it with.
struct Site {
    folder: IndexFolder,
    table_id: String,
    keys: IndexKeys,
    scan: Arc<FileScan>,
    budget: Budget,
    cores: usize,
    bytes_read: AtomicUsize,
}

#[derive(Default)]
struct State {
    listing: Listing,
    /// Every piece that was tried, by name.
    pieces: BTreeMap<String, Result<Arc<Piece>, Flaw>>,
    warnings: Vec<String>,
}

impl Index {
    /// Touches no storage.
    pub fn new(
        table: &Arc<Table>,
        base: &Arc<Snapshot>,
        (definition, keys): (&Definition, &[usize]),
        context: &TaskContext,
        budget: &Budget,
    ) -> Arc<Self> {
        let index_keys = IndexKeys::new(definition, keys);
        let site = Site {
            folder: table.index_folder(&index_keys),
            table_id: base.definition.table_id().to_owned(),
            keys: index_keys,
            scan: FileScan::new(table, definition, keys, keys.len()),
            budget: budget.clone(),
            cores: context.session_config().target_partitions().clamp(1, budget.readers),
            bytes_read: 0.into(),
        };
        let (site, base) = (Arc::new(site), Arc::clone(base));
        Arc::new(Self { site, base, opened: Instant::now(), state: Mutex::default(), hits: 0.into() })
    }

    /// Looks for the index. If the store does not say, the statement goes without.
    pub async fn open(&self) {
        if let Err(error) = self.refresh().await {
            self.warn(format!("the load went without any index, which changes no result: {error}"));
        }
    }

    pub fn exists(&self) -> bool {
        self.state.lock().listing.is_defined
    }

    /// Whether there is not even a piece left of it.
    pub fn is_absent(&self) -> bool {
        !self.exists() && self.state.lock().listing.names().next().is_none()
    }

    /// Moves all that is known into an index that has the files of `base`, which a worker's lacks.
    pub fn rebased(&self, base: Arc<Snapshot>) -> Self {
        let state = std::mem::take(&mut *self.state.lock()).into();
        Self { site: Arc::clone(&self.site), base, opened: self.opened, state, hits: 0.into() }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().warnings)
    }

    /// For `EXPLAIN ANALYZE`.
    pub fn metrics(&self, snapshot: &Snapshot) -> [(&'static str, usize); 5] {
        let coverage = self.coverage(&snapshot.files);
        let covered = coverage.covered().count();
        [
            ("index_bytes_read", self.site.bytes_read.load(Relaxed)),
            ("index_files_covered", covered),
            ("index_files_uncovered", snapshot.files.len() - covered),
            ("index_hits", self.hits.load(Relaxed)),
            ("index_pieces", coverage.claims.len()),
        ]
    }

    /// Lists the folder, and opens the pieces that are new.
    async fn refresh(&self) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let listing = Listing::of(&self.site.folder).await?;
            let is_new = |piece: &&Listed| !self.state.lock().pieces.contains_key(&piece.name);
            let new = listing.pieces.values().filter(|_| listing.is_defined).filter(is_new).cloned();
            let open = |listed: Listed| {
                let (name, piece) = (listed.name.clone(), Piece::open(Arc::clone(&self.site), listed));
                let opened = tasks::join(SpawnedTask::spawn(async { Ok(piece.await) }));
                async { (name, opened.await.unwrap_or_else(|error| Err(error.into()))) }
            };
            let opening = stream::iter(new.collect_vec()).map(open).buffered(PIECES_OPENED_AT_ONCE);
            let opened: Vec<_> = opening.collect().await;
            if self.take_in(listing, opened) {
                break;
            }
        }
        Ok(())
    }

    /// False if the folder was changing, so that another look would tell more.
    fn take_in(&self, listing: Listing, opened: Vec<(String, Result<Arc<Piece>, Flaw>)>) -> bool {
        let mut is_steady = !opened.iter().any(|(_, piece)| matches!(piece, Err(Flaw::Vanished)));
        opened.into_iter().for_each(|(name, piece)| self.record(name, piece));
        // A listing is not atomic, so a piece is missing only if two in a row say so.
        for name in listing.missing().filter(|_| listing.is_defined) {
            let was_missing = self.state.lock().listing.missing().contains(name);
            if was_missing { self.record(name.clone(), Err(Flaw::Missing)) } else { is_steady = false }
        }
        self.state.lock().listing = listing;
        is_steady
    }

    fn record(&self, name: String, piece: Result<Arc<Piece>, Flaw>) {
        if let Some(warning) =
            piece.as_ref().err().and_then(|flaw| flaw.warning(&self.site.folder.describe(&name)))
        {
            self.warn(warning);
        }
        self.state.lock().pieces.insert(name, piece);
    }

    fn warn(&self, warning: String) {
        let warnings = &mut self.state.lock().warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// By the pieces that are listed and, as far as is known, sound.
    fn coverage(&self, files: &[Arc<DataFile>]) -> Coverage {
        let state = self.state.lock();
        let sound = state.listing.pieces.keys().filter_map(|name| state.pieces.get(name)?.clone().ok());
        Coverage::new(sound.collect(), &self.site.keys, files)
    }
}
