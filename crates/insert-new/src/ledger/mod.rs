//! The record of which source files have been loaded into a table.
//!
//! A ledger is a folder of immutable segments beside the log. Keys make a second reading of a file harmless, so a
//! ledger may forget, but must never claim a file whose rows the table was not given. Hence:
//!
//! - A segment is written only after the commit, and names the table's id.
//! - An entry counts only while every commit since is known not to have restored an earlier version.
//!
//! Each load writes one segment that takes in the smaller ones, so their number grows with the logarithm of the
//! entries. Any set of segments is a valid ledger, so racing writers need no agreement.

mod folder;
mod segment;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use insert_new_common::Notices;
use insert_new_delta::log::{Snapshot, Table};
use itertools::Itertools;

pub use self::folder::SegmentCache;
use self::folder::{LedgerFolder, Listed};
use self::segment::{Coverage, Segment};
pub use self::segment::{FileEntry, Load};
use crate::{NoticeKind, Result};

/// A segment with fewer entries is always taken into the next.
const SMALL_SEGMENT: usize = 64;
/// How long a file that has left its folder is remembered at least.
const KEPT_AFTER_LOAD: TimeDelta = TimeDelta::days(30);

#[derive(Debug)]
pub struct Ledger {
    table: Arc<Table>,
    pub name: String,
    folder: LedgerFolder,
    /// The sound segments of this table.
    segments: Vec<Listed>,
    /// The names of the others, which the next write removes.
    useless: Vec<String>,
    /// `None` if there is no table yet.
    coverage: Option<(String, Coverage)>,
    /// Whether the segments' own coverage ends before a checkpoint, and so depends on entries that may be removed.
    is_behind: bool,
}

/// What a statement adds to a ledger, if it succeeds.
#[derive(Debug)]
pub struct PendingLoad {
    pub ledger: Ledger,
    /// The path or pattern that was listed, as a URL.
    pub source: String,
    pub files: Vec<FileEntry>,
    /// The fingerprints of all files that it has now.
    pub listed: HashSet<u64>,
}

/// The statement that read the files.
pub(crate) struct Run<'a> {
    pub id: &'a str,
    pub table_id: &'a str,
    /// The first and the last version that its keys were checked against.
    pub read_version: u64,
    pub checked: Option<&'a Snapshot>,
    /// The version that has its rows.
    pub version: u64,
}

impl Ledger {
    /// `base` is the version that the statement reads.
    pub async fn open(
        table: &Arc<Table>,
        base: Option<&Arc<Snapshot>>,
        name: String,
        cache: &SegmentCache,
        notices: &Notices,
    ) -> Result<Self> {
        let folder = LedgerFolder::new(table, &name);
        let mut ledger = Self {
            table: Arc::clone(table),
            name,
            folder,
            segments: Vec::new(),
            useless: Vec::new(),
            coverage: None,
            is_behind: false,
        };
        let Some(mut snapshot) = base.cloned() else { return Ok(ledger) };
        let (listed, damaged) = ledger.folder.read(cache, notices).await?;
        let table_id = snapshot.metadata.table_id().to_owned();
        // A rival may have loaded since the statement read the log.
        if listed.iter().any(|listed| listed.segment.coverage.through > snapshot.version) {
            let latest = table.refresh().await?.snapshot;
            snapshot = latest
                .filter(|latest| latest.metadata.table_id() == table_id)
                .ok_or_else(|| table.dropped())?;
        }
        let fits = |listed: &Listed| {
            listed.segment.table_id == table_id && listed.segment.coverage.through <= snapshot.version
        };
        let (segments, foreign): (Vec<_>, Vec<_>) = listed.into_iter().partition(fits);
        ledger.useless = foreign.into_iter().map(|listed| listed.name).chain(damaged).collect();

        let stored = Coverage::unite(segments.iter().map(|listed| &listed.segment.coverage));
        ledger.is_behind = stored.as_ref().is_some_and(|stored| stored.through < snapshot.replayed_from());
        let mut coverage = stored.unwrap_or_else(|| Coverage::at(snapshot.version));
        if !coverage.extend(table, &snapshot).await? {
            let message = format!(
                "the log of '{table}' has been cleaned up past the last run of ledger '{}', so a RESTORE cannot be \
                 ruled out, and its files are read again. Run loads more often than delta.logRetentionDuration",
                ledger.name
            );
            notices.warn(NoticeKind::Ledger, message);
        }
        Ok(Self { segments, coverage: Some((table_id, coverage)), ..ledger })
    }

