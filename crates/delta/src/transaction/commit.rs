//! The commit loop.
//!
//! ```text
//! operation.prepare() ─▶ refresh ─▶ unchanged ─▶ publish version N+1, once
//!        ▲                  │ rivals have committed          │ lost
//!        └─ operation.rebase(latest) ◀───────────────────────┘
//! ```
//!
//! Version N+1 is only ever sent by an operation that has been rebased on version N, and the store
//! lets one writer create it. The loop owns the deadline, the back-off, the lease, checkpoints and
//! the clean-up of staged files.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use insert_new_common::backoff::Backoff;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::{Error, NoticeKind, Notices, Result};
use itertools::Itertools;
use tokio::time::Instant;

use super::commit_file::{Changes, CommitFile};
use super::lease::CommitLease;
use super::publish::PublishResult;
use crate::actions::Add;
use crate::log::{Latest, Snapshot, Table};
use crate::write::Staging;

/// A writer takes the lease once it has lost this often and for this long.
const STARVING_ROUNDS: usize = 3;
const STARVING_TIME: Duration = Duration::from_secs(2);
/// The first pause after a lost race is up to so many times the lost attempt. Writers that came back
/// sooner would only collide again.
const PAUSE_IN_ATTEMPTS: u32 = 6;

/// The statement's side of the commit loop: what to commit, and how to rebase after a rival's commit.
#[async_trait]
pub trait Operation: Send {
    /// The version that its work is valid for. `None` if it creates the table.
    fn snapshot(&self) -> Option<Arc<Snapshot>>;

    /// Stages whatever files are still missing, and gives the commit. `None` if none is needed.
    /// It is called again after each rebase.
    async fn prepare(&mut self) -> Result<Option<Changes>>;

    /// Rebases on `latest`, or fails on a conflict. It is called before every attempt, even if no
    /// rival has committed. `vanished` lists the staged files that a VACUUM deleted. True if rebasing
    /// took so much work that `latest` may be stale again.
    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool>;

    /// Whether committing it twice would do no harm.
    fn is_idempotent(&self) -> bool;

    /// Called just before `version` is sent. False withdraws the changes, which are then prepared again.
    fn may_publish(&mut self, _version: u64) -> bool {
        true
    }

    /// Called once it is certain that nothing which was sent has landed.
    fn nothing_landed(&mut self) {}
}

/// A rule over all of a table's rows, which the commit of every operation must keep.
#[async_trait]
pub trait CommitCheck: Send + Sync {
    /// Fails if `changes` would break the rule on top of `base`. It is called again after each rebase.
    async fn check(&mut self, base: Option<&Arc<Snapshot>>, changes: &Changes) -> Result<()>;

    /// Called once the commit has landed.
    async fn committed(&mut self, base: Option<&Snapshot>, changes: &Changes, cancellation: &Cancellation);
}

/// The result of a successful transaction. After an error the table is unchanged, unless that error is
/// [`Error::OutcomeUnknown`].
#[must_use]
#[derive(Debug)]
pub struct CommitOutcome {
    /// `None` if there was nothing to commit.
    pub version: Option<u64>,
    pub attempts: usize,
}

pub struct Transaction {
    pub staging: Arc<Staging>,
    /// The version that the statement first read.
    started_at: Option<u64>,
    timeout: Duration,
    cancellation: Cancellation,
    notices: Notices,
    check: Box<dyn CommitCheck>,
    lease: CommitLease,
    attempts: usize,
    /// The longest that catching up with rivals has taken.
    longest_round: Duration,
    /// A version that we may have committed, and how many rows it added. While this is set, staged
    /// files must stay and no error may claim that the table is unchanged.
    in_doubt: Option<(u64, u64)>,
}

impl Transaction {
    /// Use it within [`Cancellation::run_detached`], so that it is never dropped half-way.
    pub fn begin(
        table: &Arc<Table>,
        snapshot: Option<&Snapshot>,
        timeout: Duration,
        cancellation: Cancellation,
        notices: Notices,
        check: Box<dyn CommitCheck>,
    ) -> Self {
        let staging = Staging::new(table, snapshot.is_none());
        Self {
            lease: CommitLease::new(table, &staging.run),
            started_at: snapshot.map(|snapshot| snapshot.version),
            attempts: 0,
            longest_round: Duration::ZERO,
            in_doubt: None,
            staging,
            timeout,
            cancellation,
            notices,
            check,
        }
    }

