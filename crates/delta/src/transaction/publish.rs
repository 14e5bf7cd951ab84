//! Publishes one version, at most once, and finds out whether it landed. This is the only place that
//! writes a commit file.
//!
//! The attempt is a create-only PUT of commit file N+1. Neither success nor failure is conclusive:
//!
//! - A failure may hide a PUT that landed, or will. So the file is read back, and while it is
//!   absent the same bytes are sent again. Only another writer's file proves that we lost.
//! - A success may have reused a version that log clean-up or a DROP had freed. So file N, the
//!   anchor, must still be there afterwards, or else the table itself must show our changes.

use std::sync::Arc;

use datafusion::object_store::{self, PutMode};
use insert_new_common::backoff::Backoff;
use insert_new_common::{Error, Result};

use super::commit_file::{Changes, CommitFile};
use crate::log::{LogSegment, Replay, Snapshot, Table};

#[must_use]
#[derive(Debug)]
pub(crate) enum PublishResult {
    Committed,
    /// Another writer committed this version.
    Lost,
    /// That part of the log has been cleaned up, and the table shows no trace of our commit. Either it
    /// never took effect, or its files have been rewritten since.
    Untraceable,
    /// The commit may have landed, so its files must stay. Holds the reason why we could not find out.
    Unknown(String),
}

/// Whose commit file was seen at the version that we tried.
#[derive(Debug, Clone, Copy)]
enum Slot {
    Ours,
    Taken,
}

impl Table {
    /// After an error, the commit is certain not to be in the log.
    pub(crate) async fn publish(
        &self,
        file: &CommitFile<'_>,
        backoff: &mut Backoff,
    ) -> Result<PublishResult> {
        let slot = match self.send(file, backoff).await? {
            Ok(slot) => slot,
            Err(cause) => return Ok(PublishResult::Unknown(cause.to_string())),
        };
        loop {
            match self.confirm(file, slot).await {
                Err(dropped @ Error::TableChanged { .. }) => return Err(dropped),
                Err(error) if error.is_transient() && backoff.pause().await => {}
                result => return Ok(result.unwrap_or_else(|cause| PublishResult::Unknown(cause.to_string()))),
            }
        }
    }

    /// After the outer error, the PUT certainly did not land. After the inner one, it may have.
    async fn send(&self, file: &CommitFile<'_>, backoff: &mut Backoff) -> Result<Result<Slot>> {
        let path = self.entry_path(file.version);
        let mut may_be_in_flight = false;
        loop {
            let put = self.store.objects.put_opts(&path, file.bytes.clone().into(), PutMode::Create.into());
            let Err(refusal) = put.await else { return Ok(Ok(Slot::Ours)) };
            let mut failure = self.failed("commit to", &refusal);
            // The PUT may still land after a conflict, which can be reported before the winner's file
            // exists, or after a refusal of the client's own retry while its first try is in flight.
            // object_store reveals such retries only in the error's text.
            may_be_in_flight |= failure.is_transient()
                || matches!(refusal, object_store::Error::AlreadyExists { .. })
                || refusal.to_string().contains(" retries, ");
            match self.get(&path).await {
                Ok(Some(stored)) if stored == file.bytes => {
                    return Ok(self.sync_log().await.map(|()| Slot::Ours));
                }
                Ok(Some(_)) => return Ok(Ok(Slot::Taken)),
                Ok(None) if !may_be_in_flight => return Err(failure),
                Ok(None) => {}
                Err(error) => {
                    may_be_in_flight = true;
                    failure = error;
                }
            }
            if !backoff.pause().await {
                return Ok(Err(failure));
            }
        }
    }

    async fn confirm(&self, file: &CommitFile<'_>, slot: Slot) -> Result<PublishResult> {
        let segment = self.list_after_put(file).await?;
        let checkpointed = segment.has_checkpoint_after(file.base.map_or(0, |base| base.version));
        let (anchored, replaced) = match file.base.map(|base| (base, segment.anchors(base))) {
            Some((_, Some(true))) => (true, false),
            Some((base, Some(false))) => self.was_only_touched(base).await.map(|same| (same, !same))?,
            Some((_, None)) => (false, !checkpointed),
            None => (!checkpointed, false),
        };
        match (slot, segment.entries.get(&file.version)) {
            _ if replaced => self.withdraw(file, &segment).await,
            (Slot::Taken, _) if anchored => Ok(PublishResult::Lost),
            (Slot::Ours, Some(anchor)) if !checkpointed => {
                let mut replay = file.base.map(Replay::after).unwrap_or_default();
                replay.apply(file.version, self.parse_entry(file.version, &file.bytes)?);
                *self.cached.lock() = Some(replay.finish(self, file.version, anchor.clone())?);
                Ok(PublishResult::Committed)
            }
            (Slot::Ours, Some(_))
                if anchored
                    && file.changes.adds.is_empty()
                    && self.checkpoint_agrees(file, segment.clone()).await? =>
            {
                Ok(PublishResult::Committed)
            }
            // Even if another's file is there, ours may have landed first and been removed by log clean-up.
            _ => self.trace(file).await,
        }
    }

