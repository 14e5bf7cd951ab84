//! Brings an index up to date: covers files, merges small pieces, and removes useless ones.
//!
//! Writers do this without a lock. Each writes pieces under new names, and removes a piece only once
//! its rows are dead or in another. At worst a race does work twice, or leaves a file uncovered.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future, stream};
use insert_new_common::cancellation::Cancellation;
use insert_new_delta::actions::Add;
use insert_new_delta::log::{DataFile, Snapshot};
use itertools::Itertools;
use tokio::time::Instant;

use super::build::Run;
use super::coverage::{Coverage, FileCoverage, PieceCoverage};
use super::error::IndexFileError;
use super::folder::IndexFolder;
use super::listing::{IndexListing, receipt_of};
use super::merge::{Size, to_merge};
use super::state::Index;
use crate::{Error, Result};

/// A load may spend this long indexing other writers' files, or its own running time if that is longer.
const MIN_BACKFILL_TIME: Duration = Duration::from_secs(2);
const REMOVALS_AT_ONCE: usize = 16;

/// One update of the index for table `version`, with the runs that are waiting to be written.
struct Upkeep<'a> {
    index: &'a Index,
    version: u64,
    pending: Vec<Run>,
    /// The first data file that could not be read. The others are covered all the same.
    unreadable: Option<Error>,
}

impl Index {
    /// Updates the index after a load has committed `added` on top of `checked`, or had nothing to commit.
    pub async fn update_after_commit(&self, checked: &Snapshot, added: &[&Add], cancellation: &Cancellation) {
        let folder = &self.context.folder;
        let work = async {
            // An empty folder means no index. Otherwise list it again, since others may have changed it.
            if self.is_absent() {
                return Ok(());
            }
            self.refresh().await?;
            if !self.exists() {
                return self.remove_leftovers().await;
            }
            let deadline = Instant::now() + self.opened.elapsed().max(MIN_BACKFILL_TIME);
            self.update(checked, added, Some(deadline)).await
        };
        match cancellation.guard(work).await {
            Ok(()) | Err(Error::Cancelled) => {}
            Err(error) => self.warn(format!(
                "the load is done, but the index in {} was not updated, so the next load reads more: {error}",
                folder.describe("")
            )),
        }
    }

    /// Covers one worker's files of the commit at `version`. It removes nothing, since it does not
    /// know which files are live.
    pub async fn cover(&self, added: Vec<Add>, version: u64) -> Result<()> {
        self.refresh().await?;
        if !self.exists() {
            return Ok(());
        }
        let files = added.into_iter().map(DataFile::new).collect_vec();
        let known = self.coverage(&files).files;
        let mut upkeep = Upkeep { index: self, version, pending: Vec::new(), unreadable: None };
        upkeep.cover(files.into_iter().zip(known).collect(), None).await?;
        upkeep.write().await?;
        upkeep.unreadable.map_or(Ok(()), Err)
    }

    /// Removes pieces that have no definition, which a writer that raced with DROP INDEX leaves.
    async fn remove_leftovers(&self) -> Result<()> {
        let names = self.state.lock().listing.names().cloned().collect_vec();
        if !names.is_empty() {
            self.warn(format!(
                "the index in {} was dropped or has lost its definition, so its pieces are removed; \
                 CREATE INDEX makes it again",
                self.context.folder.describe("")
            ));
        }
        remove_pieces(&self.context.folder, names).await?;
        self.context.folder.remove_if_empty();
        Ok(())
    }

