//! Builds snapshots from the log, and caches the latest.
//!
//! A cached snapshot at version N is brought forward only if log file N is unchanged, the entries
//! after it have no gap, and no later checkpoint exists. Otherwise the log may have been cleaned
//! up or replaced, and the table is loaded afresh.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::{Error, Result};
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};

use super::checkpoint::{ReadableLog, STATE};
use super::segment::LogSegment;
use super::snapshot::{CommitDigest, Replay, Snapshot};
use crate::actions::Action;
use crate::expression::Dialect;
use crate::store::TableRoot;

pub(super) const CONCURRENT_READS: usize = 32;
/// How often a load starts over because the log changed under it.
const LOAD_ATTEMPTS: usize = 5;

/// A table's folder, and the last snapshot that was read from it.
pub struct Table {
    root: TableRoot,
    /// Verified against the log before each use.
    pub(crate) cached: Mutex<Option<Arc<Snapshot>>>,
    /// What the log said of doubtful constraints, by the table's id, the property and its value.
    pub(super) dialects: Mutex<HashMap<[String; 3], Dialect>>,
}

/// The table as it is now.
#[derive(Debug)]
pub struct Latest {
    /// `None` if there is no table.
    pub snapshot: Option<Arc<Snapshot>>,
    /// Whether a writer holds the commit lease.
    pub(crate) is_leased: bool,
}

impl Table {
    pub(crate) fn new(root: TableRoot) -> Self {
        Self { root, cached: Mutex::default(), dialects: Mutex::default() }
    }

    pub async fn refresh(&self) -> Result<Latest> {
        let cached = self.cached.lock().clone();
        let advanced = match cached {
            Some(base) => self.advance(base).await?,
            None => None,
        };
        let latest = match advanced {
            Some(latest) => latest,
            None => self.load(u64::MAX).await?,
        };
        self.cached.lock().clone_from(&latest.snapshot);
        Ok(latest)
    }

    /// The version that was last read, however long ago. Touches no storage.
    pub fn last_read(&self) -> Option<Arc<Snapshot>> {
        self.cached.lock().clone()
    }

    /// Whether the folder has a log, readable or not.
    pub async fn exists(&self) -> Result<bool> {
        let anchor = self.cached.lock().as_ref().map(|snapshot| snapshot.anchor.location.clone());
        if let Some(anchor) = anchor
            && self.head(&anchor).await?.is_some()
        {
            return Ok(true);
        }
        Ok(!self.is_local_file() && self.list_since_checkpoint(u64::MAX).await?.latest().is_some())
    }

    /// Replays the commits after `base`. `None` if the table must be loaded afresh instead.
    async fn advance(&self, base: Arc<Snapshot>) -> Result<Option<Latest>> {
        let segment = self.list_since(&base).await?;
        let snapshot = match segment.latest() {
            _ if !segment.continues(&base) => None,
            Some((version, _)) if version > base.version => {
                self.replay(Replay::after(&base), base.version + 1, &segment).await?
            }
            _ => Some(base),
        };
        Ok(snapshot.map(|snapshot| Latest { snapshot: Some(snapshot), is_leased: segment.is_leased }))
    }

    /// Loads the latest version up to `until`, without the cache. A listing is not atomic, so the log
    /// is reported as damaged only if several attempts agree.
    pub(crate) async fn load(&self, until: u64) -> Result<Latest> {
        let mut attempts = 1;
        loop {
            match self.load_once(until).await {
                Err(Error::DamagedTable { .. }) if attempts < LOAD_ATTEMPTS => attempts += 1,
                result => return result,
            }
        }
    }

    async fn load_once(&self, until: u64) -> Result<Latest> {
        let ReadableLog { segment, checkpoint, damaged } = self.readable_log(until, STATE).await?;
        let is_leased = segment.is_leased;
        let Some((latest, _)) = segment.latest() else { return Ok(Latest { snapshot: None, is_leased }) };
        let mut from = segment.last_checkpoint().map_or(0, |version| version + 1);
        if let Some(version) = segment.first_gap(from) {
            return Err(self.damaged(format!("its log lacks the entry {version:020}.json")));
        }
        let mut start = Replay::default();
        if let Some(version) = segment.last_checkpoint() {
            start = Replay::of_checkpoint(version, checkpoint);
            // Checkpoints omit the in-commit timestamp, which the next commit must exceed.
            if version == latest && start.has_in_commit_timestamps() && segment.entries.contains_key(&version)
            {
                from = version;
            }
        }
        match self.replay(start.passing_over(damaged), from, &segment).await? {
            Some(snapshot) => Ok(Latest { snapshot: Some(snapshot), is_leased }),
            None => Err(self.damaged("entries of its log keep vanishing")),
        }
    }

    /// Applies the entries of `segment` from version `from` on. `None` if one vanished after it was listed.
    pub(crate) async fn replay(
        &self,
        mut replay: Replay,
        from: u64,
        segment: &LogSegment,
    ) -> Result<Option<Arc<Snapshot>>> {
        let Some((latest, anchor)) = segment.latest() else { return Ok(None) };
        let read = |version| async move { Ok::<_, Error>((version, self.read_entry(version).await?)) };
        let mut entries = stream::iter(from..=latest).map(read).buffered(CONCURRENT_READS);
        while let Some((version, entry)) = entries.try_next().await? {
            let Some(entry) = entry else { return Ok(None) };
            replay.apply(version, entry);
        }
        replay.finish(self, latest, anchor.clone()).map(Some)
    }

    pub(crate) async fn read_entry(&self, version: u64) -> Result<Option<(Vec<Action>, CommitDigest)>> {
        let bytes = self.get(&self.entry_path(version)).await?;
        bytes.map(|bytes| self.parse_entry(version, &bytes)).transpose()
    }

    pub(crate) fn parse_entry(&self, version: u64, bytes: &[u8]) -> Result<(Vec<Action>, CommitDigest)> {
        Action::parse_lines(bytes)
            .map(|actions| (actions, Sha256::digest(bytes).into()))
            .map_err(|problem| self.damaged(format!("the log entry _delta_log/{version:020}.json {problem}")))
    }
}

impl Deref for Table {
    type Target = TableRoot;

    fn deref(&self) -> &TableRoot {
        &self.root
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.root, f)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.root, f)
    }
}
