//! The commit loop.
//!
//! The plan below runs once, and leaves staged files and the held batch. Then, until it ends:
//!
//! 1. Refresh. If the table's definition changed, resolve the statement again.
//! 2. Check the files that are new since the last look, and judge the batch anew.
//! 3. Rewrite just the staged files that hold lost keys.
//! 4. Try to commit the next version, once.
//!
//! Each key is stored once because version N+1 is only ever written by a run that has checked every
//! live file of version N, and the store lets one writer create it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::batch::{Batch, Tally};
use super::index::ROWS_PER_KEY;
use super::memory::Budget;
use super::statement::{Finished, Statement, abandon};
use crate::delta::{Attempt, Entry, Provenance, Snapshot, Staging, Turn};
use crate::patience::Patience;
use crate::{Concurrency, Error, Outcome, Result, tasks};

/// A writer asks the others to wait once it has lost this often and for this long.
const STARVING_ROUNDS: usize = 3;
const STARVING_TIME: Duration = Duration::from_secs(2);

/// `started_at` is the version that `batch` first read.
pub(super) async fn commit(
    statement: Statement,
    staging: Arc<Staging>,
    batch: Box<dyn Batch>,
    started_at: Option<u64>,
) -> Result<Finished> {
    let mut commit = Commit {
        turn: Turn::new(&statement.load.table, &staging.run),
        patience: Patience::new(statement.load.commit_timeout, statement.cancellation.clone()),
        started_at,
        untraceable: None,
        prepared: false,
        longest_round: Duration::ZERO,
        attempts: 0,
        nested: None,
        warnings: Vec::new(),
        statement,
        staging,
        batch,
    };
    let result = commit.drive().await;
    commit.turn.release().await;
    if let Some(nested) = &mut commit.nested {
        drop(tasks::detached(nested).await);
    }
    let ours = commit.staging.table.to_string();
    match result {
        Ok(committed) => Ok(commit.finish(committed).await),
        Err(error) if matches!(&error, Error::OutcomeUnknown { table, .. } if *table == ours) => Err(error),
        Err(error) => Err(match commit.untraceable {
            Some(version) => commit.staging.table.unknown(version, error),
            None => abandon(&commit.staging, error).await,
        }),
    }
}

struct Commit {
    statement: Statement,
    staging: Arc<Staging>,
    batch: Box<dyn Batch>,
    turn: Turn,
    patience: Patience,
    started_at: Option<u64>,
    /// A version that we may have committed, although the table shows no trace of it.
    untraceable: Option<u64>,
    prepared: bool,
    /// The longest that catching up with rivals has taken.
    longest_round: Duration,
    attempts: usize,
    /// The statement that is storing rejected rows.
    nested: Option<JoinHandle<Result<Finished>>>,
    warnings: Vec<String>,
}

impl Commit {
    /// The version committed, if one was needed.
    async fn drive(&mut self) -> Result<Option<u64>> {
        let (table, cancellation) = (Arc::clone(&self.staging.table), self.statement.cancellation.clone());
        while !self.statement.load.policy.dry_run && cancellation.guard(self.get_ready()).await? {
            let (base, files) = (self.batch.checked().cloned(), self.batch.files().into_iter());
            let entry =
                Entry::new(base.as_deref(), &self.statement.load.definition, files, self.provenance());
            let version = base.as_ref().map_or(0, |base| base.version + 1);
            self.attempts += 1;
            let mut patience = Patience::new(self.statement.load.commit_timeout, cancellation.clone());
            match table.commit(base.as_deref(), &entry, &mut patience).await? {
                Attempt::Committed => return Ok(Some(version)),
                Attempt::Untraceable => self.untraceable = Some(version),
                Attempt::Lost => {}
            }
            let in_time = !self.patience.remaining().is_zero();
            let retries = self.statement.load.policy.concurrency == Concurrency::Retry;
            if !(retries && in_time && (self.turn.is_held() || self.patience.back_off().await)) {
                return cancellation.guard(async { Err(self.lost_race()) }).await;
            }
        }
        Ok(None)
    }