    /// Covers `added`, and until `deadline` the files of `checked` too.
    pub(super) async fn update(
        &self,
        checked: &Snapshot,
        added: &[&Add],
        deadline: Option<Instant>,
    ) -> Result<()> {
        let own = added.iter().map(|&add| DataFile::new(add.clone()));
        let live = checked.files.iter().cloned().chain(own).collect_vec();
        let Coverage { claims, files } = self.coverage(&live);
        let mut files = live.into_iter().zip(files).collect_vec();
        let mut own = files.split_off(checked.files.len());
        own.retain(|(_, known)| !known.is_complete());

        // What landed while this statement ran is likely being covered by its own writer.
        let recent: HashSet<_> =
            checked.files_since(Some(&self.base)).iter().map(|f| Arc::as_ptr(f).addr()).collect();
        // A piece that could not be read may already cover other writers' files, so leave those alone.
        let is_in_doubt = deadline.is_some()
            && self.failed_pieces(|error| matches!(error, IndexFileError::Unreachable(_))).next().is_some();
        files.retain(|(file, known)| {
            !(known.is_complete() || is_in_doubt || recent.contains(&Arc::as_ptr(file).addr()))
        });

        let version = checked.version + u64::from(!added.is_empty());
        let mut upkeep = Upkeep { index: self, version, pending: Vec::new(), unreadable: None };
        upkeep.cover(own, None).await?;
        upkeep.cover(files, deadline).await?;
        upkeep.compact(claims).await?;
        upkeep.unreadable.map_or(Ok(()), Err)
    }

    /// The listed pieces whose error passes `test`.
    fn failed_pieces(&self, test: impl Fn(&IndexFileError) -> bool) -> impl Iterator<Item = String> {
        let state = self.state.lock();
        let has_failed =
            |name: &&String| state.pieces.get(*name).is_some_and(|piece| piece.as_ref().is_err_and(&test));
        state.listing.names().filter(has_failed).cloned().collect_vec().into_iter()
    }
}

impl Upkeep<'_> {
    async fn cover(
        &mut self,
        files: Vec<(Arc<DataFile>, FileCoverage)>,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let mut runs = self.index.context.read_files(files);
        let mut rows = self.pending_rows();
        while let Some(run) = runs.next().await {
            match run {
                Ok(run) => {
                    if rows + run.rows() > self.index.context.capacity() {
                        self.write().await?;
                        rows = 0;
                    }
                    rows += run.rows();
                    self.pending.push(run);
                }
                Err(error @ Error::DamagedTable { .. }) => _ = self.unreadable.get_or_insert(error),
                // After a load, one file that is too much for the memory limit must not hold up the rest.
                Err(error) if deadline.is_some() => _ = self.unreadable.get_or_insert(error),
                Err(error) => return Err(error),
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                break;
            }
        }
        Ok(())
    }

    /// Writes the last runs, with the pieces that are due to be merged, and removes what is then useless.
    async fn compact(&mut self, mut claims: Vec<PieceCoverage>) -> Result<()> {
        let index = self.index;
        let version = self.version;
        // Skip pieces of a later table version: their newer files would look removed from ours.
        claims.retain(|PieceCoverage { piece, .. }| {
            piece.description.table_version <= version && index.state.lock().listing.is_settled(&piece.name)
        });
        let (mut useless, claims): (Vec<_>, Vec<_>) =
            claims.into_iter().partition(|claim| claim.parts.is_empty());
        let sizes = claims.iter().map(|claim| Size { stored: claim.piece.layout.rows, live: claim.rows() });
        let new = (!self.pending.is_empty()).then(|| self.pending_rows());
        for position in to_merge(&sizes.collect_vec(), new, index.context.capacity()) {
            match index.context.read_piece(&claims[position]).await {
                Ok(run) => {
                    self.pending.push(run);
                    useless.push(claims[position].clone());
                }
                Err(error) => index.record(claims[position].piece.name.clone(), Err(error)),
            }
        }
        self.write().await?;
        let useless = useless.into_iter().map(|claim| claim.piece.name.clone());
        let names = useless.chain(index.failed_pieces(|error| error.is_final(version))).collect();
        remove_pieces(&index.context.folder, names).await
    }

    fn pending_rows(&self) -> u64 {
        self.pending.iter().map(Run::rows).sum()
    }

    async fn write(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let name = IndexListing::next_name(&self.index.state.lock().listing);
        self.index.context.write_piece(&name, self.version, std::mem::take(&mut self.pending)).await
    }
}

pub(super) async fn remove_pieces(folder: &IndexFolder, names: Vec<String>) -> Result<()> {
    let remove = |name: String| async move {
        folder.delete(&receipt_of(&name)).await?;
        folder.delete(&name).await
    };
    stream::iter(names).map(remove).buffer_unordered(REMOVALS_AT_ONCE).try_for_each(future::ok).await
}
