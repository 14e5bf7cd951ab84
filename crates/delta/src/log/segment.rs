//! Lists the log. This is the only place that does.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;

use datafusion::object_store::ObjectMeta;
use futures::TryStreamExt;
use insert_new_common::Result;
use itertools::Itertools;
use serde_json::Value;

use super::snapshot::Snapshot;
use crate::store::TableRoot;

/// In the log's folder while a writer holds the commit lease.
pub(crate) const LEASE_FILE: &str = "_insert_new_turn";

/// The log's files from some version on.
#[derive(Debug, Clone, Default)]
pub(crate) struct LogSegment {
    pub entries: BTreeMap<u64, ObjectMeta>,
    /// The files of each complete checkpoint.
    pub checkpoints: BTreeMap<u64, Vec<ObjectMeta>>,
    pub is_leased: bool,
    files: Vec<ObjectMeta>,
}

impl LogSegment {
    fn new(files: Vec<ObjectMeta>) -> Self {
        let mut segment = Self::default();
        let mut parts_seen = HashMap::<(u64, usize), Vec<ObjectMeta>>::new();
        for file in &files {
            let in_log =
                file.location.parts().nth_back(1).is_some_and(|folder| folder.as_ref() == "_delta_log");
            let Some(name) = file.location.filename().filter(|_| in_log) else { continue };
            segment.is_leased |= name == LEASE_FILE;
            let words: Vec<&str> = name.split('.').collect();
            let Some(version) = words[0].parse().ok().filter(|_| words[0].len() == 20) else { continue };
            match words[1..] {
                ["json"] => drop(segment.entries.insert(version, file.clone())),
                ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] if file.size > 0 => {
                    segment.checkpoints.entry(version).or_insert_with(|| vec![file.clone()]);
                }
                ["checkpoint", _, parts, "parquet"] if let Ok(parts) = parts.parse() => {
                    let seen = parts_seen.entry((version, parts)).or_default();
                    seen.push(file.clone());
                    if seen.len() == parts {
                        seen.sort_by(|a, b| a.location.cmp(&b.location));
                        segment.checkpoints.entry(version).or_insert_with(|| seen.clone());
                    }
                }
                _ => {}
            }
        }
        Self { files, ..segment }
    }

    /// Drops the commits and checkpoints after `version`.
    pub fn truncate(&mut self, version: u64) {
        self.entries.retain(|&listed, _| listed <= version);
        self.checkpoints.retain(|&listed, _| listed <= version);
    }

    /// The entries, checkpoints and checksums of the versions before `version`, oldest first.
    pub fn files_before(&self, version: u64) -> Vec<&ObjectMeta> {
        // Hadoop's checksum of a file has that file's name after a dot.
        let version_of = |file: &ObjectMeta| {
            let in_log =
                file.location.parts().nth_back(1).is_some_and(|folder| folder.as_ref() == "_delta_log");
            let digits = file.location.filename()?.trim_start_matches('.').split('.').next()?;
            digits.parse::<u64>().ok().filter(|&found| in_log && digits.len() == 20 && found < version)
        };
        self.files
            .iter()
            .filter(|file| version_of(file).is_some())
            .sorted_by_key(|file| version_of(file))
            .collect()
    }

    pub fn last_checkpoint(&self) -> Option<u64> {
        self.checkpoints.keys().next_back().copied()
    }

    /// The latest version, and a log file of that version.
    pub fn latest(&self) -> Option<(u64, &ObjectMeta)> {
        let checkpoint = self.checkpoints.last_key_value().map(|(version, files)| (*version, &files[0]));
        let entry = self.entries.last_key_value().map(|(version, file)| (*version, file));
        checkpoint.into_iter().chain(entry).max_by_key(|(version, _)| *version)
    }

    pub fn first_gap(&self, from: u64) -> Option<u64> {
        (from..=self.latest()?.0).find(|version| !self.entries.contains_key(version))
    }

    /// Whether the log file that `base` was read up to is unchanged. `None` if it is not listed.
    pub fn anchors(&self, base: &Snapshot) -> Option<bool> {
        let then = &base.anchor;
        let now = self.files.iter().find(|file| file.location == then.location)?;
        Some(match (&now.e_tag, &then.e_tag) {
            (Some(now), Some(then)) => now == then,
            _ => (now.size, now.last_modified) == (then.size, then.last_modified),
        })
    }

    pub fn has_checkpoint_after(&self, version: u64) -> bool {
        self.last_checkpoint() > Some(version)
    }

    /// Whether `base` can be updated by replaying the listed commits.
    pub fn continues(&self, base: &Snapshot) -> bool {
        self.anchors(base) == Some(true)
            && !self.has_checkpoint_after(base.version)
            && self.first_gap(base.version + 1).is_none()
    }
}