    /// Brings the staged files in line with the latest version. False if nothing is left to commit.
    async fn get_ready(&mut self) -> Result<bool> {
        for rounds in self.attempts.. {
            self.quarantine().await?;
            if self.batch.tally().inserted == 0 && self.batch.checked().is_some() {
                self.staging.table.sync_log().await?;
                break;
            }
            self.prepare().await?;
            if rounds >= STARVING_ROUNDS && self.patience.elapsed() >= STARVING_TIME {
                self.turn.claim(self.longest_round).await;
            }
            let latest = self.staging.table.refresh().await?;
            // Keep half of the time for trying, whatever others ask.
            let spare = self.patience.remaining().saturating_sub(self.statement.load.commit_timeout / 2);
            if latest.turn_claimed && !self.turn.is_held() && self.turn.wait(spare).await {
                continue;
            }
            let round = Instant::now();
            let took_work = self.catch_up(latest.snapshot).await?;
            self.longest_round = self.longest_round.max(round.elapsed());
            // After real work the version is likely stale, and a look is cheaper than a lost PUT.
            if !took_work {
                return Ok(true);
            }
            if self.patience.remaining().is_zero() && rounds > self.attempts + STARVING_ROUNDS {
                return Err(self.lost_race());
            }
        }
        Ok(false)
    }

    /// What must be done and durable before an entry may point at the staged files.
    async fn prepare(&mut self) -> Result<()> {
        if !self.prepared {
            if let Some(returning) = &self.statement.load.returning {
                returning.rehearse(|| self.batch.new_rows()).await?;
            }
            self.staging.prepare().await?;
            self.staging.sync().await?;
            self.prepared = true;
        }
        Ok(())
    }

    /// True if it read or wrote files, so that `latest` may be the latest no more.
    async fn catch_up(&mut self, latest: Option<Arc<Snapshot>>) -> Result<bool> {
        let table = Arc::clone(&self.staging.table);
        let id = |snapshot: Option<&Arc<Snapshot>>| snapshot.map(|s| s.definition.table_id().to_owned());
        if self.batch.checked().is_some() && id(latest.as_ref()) != id(self.batch.checked()) {
            return Err(table.dropped());
        }
        let Some(latest) = latest else { return Ok(false) };
        if Some(latest.version) != self.started_at
            && self.statement.load.policy.concurrency == Concurrency::Reject
        {
            return Err(self.lost_race());
        }
        let before = self.progress();
        let redone = !self.statement.load.fits(Some(&latest)) && self.redefine(&latest).await?;
        if self.batch.checked().is_none_or(|checked| !Arc::ptr_eq(checked, &latest)) && !redone {
            self.batch.advance(&latest).await?;
        }
        // Checking moves on to a newer version if a file has vanished, and that one may be defined otherwise.
        let overtaken = self.batch.checked().is_some_and(|checked| !Arc::ptr_eq(checked, &latest));
        if let Some(version) = self.untraceable.filter(|_| self.batch.tally().inserted != before.1) {
            return Err(table
                .unknown(version, "its log entry was cleaned up, and the table now has some of its keys"));
        }
        let paths = self.batch.files().into_iter().map(|(add, _)| add.path.clone()).collect();
        let vanished = self.staging.vanished(paths, self.started_at, &latest).await?;
        let rewrote = self.batch.restage(&self.statement.load, &vanished).await?;
        Ok(overtaken || redone || rewrote || before != self.progress())
    }

    /// The files read, and the rows that are still new.
    fn progress(&self) -> (usize, u64) {
        (self.batch.read().files, self.batch.tally().inserted)
    }

    /// Resolves the statement against a changed table. True if the batch had to be judged afresh.
    async fn redefine(&mut self, latest: &Arc<Snapshot>) -> Result<bool> {
        let (old, table) = (Arc::clone(&self.statement.load), Arc::clone(&self.staging.table));
        let explain = |error: Error| match (&error, &old.base) {
            (Error::InvalidStatement { .. } | Error::Rejected(_), Some(base)) => {
                table.changed(latest.definition.changes_since(&base.definition), Some(error))
            }
            (Error::InvalidStatement { .. } | Error::Rejected(_), None) => {
                table.changed("another writer created it", Some(error))
            }
            _ => error,
        };
        let load = old.replan(Some(Arc::clone(latest))).await.map_err(explain)?;
        if self.batch.tally().unread > 0 && load.policy.invalid_rows != old.policy.invalid_rows {
            return Err(table.changed("it no longer lets invalid rows be quarantined", None));
        }
        self.statement.load = Arc::clone(&load);
        if load.judges_like(&old) {
            return Ok(false);
        }
        self.batch = self.batch.redo(&self.statement, latest, &self.staging).await.map_err(explain)?;
        self.prepared = false;
        Ok(true)
    }

