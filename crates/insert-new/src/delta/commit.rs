//! One attempt to commit one entry, and finding out for certain how it ended.
//!
//! The attempt is a create-only PUT of entry N+1. Neither answer to it can be taken at its word:
//!
//! - A failure may hide a PUT that landed, or will. So the entry is read back, and while it is
//!   absent the same bytes are sent again. Only another run's entry proves that we lost.
//! - A success may have filled a slot that log clean-up or a DROP had freed. So entry N must
//!   still stand afterwards, or else the table itself must show our files.

use datafusion::object_store::{self, PutMode};

use super::log::Listing;
use super::snapshot::Replay;
use super::{Definition, Entry, Snapshot, Table};
use crate::patience::Patience;
use crate::{Error, Result};

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 100;

#[must_use]
#[derive(Debug)]
pub(crate) enum Attempt {
    Committed,
    /// Another run's entry holds the version.
    Lost,
    /// That part of the log has been cleaned up, and the table shows no trace of the entry.
    /// Either it never counted, or its files have been rewritten since.
    Untraceable,
}

/// Whose entry was seen at the version that we tried.
#[derive(Debug, Clone, Copy)]
enum Slot {
    Ours,
    Taken,
}

impl Table {
    /// After [`Error::OutcomeUnknown`] the entry may be live, so its files must stay.
    pub async fn commit(
        &self,
        base: Option<&Snapshot>,
        entry: &Entry,
        patience: &mut Patience,
    ) -> Result<Attempt> {
        let slot = self.send(entry, patience).await?;
        loop {
            match self.confirm(base, entry, slot).await {
                Err(error @ (Error::TableChanged { .. } | Error::OutcomeUnknown { .. })) => {
                    return Err(error);
                }
                Err(error) if error.is_transient() && patience.back_off().await => {}
                result => return result.map_err(|error| self.unknown(entry.version, error)),
            }
        }
    }

    async fn send(&self, entry: &Entry, patience: &mut Patience) -> Result<Slot> {
        let path = self.entry_path(entry.version);
        let mut may_be_in_flight = false;
        loop {
            let put = self.store.objects.put_opts(&path, entry.bytes.clone().into(), PutMode::Create.into());
            let Err(refusal) = put.await else { return Ok(Slot::Ours) };
            let mut failure = self.failed("commit to", &refusal);
            // A conflict can be reported before the winner's entry exists. And a refusal may answer
            // the client's own retry, while its first try is still on its way.
            may_be_in_flight |= failure.is_transient()
                || matches!(refusal, object_store::Error::AlreadyExists { .. })
                || refusal.to_string().contains(" retries, ");
            match self.get(&path).await {
                Ok(Some(stored)) if stored == entry.bytes => {
                    self.sync_log().await.map_err(|error| self.unknown(entry.version, error))?;
                    return Ok(Slot::Ours);
                }
                Ok(Some(_)) => return Ok(Slot::Taken),
                Ok(None) if !may_be_in_flight => return Err(failure),
                Ok(None) => {}
                Err(error) => {
                    may_be_in_flight = true;
                    failure = error;
                }
            }
            if !patience.back_off().await {
                return Err(self.unknown(entry.version, failure));
            }
        }
    }

    async fn confirm(&self, base: Option<&Snapshot>, entry: &Entry, slot: Slot) -> Result<Attempt> {
        let listing = match base {
            Some(base) => self.tail(base).await?,
            None => self.list(None).await?,
        };
        let checkpointed = listing.has_checkpoint_after(base.map_or(0, |base| base.version));
        let (anchored, replaced) = match base.map(|base| (base, listing.anchors(base))) {
            Some((_, Some(true))) => (true, false),
            Some((base, Some(false))) => self.was_only_touched(base).await.map(|same| (same, !same))?,
            Some((_, None)) => (false, !checkpointed),
            None => (!checkpointed, false),
        };
        match slot {
            _ if replaced => return self.withdraw(entry, &listing).await,
            Slot::Taken if anchored => return Ok(Attempt::Lost),
            // Ours may have landed and been cleaned up before a stale writer filled the slot.
            Slot::Taken => return self.trace(entry).await,
            Slot::Ours if checkpointed => return self.trace(entry).await,
            Slot::Ours => {}
        }
        let Some(anchor) = listing.entries.get(&entry.version) else { return self.trace(entry).await };
        let mut replay = base.map(Replay::after).unwrap_or_default();
        replay.apply(entry.version, self.parse_entry(entry.version, &entry.bytes)?);
        *self.cached.lock() = Some(replay.finish(self, entry.version, anchor.clone())?);
        Ok(Attempt::Committed)
    }

    /// Whether `base` is still the table's, although its log file has a new ETag, as after a copy.
    async fn was_only_touched(&self, base: &Snapshot) -> Result<bool> {
        if let Some(digest) = base.history.last_entry {
            return Ok(self.read_entry(base.version).await?.is_some_and(|(_, now)| now == digest));
        }
        *self.cached.lock() = None;
        let latest = self.refresh().await?.snapshot;
        Ok(latest.is_some_and(|latest| latest.definition.table_id() == base.definition.table_id()))
    }

    /// Looks for the entry's effect in a table whose log has moved on.
    async fn trace(&self, entry: &Entry) -> Result<Attempt> {
        *self.cached.lock() = None;
        let latest = self.refresh().await?.snapshot;
        let Some(latest) = latest.filter(|latest| latest.definition.table_id() == entry.table_id) else {
            return if entry.version == 0 { Ok(Attempt::Lost) } else { Err(self.dropped()) };
        };
        if entry.version == 0 || latest.has_file_named(&entry.run) {
            return Ok(Attempt::Committed);
        }
        // A later commit that removed our files proves that they were live.
        for version in (entry.version + 1..=latest.version).rev() {
            let Some(later) = self.get(&self.entry_path(version)).await? else { break };
            if String::from_utf8_lossy(&later).contains(&entry.run) {
                return Ok(Attempt::Committed);
            }
        }
        Ok(Attempt::Untraceable)
    }

    /// Takes the entry back out of a table that was dropped, and perhaps made again, under us.
    async fn withdraw(&self, entry: &Entry, listing: &Listing) -> Result<Attempt> {
        *self.cached.lock() = None;
        let path = self.entry_path(entry.version);
        if self.get(&path).await?.is_some_and(|stored| stored == entry.bytes) {
            if listing.entries.contains_key(&(entry.version + 1)) {
                let cause = "the table was dropped and made again, and others have committed after our entry";
                return Err(self.unknown(entry.version, cause));
            }
            self.delete(&path).await?;
        }
        Err(self.dropped())
    }

    pub fn dropped(&self) -> Error {
        self.changed("it was dropped, or dropped and made again", None)
    }

    pub fn unknown(&self, version: u64, cause: impl ToString) -> Error {
        Error::OutcomeUnknown { table: self.to_string(), version, cause: cause.to_string() }
    }

    /// A rival may have linked an entry without syncing it yet. What we report must outlast a power cut.
    pub async fn sync_log(&self) -> Result<()> {
        self.store.sync([self.log_folder()]).await
    }

    /// Writes a checkpoint if `version` is due one.
    pub async fn checkpoint(&self, definition: &Definition, version: u64) -> Result<()> {
        let interval =
            definition.properties.checkpoint_interval.map_or(DEFAULT_CHECKPOINT_INTERVAL, u64::from);
        if version > 0 && version.is_multiple_of(interval) {
            self.write_checkpoint(version).await
        } else {
            Ok(())
        }
    }
}
