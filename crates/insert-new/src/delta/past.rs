//! A table's earlier commits and versions.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::object_store::ObjectMeta;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use serde_json::Value;

use super::snapshot::Replay;
use super::{DataFile, Table};
use crate::error::invalid;
use crate::{Error, Result};

const CONCURRENT_REQUESTS: usize = 16;

/// One entry of the log.
#[derive(Debug)]
pub struct LoggedCommit {
    /// The version that it made.
    pub version: u64,
    /// Its in-commit timestamp or, without one, when its file was written.
    pub time: DateTime<Utc>,
    actions: Vec<Value>,
}

impl LoggedCommit {
    /// The actions of one kind, such as `add`.
    pub fn actions<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.actions.iter().filter_map(move |action| action.get(kind))
    }
}

impl Table {
    /// The entries that the log still has among `versions`, newest first.
    pub async fn commits(
        self: &Arc<Self>,
        versions: RangeInclusive<u64>,
    ) -> Result<BoxStream<'static, Result<LoggedCommit>>> {
        let (table, mut entries) = (Arc::clone(self), self.list(None).await?.entries);
        entries.retain(|version, _| versions.contains(version));
        let read = move |(version, file)| Arc::clone(&table).logged_commit(version, file);
        let commits = stream::iter(entries.into_iter().rev()).map(read).buffered(CONCURRENT_REQUESTS);
        Ok(commits.try_filter_map(futures::future::ok).boxed())
    }

    async fn logged_commit(self: Arc<Self>, version: u64, file: ObjectMeta) -> Result<Option<LoggedCommit>> {
        let Some(bytes) = self.get(&file.location).await? else { return Ok(None) };
        let actions: Vec<Value> =
            serde_json::Deserializer::from_slice(&bytes).into_iter().try_collect().map_err(|error| {
                self.damaged(format!("the log entry {version:020}.json is corrupt ({error})"))
            })?;
        let stamped = actions.first().and_then(|first| first["commitInfo"]["inCommitTimestamp"].as_i64());
        let time = stamped.and_then(DateTime::from_timestamp_millis).unwrap_or(file.last_modified);
        Ok(Some(LoggedCommit { version, time: time.trunc_subsecs(3), actions }))
    }

    /// The table's rows at `version`. If they are gone, the error says what took them.
    pub async fn at_version(
        self: &Arc<Self>,
        version: u64,
        state: &SessionState,
    ) -> Result<Arc<dyn TableProvider>> {
        let (then, latest) = self.replay_to(version).await?;
        let live = self.read_checkpoint(latest).await?.files;
        let live: HashSet<&str> = live.iter().map(|file| file.id.as_str()).collect();
        let removed =
            then.files.iter().filter(|file| !live.contains(file.id.as_str())).cloned().collect_vec();
        let look = |file| Arc::clone(self).require_kept(version, file);
        let looks = removed.into_iter().map(look).collect_vec();
        stream::iter(looks).buffered(CONCURRENT_REQUESTS).try_collect::<()>().await?;

        self.scan(Some(version), state).await
    }

    /// The table at `version`, and the latest version.
    async fn replay_to(&self, version: u64) -> Result<(Replay, u64)> {
        let listing = self.list(None).await?;
        let (latest, _) = listing.latest().ok_or_else(|| self.dropped())?;
        if version > latest {
            return Err(invalid!(
                "'{self}' has no version {version}; its latest is {latest}, and DESCRIBE HISTORY lists the others"
            ));
        }
        let is_cleaned = || (0..=version).any(|version| !listing.entries.contains_key(&version));
        match self.read_checkpoint(version).await {
            Ok(replay) => Ok((replay, latest)),
            Err(Error::DamagedTable { .. }) if is_cleaned() => Err(invalid!(
                "version {version} of '{self}' is gone: clean-up of the log removed the entries that lead to it \
                 (delta.logRetentionDuration). Choose a later version"
            )),
            Err(error) => Err(error),
        }
    }

    async fn require_kept(self: Arc<Self>, version: u64, file: Arc<DataFile>) -> Result<()> {
        if let Some(vector) = file.add.deletion_vector.clone() {
            match self.deleted_rows(vector).await {
                Err(Error::DamagedTable { .. }) => return Err(self.vacuumed(version, "a deletion vector")),
                other => drop(other?),
            }
        }
        self.require_file(version, &file.add.path).await
    }

    /// Fails if a file that `version` needs is gone. `logged` is its path as the log spells it.
    pub async fn require_file(&self, version: u64, logged: &str) -> Result<()> {
        let found = self.head(&self.file_path(logged)?).await?;
        found.map(drop).ok_or_else(|| self.vacuumed(version, &format!("the file {logged}")))
    }

    fn vacuumed(&self, version: u64, what: &str) -> Error {
        invalid!(
            "version {version} of '{self}' is gone: VACUUM removed {what}, which it needs \
             (delta.deletedFileRetentionDuration). Choose a later version"
        )
    }
}