impl TableRoot {
    pub(crate) async fn list_log(&self, from: Option<u64>) -> Result<LogSegment> {
        let folder = self.log_folder();
        let files = match from {
            Some(version) => self.store.list_after(&folder, format!("{version:020}")).await,
            None => self.store.objects.list(Some(&folder)).try_collect().await,
        };
        Ok(LogSegment::new(files.map_err(|error| self.failed("list", &error))?))
    }

    /// The log from its last checkpoint on, up to version `until`.
    pub(crate) async fn list_since_checkpoint(&self, until: u64) -> Result<LogSegment> {
        let (hint, mut segment) = self.list_from_hint(until).await?;
        segment.truncate(until);
        if hint.is_some() && segment.checkpoints.is_empty() {
            segment = self.list_log(None).await?;
            segment.truncate(until);
        }
        Ok(segment)
    }

    /// The log from the hinted version on, and that version. It is `None` if the whole log was listed.
    async fn list_from_hint(&self, until: u64) -> Result<(Option<u64>, LogSegment)> {
        let mut hint = pin!(self.checkpoint_hint());
        let mut whole = pin!(self.list_log(None));
        // Listing before the hint is known saves a table without a checkpoint a round trip, and costs any other
        // a request. A disk has no round trip to save, and would read the whole folder.
        let hint = tokio::select! {
            biased;
            hint = &mut hint => hint?.filter(|&hint| hint <= until),
            whole = &mut whole, if !self.store.is_local() => return Ok((None, whole?)),
        };
        Ok((hint, if hint.is_some() { self.list_log(hint).await? } else { whole.await? }))
    }

    /// The log up to version `until`, as if the `damaged` checkpoints were not there.
    pub(crate) async fn list_without(&self, damaged: &[(u64, String)], until: u64) -> Result<LogSegment> {
        if damaged.is_empty() {
            return self.list_since_checkpoint(until).await;
        }
        let mut segment = self.list_log(None).await?;
        segment.truncate(until);
        segment.checkpoints.retain(|version, _| damaged.iter().all(|(other, _)| other != version));
        Ok(segment)
    }

    /// The log from `base` on.
    pub(crate) async fn list_since(&self, base: &Snapshot) -> Result<LogSegment> {
        if !self.store.is_local() {
            return self.list_log(Some(base.version)).await;
        }
        // A local disk lists the whole folder whatever the offset, so probe each version by name instead.
        let mut files = Vec::new();
        let mut misses = 0;
        for version in base.version + 1.. {
            match self.head(&self.entry_path(version)).await? {
                Some(file) => files.push(file),
                None if misses == 0 => misses += 1,
                None => break,
            }
        }
        files.extend(self.head(&self.log_folder().join(LEASE_FILE)).await?);
        files.extend(self.head(&base.anchor.location).await?);
        let probed = LogSegment::new(files);
        if probed.continues(base) && self.checkpoint_hint().await? <= Some(base.version) {
            return Ok(probed);
        }
        self.list_log(Some(base.version)).await
    }

    /// The version in `_last_checkpoint`, which may be missing, stale or torn.
    async fn checkpoint_hint(&self) -> Result<Option<u64>> {
        let hint = self.get(&self.log_folder().join("_last_checkpoint")).await?;
        Ok(hint.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()?["version"].as_u64()))
    }
}
