//! A table's earlier commits and versions.

use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use datafusion::object_store::ObjectMeta;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::{Error, Result, invalid};
use serde_json::Value;

use super::checkpoint::{ReadableLog, TOMBSTONES};
use super::snapshot::{DataFile, Snapshot};
use super::table::{Latest, Table};
use crate::actions::{Action, Remove};

const CONCURRENT_REQUESTS: usize = 16;

/// One commit file, parsed.
#[derive(Debug)]
pub struct LoggedCommit {
    pub version: u64,
    /// Its in-commit timestamp or, without one, when its file was written.
    pub time: DateTime<Utc>,
    pub actions: Vec<Action>,
}

impl LoggedCommit {
    pub fn info(&self) -> Option<&Value> {
        self.actions.iter().find_map(|action| action.commit_info.as_deref().filter(|info| info.is_object()))
    }

    pub fn removes(&self) -> impl Iterator<Item = &Remove> {
        self.actions.iter().filter_map(|action| action.remove.as_deref())
    }
}

impl Table {
    /// The commits among `versions` that the log still has, newest first.
    pub async fn commits(
        self: &Arc<Self>,
        versions: RangeInclusive<u64>,
    ) -> Result<BoxStream<'static, Result<LoggedCommit>>> {
        let mut entries = self.list_log(Some(*versions.start())).await?.entries;
        entries.retain(|version, _| versions.contains(version));
        let table = Arc::clone(self);
        let read = move |(version, file)| Arc::clone(&table).logged_commit(version, file);
        let commits = stream::iter(entries.into_iter().rev()).map(read).buffered(CONCURRENT_REQUESTS);
        Ok(commits.try_filter_map(futures::future::ok).boxed())
    }

    async fn logged_commit(self: Arc<Self>, version: u64, file: ObjectMeta) -> Result<Option<LoggedCommit>> {
        let Some((actions, _)) = self.read_entry(version).await? else { return Ok(None) };
        let stamped =
            actions.first().and_then(|first| first.commit_info.as_ref()?["inCommitTimestamp"].as_i64());
        let time = stamped.and_then(DateTime::from_timestamp_millis).unwrap_or(file.last_modified);
        Ok(Some(LoggedCommit { version, time: time.trunc_subsecs(3), actions }))
    }

    /// The `remove` actions of the last checkpoint, of the commits after it, and of earlier commits back to `since`.
    /// Those earlier ones matter because a checkpoint drops a tombstone once the retention is over.
    pub async fn tombstones(self: &Arc<Self>, since: DateTime<Utc>) -> Result<Vec<Remove>> {
        let ReadableLog { segment, checkpoint, .. } = self.readable_log(u64::MAX, TOMBSTONES).await?;
        let mut removes: Vec<_> = checkpoint.into_iter().filter_map(|action| Some(*action.remove?)).collect();
        let is_wanted =
            |commit: &LoggedCommit| Some(commit.version) > segment.last_checkpoint() || commit.time > since;
        let mut commits = self.commits(0..=u64::MAX).await?;
        while let Some(commit) = commits.try_next().await?.filter(is_wanted) {
            let dated = |remove: &Remove| Remove {
                deletion_timestamp: remove.deletion_timestamp.or(Some(commit.time.timestamp_millis())),
                ..remove.clone()
            };
            removes.extend(commit.removes().map(dated));
        }
        Ok(removes)
    }

    /// The table at `version`, which is `latest` or an earlier one. Its data files may be gone.
    pub async fn snapshot_at(&self, version: u64, latest: &Arc<Snapshot>) -> Result<Arc<Snapshot>> {
        if version == latest.version {
            return Ok(Arc::clone(latest));
        }
        if version > latest.version {
            return Err(invalid!(
                "'{self}' has no version {version}; its latest is {}, and DESCRIBE HISTORY lists the others",
                latest.version
            ));
        }
        let damage = match self.load(version).await {
            Ok(Latest { snapshot: Some(snapshot), .. }) if snapshot.version == version => {
                return Ok(snapshot);
            }
            Ok(_) => None,
            Err(error @ Error::DamagedTable { .. }) => Some(error),
            Err(error) => return Err(error),
        };
        match damage {
            Some(error) if self.list_log(None).await?.first_gap(0).is_none_or(|gap| gap > version) => {
                Err(error)
            }
            _ => Err(invalid!(
                "version {version} of '{self}' is gone: clean-up of the log removed the entries that lead to it \
                 (delta.logRetentionDuration). Choose a later version"
            )),
        }
    }

    /// Fails if VACUUM has taken a file that `earlier` has and `latest` does not.
    pub async fn require_files(&self, earlier: &Snapshot, latest: &Snapshot) -> Result<()> {
        let check_file = |file: Arc<DataFile>| async move {
            if let Some(vector) = file.add.deletion_vector.as_deref().cloned() {
                match self.deleted_rows(vector).await {
                    Err(Error::DamagedTable { .. }) => {
                        return Err(self.vacuumed(earlier.version, "a deletion vector"));
                    }
                    other => drop(other?),
                }
            }
            self.require_file(earlier.version, &file.add.path).await.map(drop)
        };
        stream::iter(earlier.files_since(Some(latest)))
            .map(check_file)
            .buffered(CONCURRENT_REQUESTS)
            .boxed()
            .try_collect()
            .await
    }

    /// The size of a file that `version` needs. `logged` is its path as the log spells it.
    pub(crate) async fn require_file(&self, version: u64, logged: &str) -> Result<u64> {
        let found = self.head(&self.file_path(logged)?).await?;
        found.map(|file| file.size).ok_or_else(|| self.vacuumed(version, &format!("the file {logged}")))
    }

    fn vacuumed(&self, version: u64, what: &str) -> Error {
        invalid!(
            "version {version} of '{self}' is gone: VACUUM removed {what}, which it needs \
             (delta.deletedFileRetentionDuration). Choose a later version"
        )
    }
}