    /// Every ledger of a table.
    pub async fn all(table: &Arc<Table>, snapshot: &Arc<Snapshot>, notices: &Notices) -> Result<Vec<Self>> {
        let cache = SegmentCache::default();
        let mut ledgers = Vec::new();
        for name in LedgerFolder::names(table, &cache, notices).await? {
            ledgers.push(Self::open(table, Some(snapshot), name, &cache, notices).await?);
        }
        Ok(ledgers)
    }

    /// Whether this version of a file has been loaded or, if `or_quarantined`, set aside.
    pub fn has(&self, file: &FileEntry, or_quarantined: bool) -> bool {
        let fingerprint = file.fingerprint();
        let mut found = self.segments.iter().filter_map(|listed| listed.segment.find(file, fingerprint));
        found.any(|(load, entry)| self.holds(load) && (or_quarantined || !entry.quarantined))
    }

    /// Each file that counts as loaded, with its last load.
    pub fn entries(&self) -> Vec<(&Load, &FileEntry)> {
        latest_entries(self.loads(&self.segments).collect())
    }

    fn holds(&self, load: &Load) -> bool {
        self.coverage.as_ref().is_some_and(|(_, coverage)| coverage.keeps(load))
    }

    fn loads<'a>(&'a self, segments: impl IntoIterator<Item = &'a Listed>) -> impl Iterator<Item = &'a Load> {
        segments.into_iter().flat_map(|listed| &listed.segment.loads).filter(|load| self.holds(load))
    }
}

impl PendingLoad {
    /// `is_set_aside` tells the files that went to the quarantine, by their names.
    pub(crate) async fn record(&self, run: &Run<'_>, is_set_aside: impl Fn(&str) -> bool) -> Result<()> {
        let ledger = &self.ledger;
        if self.files.is_empty() && !ledger.is_behind {
            return Ok(());
        }
        let mut coverage = match &ledger.coverage {
            Some((table_id, coverage)) if table_id == run.table_id => coverage.clone(),
            // A DataFrame was planned before its table was made again.
            Some(_) => return Ok(()),
            None => Coverage::at(run.read_version),
        };
        if let Some(checked) = run.checked {
            coverage.extend(&ledger.table, checked).await?;
        }
        coverage.through = coverage.through.max(run.version);

        let mut size = self.files.len();
        let mut absorbed = Vec::new();
        for listed in ledger.segments.iter().sorted_by_key(|listed| listed.segment.len()) {
            let has_void_loads = listed.segment.loads.iter().any(|load| !ledger.holds(load));
            if listed.segment.len() <= SMALL_SEGMENT.max(2 * size) || has_void_loads {
                size += listed.segment.len();
                absorbed.push(listed);
            }
        }
        let marked = |file: &FileEntry| FileEntry { quarantined: is_set_aside(&file.name), ..file.clone() };
        let load = Load {
            run: run.id.to_owned(),
            read_version: run.read_version,
            version: run.version,
            loaded_at: Utc::now().timestamp_millis(),
            source: self.source.clone(),
            files: self.files.iter().map(marked).collect(),
        };
        let mut entries = latest_entries(ledger.loads(absorbed.iter().copied()).chain([&load]).collect());
        let cutoff = (Utc::now() - KEPT_AFTER_LOAD).timestamp_millis();
        entries.retain(|(load, file)| {
            load.loaded_at > cutoff || load.source != self.source || self.listed.contains(&file.fingerprint())
        });
        let segment = Segment::of_entries(run.table_id, &ledger.name, coverage, &entries);
        ledger.folder.write(&segment).await?;
        ledger.folder.remove(absorbed.iter().map(|listed| &listed.name).chain(&ledger.useless)).await
    }
}

/// The entries of `loads` in the order of loading, without those that a later load repeats.
fn latest_entries(mut loads: Vec<&Load>) -> Vec<(&Load, &FileEntry)> {
    loads.sort_by_key(|load| (load.version, load.loaded_at));
    let entries =
        loads.into_iter().flat_map(|load| load.files.iter().map(move |file| (load, file))).collect_vec();
    let last: HashMap<_, _> =
        entries.iter().enumerate().map(|(at, (_, file))| (file.identity(), at)).collect();
    last.into_values().sorted().map(|at| entries[at]).collect()
}