    /// Runs work that must precede the operation. If it fails or is cancelled, its staged files are removed.
    pub async fn stage<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.cancellation.guard(work).await;
        if result.is_err() {
            self.clean_up(&[]).await;
        }
        result
    }

    pub async fn commit(mut self, operation: &mut dyn Operation) -> Result<CommitOutcome> {
        let result = self.retry(operation).await;
        self.cancellation.with_grace(self.lease.release()).await;
        let table = Arc::clone(&self.staging.table);
        match (result, self.in_doubt) {
            (Ok(Ending::Committed(version, changes)), _) => {
                self.clean_up(&changes.staged().collect_vec()).await;
                let earlier = operation.snapshot();
                let checkpoint = table.checkpoint(&changes.metadata, version, earlier.as_deref());
                let checkpoint = self.cancellation.with_grace(checkpoint).await;
                if let Err(error) = checkpoint.unwrap_or(Err(Error::Cancelled)) {
                    let message =
                        format!("version {version} is committed, but its checkpoint failed: {error}");
                    self.notices.warn(NoticeKind::Checkpoint, message);
                }
                self.check.committed(earlier.as_deref(), &changes, &self.cancellation).await;
                let earlier = earlier.as_ref().map(|earlier| &*earlier.metadata);
                if let Some(notice) = changes.metadata.protocol_notice(&table, earlier) {
                    self.notices.warn(NoticeKind::Protocol, notice);
                }
                if let Some(notice) = changes.metadata.names_notice(&table, earlier) {
                    self.notices.warn(NoticeKind::Compatibility, notice);
                }
                Ok(CommitOutcome { version: Some(version), attempts: self.attempts })
            }
            (Ok(Ending::NothingToDo), _) => {
                self.clean_up(&[]).await;
                Ok(CommitOutcome { version: None, attempts: self.attempts })
            }
            (Ok(Ending::Unknown(version, cause)), _) => {
                Err(Error::outcome_unknown(table.to_string(), version, cause, operation.is_idempotent()))
            }
            (Err(cause), Some((version, _))) => Err(Error::outcome_unknown(
                table.to_string(),
                version,
                cause.to_string(),
                operation.is_idempotent(),
            )),
            (Err(error), None) => {
                self.clean_up(&[]).await;
                Err(error)
            }
        }
    }

    async fn retry(&mut self, operation: &mut dyn Operation) -> Result<Ending> {
        let table = Arc::clone(&self.staging.table);
        let cancellation = self.cancellation.clone();
        let mut changes = cancellation.guard(self.prepare(operation)).await?;
        // The first staging may take as long as it needs. The deadline is for dealing with rivals.
        let mut backoff = Backoff::new(self.timeout, cancellation.clone());
        loop {
            changes = cancellation.guard(self.catch_up(operation, changes, &backoff)).await?;
            if let Some((version, rows)) = self.in_doubt
                && changes.as_ref().map(rows_added) != Some(rows)
            {
                return Ok(Ending::Unknown(
                    version,
                    "its log entry was cleaned up, and the table now has some of its rows".into(),
                ));
            }
            let Some(ready) = changes else { return Ok(Ending::NothingToDo) };

            // The store's probe has run beside the uploads and the refresh. Nothing may be sent unless it passed.
            cancellation.guard(self.staging.prepare()).await?;
            let base = operation.snapshot();
            let file = CommitFile::new(base.as_deref(), &ready, &self.staging.run);
            let version = file.version;
            if !operation.may_publish(version) {
                changes = Some(ready);
                continue;
            }
            self.attempts += 1;
            let sent = Instant::now();
            // Not under the cancellation's guard: once the PUT is sent, we must learn how it ended.
            let mut resends = Backoff::new(self.timeout, cancellation.clone());
            let Some(published) = cancellation.with_grace(table.publish(&file, &mut resends)).await else {
                let cause = "the statement was cancelled, and the store gave no answer";
                return Ok(Ending::Unknown(version, cause.into()));
            };
            match published? {
                PublishResult::Committed => return Ok(Ending::Committed(version, Box::new(ready))),
                PublishResult::Lost if self.in_doubt.is_none() => operation.nothing_landed(),
                PublishResult::Lost => {}
                PublishResult::Untraceable if operation.is_idempotent() => {
                    self.in_doubt = Some((version, rows_added(&ready)))
                }
                PublishResult::Untraceable => {
                    return Ok(Ending::Unknown(version, "its log entry was cleaned up".into()));
                }
                PublishResult::Unknown(cause) => return Ok(Ending::Unknown(version, cause)),
            }
            backoff.raise_to(sent.elapsed() * PAUSE_IN_ATTEMPTS);
            if backoff.remaining().is_zero() || !(self.lease.is_held() || backoff.pause().await) {
                return cancellation.guard(async { Err(self.timed_out()) }).await;
            }
            changes = Some(ready);
        }
    }

    /// Prepares the operation's changes, checks them, and syncs the files that they refer to.
    async fn prepare(&mut self, operation: &mut dyn Operation) -> Result<Option<Changes>> {
        let changes = operation.prepare().await?;
        match (&changes, operation.snapshot()) {
            (Some(changes), base) => {
                self.check.check(base.as_ref(), changes).await?;
                self.staging.sync().await?;
            }
            // "Nothing to do" may depend on a rival's commit, so make that commit durable.
            (None, Some(_)) => self.staging.table.sync_log().await?,
            (None, None) => {}
        }
        Ok(changes)
    }

    /// Rebases the operation until its changes fit what is probably the latest version.
    async fn catch_up(
        &mut self,
        operation: &mut dyn Operation,
        mut changes: Option<Changes>,
        backoff: &Backoff,
    ) -> Result<Option<Changes>> {
        let table = Arc::clone(&self.staging.table);
        for round in self.attempts.. {
            let Some(ready) = &changes else { break };
            if round >= STARVING_ROUNDS && backoff.elapsed() >= STARVING_TIME {
                self.lease.claim(self.longest_round).await;
            }
            let Latest { snapshot: latest, is_leased } = table.refresh().await?;
            // Waiting for another writer's lease must leave half of the timeout for our own attempts.
            let spare = backoff.remaining().saturating_sub(self.timeout / 2);
            if is_leased && !self.lease.is_held() && self.lease.wait(spare).await {
                continue;
            }

            let base = operation.snapshot();
            let id = |snapshot: &Option<Arc<Snapshot>>| {
                snapshot.as_ref().map(|snapshot| snapshot.metadata.table_id().to_owned())
            };
            if base.is_some() && id(&base) != id(&latest) {
                return Err(table.dropped());
            }
            let Some(latest) = latest else { break };
            latest.metadata.require_writable(&table)?;
            let started = Instant::now();
            let staged = ready.staged().map(|add| add.path.clone()).collect();
            let vanished = self.staging.vanished(staged, self.started_at, &latest).await?;

            let took_work = operation.rebase(&latest, vanished).await?;
            changes = self.prepare(operation).await?;
            self.longest_round = self.longest_round.max(started.elapsed());
            // After a slow rebase, refresh again: `latest` is likely stale, and a lost PUT costs more.
            if !took_work {
                break;
            }
            if changes.is_some() && backoff.remaining().is_zero() && round > self.attempts + STARVING_ROUNDS {
                return Err(self.timed_out());
            }
        }
        Ok(changes)
    }

    fn timed_out(&self) -> Error {
        Error::lost_race(format!(
            "other writers kept committing to '{}' first, for {}. Nothing was committed; \
             run the statement again, or raise insert_new.commit_timeout",
            self.staging.table,
            humantime::format_duration(self.timeout)
        ))
    }

    async fn clean_up(&self, committed: &[&Add]) {
        if let Some(notice) = self.staging.close(committed, &self.cancellation).await {
            self.notices.warn(NoticeKind::Cleanup, notice);
        }
    }
}

enum Ending {
    Committed(u64, Box<Changes>),
    NothingToDo,
    /// The version in doubt, and why.
    Unknown(u64, String),
}

fn rows_added(changes: &Changes) -> u64 {
    changes.adds.iter().map(|(_, rows)| rows).sum()
}
