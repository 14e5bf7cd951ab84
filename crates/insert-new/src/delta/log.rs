//! Finds a table's latest version.
//!
//! A cached snapshot at version N is only brought forward if its log file N still stands
//! unchanged, the entries after it have no gap, and no later checkpoint exists. Otherwise the
//! log may have been cleaned up or replaced, and the table is loaded afresh.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::object_store::ObjectMeta;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::actions::Action;
use super::snapshot::{Digest, Replay};
use super::turn::TURN_FILE;
use super::{Snapshot, Table};
use crate::{Error, Result};

const CONCURRENT_READS: usize = 32;
/// How often a load starts over because the log changed under it.
const LOAD_ATTEMPTS: usize = 5;

/// The log files from some version on.
#[derive(Debug, Default)]
pub(super) struct Listing {
    pub entries: BTreeMap<u64, ObjectMeta>,
    /// The latest complete checkpoint, with one of its files.
    pub checkpoint: Option<(u64, ObjectMeta)>,
    pub turn_claimed: bool,
    files: Vec<ObjectMeta>,
}

impl Listing {
    fn new(files: Vec<ObjectMeta>) -> Self {
        let mut listing = Self::default();
        let mut parts_seen = HashMap::<(u64, u64), u64>::new();
        for file in &files {
            let mut folders = file.location.parts().rev().skip(1);
            let in_log = folders.next().is_some_and(|folder| folder.as_ref() == "_delta_log");
            let Some(name) = file.location.filename().filter(|_| in_log) else { continue };
            listing.turn_claimed |= name == TURN_FILE;
            let pieces: Vec<&str> = name.split('.').collect();
            let Some(version) = pieces[0].parse().ok().filter(|_| pieces[0].len() == 20) else { continue };
            let complete = match pieces[1..] {
                ["json"] => {
                    listing.entries.insert(version, file.clone());
                    false
                }
                ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => file.size > 0,
                ["checkpoint", _, parts, "parquet"] => parts.parse().is_ok_and(|parts| {
                    let seen = parts_seen.entry((version, parts)).or_default();
                    *seen += 1;
                    *seen == parts
                }),
                _ => false,
            };
            if complete && listing.checkpoint.as_ref().is_none_or(|(latest, _)| *latest < version) {
                listing.checkpoint = Some((version, file.clone()));
            }
        }
        Self { files, ..listing }
    }

    pub fn latest(&self) -> Option<(u64, &ObjectMeta)> {
        let checkpoint = self.checkpoint.as_ref().map(|(version, file)| (*version, file));
        let entry = self.entries.last_key_value().map(|(version, file)| (*version, file));
        checkpoint.into_iter().chain(entry).max_by_key(|(version, _)| *version)
    }

    fn first_gap(&self, from: u64) -> Option<u64> {
        (from..=self.latest()?.0).find(|version| !self.entries.contains_key(version))
    }

    /// Whether `base`'s log file is unchanged. `None` if it is gone.
    pub fn anchors(&self, base: &Snapshot) -> Option<bool> {
        let (now, then) =
            (self.files.iter().find(|file| file.location == base.anchor.location)?, &base.anchor);
        Some(match (&now.e_tag, &then.e_tag) {
            (Some(now), Some(then)) => now == then,
            _ => (now.size, now.last_modified) == (then.size, then.last_modified),
        })
    }

    pub fn has_checkpoint_after(&self, version: u64) -> bool {
        self.checkpoint.as_ref().is_some_and(|(checkpoint, _)| *checkpoint > version)
    }

    /// Whether the listed entries carry on from `base`.
    pub fn continues(&self, base: &Snapshot) -> bool {
        self.anchors(base) == Some(true)
            && !self.has_checkpoint_after(base.version)
            && self.first_gap(base.version + 1).is_none()
    }
}

/// The table as it is now.
#[derive(Debug)]
pub(crate) struct Latest {
    /// `None` if there is no table.
    pub snapshot: Option<Arc<Snapshot>>,
    /// Whether a starving writer has asked the others to wait.
    pub turn_claimed: bool,
}

impl Table {
    pub async fn refresh(&self) -> Result<Latest> {
        let cached = self.cached.lock().clone();
        let mut latest = None;
        if let Some(base) = cached {
            let tail = self.tail(&base).await?;
            if tail.continues(&base) {
                let snapshot = match tail.latest() {
                    Some((version, _)) if version > base.version => {
                        self.replay(Replay::after(&base), base.version + 1, &tail).await?
                    }
                    _ => Some(base),
                };
                latest = snapshot.map(|s| Latest { snapshot: Some(s), turn_claimed: tail.turn_claimed });
            }
        }
        let latest = match latest {
            Some(latest) => latest,
            None => self.load().await?,
        };
        self.cached.lock().clone_from(&latest.snapshot);
        Ok(latest)
    }