    /// Stores the rejected rows before the commit that counts them, so that no crash loses one.
    async fn quarantine(&mut self) -> Result<()> {
        let Statement { load, context, cancellation, .. } = &self.statement;
        let Some(load) = load.quarantine.clone().filter(|_| self.batch.tally().owes_quarantine) else {
            return Ok(());
        };
        let statement = Statement {
            plan: self.batch.quarantine_plan(&self.statement, &load)?,
            context: Arc::clone(context),
            budget: Budget::nested(context),
            cancellation: cancellation.clone(),
            is_fresh: false,

            load,
        };
        // A task of its own, so that it cleans up even if this statement is cancelled meanwhile.
        let running = self.nested.insert(statement.spawn());
        let finished = tasks::detached(running).await;
        self.nested = None;
        self.warnings.extend(finished?.outcome.warnings);
        self.batch.mark_quarantined().await
    }

    fn provenance(&self) -> Provenance<'_> {
        let (load, outcome, files) = (&self.statement.load, self.counts(), self.batch.files());
        let policy: BTreeMap<_, _> = load.policy.entries().filter(|(_, value)| !value.is_empty()).collect();
        let parameters = [("keys", json!(load.column_names(&load.keys))), ("policy", json!(policy))];
        let metrics = [
            ("numSourceRows", self.batch.tally().rows),
            ("numTargetRowsInserted", outcome.inserted),
            ("numTargetFilesAdded", files.len() as u64),
            ("numTargetFilesRemoved", 0),
            ("numTargetFilesScanned", self.batch.read().files as u64),
            ("numTargetBytesAdded", files.iter().map(|(add, _)| add.size).sum()),
            ("numSourceRowsSkipped", outcome.skipped),
            ("numSourceRowsQuarantined", outcome.quarantined),
            ("numSourceRowsDuplicated", outcome.duplicates),
        ];
        let parameters = parameters.map(|(name, value)| (name, value.to_string())).into();
        Provenance { operation: "INSERT NEW", run: &self.staging.run, parameters, metrics: metrics.into() }
    }

    fn counts(&self) -> Outcome {
        let Tally { rows, inserted, quarantined, duplicates, unread, .. } = self.batch.tally();
        let (skipped, quarantined) = (rows - inserted - quarantined, quarantined + unread);
        let duplicates_inserted = if self.statement.load.policy.drops_repeats() { 0 } else { duplicates };
        Outcome { inserted, skipped, quarantined, duplicates, duplicates_inserted, ..Outcome::default() }
    }

    fn index_would_help(&self) -> bool {
        let read = self.batch.read();
        self.batch.lacks_index()
            && read.bytes > self.batch.checked().map_or(0, |checked| checked.bytes()) / 2
            && read.rows > ROWS_PER_KEY * self.batch.tally().rows
    }

    fn lost_race(&self) -> Error {
        let (table, load) = (&self.staging.table, &self.statement.load);
        Error::lost_race(match load.policy.concurrency {
            Concurrency::Reject => format!(
                "another writer committed to '{table}' first, and concurrency = 'reject'. \
                 Nothing was committed; run the statement again"
            ),
            Concurrency::Retry => format!(
                "other writers kept committing to '{table}' first, for {}. Nothing was committed; \
                 run the statement again, or raise insert_new.commit_timeout",
                humantime::format_duration(load.commit_timeout)
            ),
        })
    }

    /// Nothing here can fail the statement any more.
    async fn finish(mut self, committed: Option<u64>) -> Finished {
        let (table, load) = (&self.staging.table, &self.statement.load);
        self.batch.release_keys();
        let live =
            self.batch.files().into_iter().filter(|_| committed.is_some()).map(|(add, _)| add).collect_vec();
        self.warnings.extend(self.staging.close(&live).await);
        if let Some(version) = committed
            && let Err(error) = table.checkpoint(&load.definition, version).await
        {
            self.warnings.push(format!("version {version} is committed, but its checkpoint failed: {error}"));
        }
        self.warnings.extend(load.guessed.clone().filter(|_| committed.is_some()));
        // Files of a table that was redefined under us could be misread with our types.
        let updates = !load.policy.dry_run && load.fits(self.batch.checked().map(Arc::as_ref));
        self.warnings.extend(self.batch.follow_index(&live, updates, &self.statement.cancellation).await);
        self.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        if committed == Some(0) {
            load.definition.announce_protocol(table, None);
        }
        let returned = load.returning.as_ref().map(|returning| returning.evaluate(self.batch.new_rows()));
        let outcome = Outcome {
            version: committed.or(self.batch.checked().map(|checked| checked.version)),
            committed: committed.is_some(),
            created: committed == Some(0),
            table: table.to_string(),
            keys: load.column_names(&load.keys).into_iter().map(str::to_owned).collect(),
            index_would_help: self.index_would_help(),
            warnings: self.warnings.clone(),
            ..self.counts()
        };
        Finished { outcome, returned, attempts: self.attempts, commit_time: self.patience.elapsed() }
    }
}