    /// Lists the log, and checks by name for an anchor or a new commit file that the listing lacks. An
    /// incomplete listing would look like a dropped table, and we would delete a commit that landed.
    async fn list_after_put(&self, file: &CommitFile<'_>) -> Result<LogSegment> {
        let segment = match file.base {
            Some(base) => self.list_since(base).await?,
            None => self.list_log(None).await?,
        };
        let anchor =
            file.base.filter(|base| segment.anchors(base).is_none()).map(|base| base.anchor.location.clone());
        let entry = (!segment.entries.contains_key(&file.version)).then(|| self.entry_path(file.version));
        for unlisted in anchor.into_iter().chain(entry) {
            if self.head(&unlisted).await?.is_some() {
                return Err(self.incomplete_listing());
            }
        }
        Ok(segment)
    }

    /// The latest version, read without the cache. Fails if the listing hides commit file `version`.
    async fn reload(&self, version: u64) -> Result<Option<Arc<Snapshot>>> {
        *self.cached.lock() = None;
        let latest = self.refresh().await?.snapshot;
        let is_behind = latest.as_ref().is_none_or(|latest| latest.version < version);
        if is_behind && self.head(&self.entry_path(version)).await?.is_some() {
            return Err(self.incomplete_listing());
        }
        Ok(latest)
    }

    fn incomplete_listing(&self) -> Error {
        Error::storage_failure(
            format!("the store's listing of the log of '{self}' leaves out a file that exists"),
            true,
        )
    }

    /// Whether the table is still that of `base`, although its log file has a new ETag, as after a copy.
    async fn was_only_touched(&self, base: &Snapshot) -> Result<bool> {
        if let Some(digest) = base.history.last_entry {
            return Ok(self.read_entry(base.version).await?.is_some_and(|(_, now)| now == digest));
        }
        let latest = self.reload(base.version).await?;
        Ok(latest.is_some_and(|latest| latest.metadata.table_id() == base.metadata.table_id()))
    }

    /// Whether replaying the log from our commit on gives the same table as a rival's later
    /// checkpoint. If the commit adds no files, nothing else shows that the checkpoint includes it.
    async fn checkpoint_agrees(&self, file: &CommitFile<'_>, mut segment: LogSegment) -> Result<bool> {
        let (Some(base), Some(version)) = (file.base, segment.last_checkpoint()) else { return Ok(false) };
        segment.truncate(version);
        let replayed = self.replay(Replay::after(base), file.version, &segment).await?;
        let loaded = self.load(version).await?.snapshot;
        Ok(replayed.zip(loaded).is_some_and(|(replayed, loaded)| {
            replayed.metadata == loaded.metadata && replayed.has_files_of(&loaded)
        }))
    }

    /// Looks for our commit's changes in the latest version, when the log alone cannot confirm it.
    async fn trace(&self, file: &CommitFile<'_>) -> Result<PublishResult> {
        let Changes { metadata, adds, removes, .. } = file.changes;
        let latest = self.reload(file.version).await?;
        let Some(latest) = latest.filter(|latest| latest.metadata.table_id() == metadata.table_id()) else {
            return if file.version == 0 { Ok(PublishResult::Lost) } else { Err(self.dropped()) };
        };
        let only_alters =
            adds.is_empty() && removes.is_empty() && file.base.is_some_and(|base| base.metadata != *metadata);
        if file.version == 0
            || latest.has_file_named(file.run)
            || (only_alters && latest.metadata == *metadata)
        {
            return Ok(PublishResult::Committed);
        }
        // A later commit that removed our files proves that they were live.
        for version in (file.version + 1..=latest.version).rev() {
            let Some(later) = self.get(&self.entry_path(version)).await? else { break };
            if String::from_utf8_lossy(&later).contains(file.run) {
                return Ok(PublishResult::Committed);
            }
        }
        Ok(PublishResult::Untraceable)
    }

    /// Deletes our commit file from a table that was dropped, and perhaps created again, meanwhile.
    async fn withdraw(&self, file: &CommitFile<'_>, segment: &LogSegment) -> Result<PublishResult> {
        *self.cached.lock() = None;
        let path = self.entry_path(file.version);
        if self.get(&path).await?.is_some_and(|stored| stored == file.bytes) {
            if segment.entries.contains_key(&(file.version + 1)) {
                let cause = "the table was dropped and made again, and others have committed after our entry";
                return Ok(PublishResult::Unknown(cause.into()));
            }
            self.delete(&path).await?;
        }
        Err(self.dropped())
    }

    /// Syncs commit files that a rival may not have synced yet: what we report must survive a power cut.
    pub(crate) async fn sync_log(&self) -> Result<()> {
        self.store.sync([self.log_folder()]).await
    }
}