    /// Whether the folder has a log, readable or not.
    pub async fn exists(&self) -> Result<bool> {
        if let Some(anchor) = self.cached_anchor()
            && self.head(&anchor).await?.is_some()
        {
            return Ok(true);
        }
        Ok(!self.is_local_file() && self.list(self.last_checkpoint().await?).await?.latest().is_some())
    }

    fn cached_anchor(&self) -> Option<datafusion::object_store::path::Path> {
        self.cached.lock().as_ref().map(|snapshot| snapshot.anchor.location.clone())
    }

    /// The log from `base` on.
    pub(super) async fn tail(&self, base: &Snapshot) -> Result<Listing> {
        if !self.store.is_local() {
            return self.list(Some(base.version)).await;
        }
        // A disk lists the whole folder whatever the offset, so ask for each name instead.
        let mut files = Vec::new();
        let mut misses = 0;
        for version in base.version + 1.. {
            match self.head(&self.entry_path(version)).await? {
                Some(file) => files.push(file),
                None if misses == 0 => misses += 1,
                None => break,
            }
        }
        files.extend(self.head(&self.log_folder().join(TURN_FILE)).await?);
        files.extend(self.head(&base.anchor.location).await?);
        let probed = Listing::new(files);
        if probed.continues(base) && self.last_checkpoint().await? <= Some(base.version) {
            return Ok(probed);
        }
        self.list(Some(base.version)).await
    }

    pub(super) async fn list(&self, from: Option<u64>) -> Result<Listing> {
        let (objects, folder) = (&self.store.objects, self.log_folder());
        let files = match from {
            Some(version) => {
                objects.list_with_offset(Some(&folder), &folder.clone().join(format!("{version:020}")))
            }
            None => objects.list(Some(&folder)),
        };
        Ok(Listing::new(files.try_collect().await.map_err(|error| self.failed("list", &error))?))
    }

    /// Only a hint: it may be missing, stale or torn.
    async fn last_checkpoint(&self) -> Result<Option<u64>> {
        let hint = self.get(&self.log_folder().join("_last_checkpoint")).await?;
        Ok(hint.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()?["version"].as_u64()))
    }

    /// A listing is not atomic, so what looks like damage counts only if it persists.
    async fn load(&self) -> Result<Latest> {
        let mut attempts = 1;
        loop {
            match self.load_once().await {
                Err(Error::DamagedTable { .. }) if attempts < LOAD_ATTEMPTS => attempts += 1,
                result => return result,
            }
        }
    }

    async fn load_once(&self) -> Result<Latest> {
        let hint = self.last_checkpoint().await?;
        let mut listing = self.list(hint).await?;
        if hint.is_some() && listing.checkpoint.is_none() {
            listing = self.list(None).await?;
        }
        let turn_claimed = listing.turn_claimed;
        if listing.latest().is_none() {
            return Ok(Latest { snapshot: None, turn_claimed });
        }
        let checkpoint = listing.checkpoint.as_ref().map(|(version, _)| *version);
        let from = checkpoint.map_or(0, |version| version + 1);
        if let Some(version) = listing.first_gap(from) {
            return Err(self.damaged(format!("its log lacks the entry {version:020}.json")));
        }
        let start = match checkpoint {
            Some(version) => self.read_checkpoint(version).await?,
            None => Replay::default(),
        };
        match self.replay(start, from, &listing).await? {
            Some(snapshot) => Ok(Latest { snapshot: Some(snapshot), turn_claimed }),
            None => Err(self.damaged("entries of its log keep vanishing")),
        }
    }

    /// `None` if an entry vanished after it was listed.
    async fn replay(
        &self,
        mut replay: Replay,
        from: u64,
        listing: &Listing,
    ) -> Result<Option<Arc<Snapshot>>> {
        let Some((latest, anchor)) = listing.latest() else { return Ok(None) };
        let read = |version| async move { Ok::<_, Error>((version, self.read_entry(version).await?)) };
        let mut entries = stream::iter(from..=latest).map(read).buffered(CONCURRENT_READS);
        while let Some((version, actions)) = entries.try_next().await? {
            let Some(actions) = actions else { return Ok(None) };
            replay.apply(version, actions);
        }
        replay.finish(self, latest, anchor.clone()).map(Some)
    }

    pub(super) async fn read_entry(&self, version: u64) -> Result<Option<(Vec<Action>, Digest)>> {
        let bytes = self.get(&self.entry_path(version)).await?;
        bytes.map(|bytes| self.parse_entry(version, &bytes)).transpose()
    }

    pub(super) fn parse_entry(&self, version: u64, bytes: &[u8]) -> Result<(Vec<Action>, Digest)> {
        Action::parse_entry(bytes)
            .map(|actions| (actions, Sha256::digest(bytes).into()))
            .map_err(|problem| self.damaged(format!("the log entry _delta_log/{version:020}.json {problem}")))
    }
}
