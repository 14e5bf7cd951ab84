//! `INSERT NEW` as an operation of the Delta transaction.
//!
//! The query runs once, and its rows stay buffered. When a rival commits first:
//!
//! 1. If the table's metadata changed, the statement is resolved again.
//! 2. The rival's files are checked, and rows whose keys they hold are no longer new.
//! 3. Just the staged files that hold such rows are written again. All are, if identity values have to change.
//!
//! Each key is stored once because version N+1 is only ever sent after every live file of version N
//! has been checked.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::spill::Batches;
use insert_new_delta::actions::Add;
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::Identity;
use insert_new_delta::transaction::{Changes, CommitInfo, CommitOutcome, Operation, Transaction};
use insert_new_delta::write::Staging;
use itertools::Itertools;
use serde_json::json;

use super::anti_join::AntiJoinExec;
use super::local::count_written;
use super::set_aside::SetAside;
use crate::extension::{RowCounts, StagedWrite, Upkeep, installed};
use crate::index::ROWS_PER_KEY;
use crate::join::{PrimaryKeyCheck, refuse_too_many};
use crate::ledger::Run;
use crate::outcome::Outcome;
use crate::policy::{Concurrency, Duplicates};
use crate::resolved::ResolvedInsert;
use crate::{Error, Notice, NoticeKind, Result};

/// The context of one execution of the sink.
#[derive(Clone)]
pub(super) struct Execution {
    pub context: Arc<TaskContext>,
    pub budget: MemoryBudget,
    pub cancellation: Cancellation,
    pub metrics: ExecutionPlanMetricsSet,
}

pub(super) struct Finished {
    pub outcome: Outcome,
    /// The rows of `RETURNING`.
    pub returned: Option<Batches>,
    pub notices: Vec<Notice>,
}

impl Execution {
    /// Spawn this as a task and stop it only through `cancellation`: it must run to its end to clean up.
    pub fn run(
        self,
        join: AntiJoinExec,
        snapshot: Option<Arc<Snapshot>>,
    ) -> BoxFuture<'static, Result<Finished>> {
        self.join_and_commit(join, snapshot).boxed()
    }

    async fn join_and_commit(self, join: AntiJoinExec, snapshot: Option<Arc<Snapshot>>) -> Result<Finished> {
        let insert = Arc::clone(&join.insert);
        let notices = Notices::default();
        let transaction = Transaction::begin(
            &insert.table,
            snapshot.as_deref(),
            insert.commit_timeout,
            self.cancellation.clone(),
            notices.clone(),
            PrimaryKeyCheck::new(&insert.table, Arc::clone(&self.context), notices.clone()),
        );
        let staging = Arc::clone(&transaction.staging);
        let read_version = snapshot.as_ref().map(|snapshot| snapshot.version);
        let write = transaction.stage(join.join(snapshot, &staging, &self.context, &self.budget)).await?;

        let time = MetricBuilder::new(&self.metrics).elapsed_compute(0);
        let timer = time.timer();
        let mut operation = InsertNewOperation {
            set_aside: SetAside::new(&self, &staging.run, &notices),
            execution: self,
            vanished: Vec::new(),
            numbered: None,
            has_tried_returning: false,
            insert,
            write,
            staging,
            read_version,
            notices,
        };
        let outcome = transaction.commit(&mut operation).await;
        operation.set_aside.finish().await;
        timer.done();
        Ok(operation.finish(outcome?).await)
    }
}

struct InsertNewOperation {
    execution: Execution,
    insert: Arc<ResolvedInsert>,
    write: Box<dyn StagedWrite>,
    staging: Arc<Staging>,
    /// The version that the statement first read.
    read_version: Option<u64>,
    /// Staged files that a VACUUM has taken, and that are yet to be written again.
    vanished: Vec<String>,
    /// Where the staged rows' identity values begin, and how many rows took one.
    numbered: Option<(Vec<Identity>, u64)>,
    has_tried_returning: bool,
    set_aside: SetAside,
    notices: Notices,
}

#[async_trait]
impl Operation for InsertNewOperation {
    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.write.checked().cloned()
    }

    async fn prepare(&mut self) -> Result<Option<Changes>> {
        let Outcome { inserted, skipped, quarantined, .. } = self.counts();
        refuse_too_many(&self.insert, quarantined, inserted + skipped + quarantined)?;
        if self.insert.policy.dry_run {
            return Ok(None);
        }
        let vanished = std::mem::take(&mut self.vanished);
        let identities = self.insert.conformer.spec.identities.clone();
        let numbered = Some((identities.clone(), inserted));
        if !identities.is_empty() && (self.numbered != numbered || !vanished.is_empty()) {
            self.write.number_from(&identities).await?;
            self.numbered = numbered;
            self.has_tried_returning = false;
        }
        self.write.write_files(&self.insert, &vanished, &self.execution.metrics).await?;
        self.set_aside.store(&self.insert, self.write.as_mut()).await?;
        if self.write.counts().inserted == 0 && self.write.checked().is_some() {
            return Ok(None);
        }
        if let Some(returning) = self.insert.returning.as_ref().filter(|_| !self.has_tried_returning) {
            returning.dry_run(|| self.write.new_rows()).await?;
            self.has_tried_returning = true;
        }
        let adds = self.write.files();
        let metadata =
            self.insert.metadata.with_high_water_marks(&self.insert.table, &identities, inserted)?;
        let changes = Changes::new(metadata, self.commit_info(&adds));
        let stores_repeats = self.insert.policy.duplicates == Duplicates::Preserve;
        let unique_in = if stores_repeats { Vec::new() } else { self.insert.keys.clone() };
        Ok(Some(Changes {
            adds,
            unique_in,
            user_metadata: self.insert.policy.user_metadata.clone(),
            ..changes
        }))
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool> {
        if Some(latest.version) != self.read_version && self.insert.policy.concurrency == Concurrency::Reject
        {
            return Err(Error::lost_race(format!(
                "another writer committed to '{}' first, and concurrency = 'reject'. \
                 Nothing was committed; run the statement again",
                self.insert.table
            )));
        }
        let progress = |write: &dyn StagedWrite| (write.scanned().files, write.counts().inserted);
        let before = progress(self.write.as_ref());
        let identities = self.insert.conformer.spec.identities.clone();
        let rejoined = !self.insert.has_same_metadata(Some(latest)) && self.resolve_again(latest).await?;
        if !rejoined && self.write.checked().is_none_or(|checked| !Arc::ptr_eq(checked, latest)) {
            self.write.advance(latest).await?;
        }
        // If a file vanished during the check, the join moved to a newer version, whose metadata may differ.
        let is_past_latest = self.write.checked().is_some_and(|checked| !Arc::ptr_eq(checked, latest));
        self.vanished = vanished;
        let renumbers = identities != self.insert.conformer.spec.identities;
        Ok(is_past_latest
            || rejoined
            || renumbers
            || !self.vanished.is_empty()
            || before != progress(self.write.as_ref()))
    }

    fn is_idempotent(&self) -> bool {
        true
    }
}

impl InsertNewOperation {
    /// Resolves the statement against changed metadata. True if the batch had to be joined afresh.
    async fn resolve_again(&mut self, latest: &Arc<Snapshot>) -> Result<bool> {
        let old = Arc::clone(&self.insert);
        let explain = |error: Error| match (&error, &old.base) {
            (Error::InvalidStatement { .. } | Error::Rejected(_), Some(base)) => {
                old.table.changed(latest.metadata.changes_since(&base.metadata), Some(error))
            }
            (Error::InvalidStatement { .. } | Error::Rejected(_), None) => {
                old.table.changed("another writer created it", Some(error))
            }
            _ => error,
        };
        self.insert = old.resolve(Some(Arc::clone(latest))).await.map_err(explain)?;
        if self.write.counts().malformed > 0 && self.insert.policy.invalid_rows != old.policy.invalid_rows {
            return Err(old.table.changed("it no longer lets invalid rows be quarantined", None));
        }
        if self.insert.classifies_like(&old) {
            return Ok(false);
        }
        let Execution { context, budget, .. } = &self.execution;
        let join = AntiJoinExec::over(&self.insert, self.write.source_rows()?, context.session_config());
        self.write =
            join.join(Some(Arc::clone(latest)), &self.staging, context, budget).await.map_err(explain)?;
        self.numbered = None;
        self.has_tried_returning = false;
        Ok(true)
    }

    fn commit_info(&self, adds: &[(Add, u64)]) -> CommitInfo {
        let insert = &self.insert;
        let outcome = self.counts();
        let policy: BTreeMap<_, _> = insert
            .policy
            .entries()
            .filter(|(name, value)| !value.is_empty() && *name != "user_metadata")
            .collect();
        let parameters = [("keys", json!(insert.column_names(&insert.keys))), ("policy", json!(policy))];
        let metrics = [
            ("numSourceRows", outcome.inserted + outcome.skipped + outcome.quarantined),
            ("numTargetRowsInserted", outcome.inserted),
            ("numTargetFilesAdded", adds.len() as u64),
            ("numTargetFilesRemoved", 0),
            ("numTargetFilesScanned", self.write.scanned().files as u64),
            ("numTargetBytesAdded", adds.iter().map(|(add, _)| add.size).sum()),
            ("numSourceRowsSkipped", outcome.skipped),
            ("numSourceRowsQuarantined", outcome.quarantined),
            ("numSourceRowsDuplicated", outcome.duplicates),
        ];
        let parameters = parameters.map(|(name, value)| (name, value.to_string())).into();
        CommitInfo { operation: "INSERT NEW", parameters, metrics: metrics.into() }
    }

    fn counts(&self) -> Outcome {
        let RowCounts { rows, inserted, quarantined, duplicates, malformed, .. } = self.write.counts();
        let files = self.insert.files.as_ref().map_or(0, |files| files.invalid_files().len() as u64);
        Outcome {
            inserted,
            skipped: rows - inserted - quarantined,
            quarantined: quarantined + malformed + files,
            duplicates,
            duplicates_inserted: if self.insert.policy.drops_repeats() { 0 } else { duplicates },
            ..Outcome::default()
        }
    }

    fn index_would_help(&self) -> bool {
        let scanned = self.write.scanned();
        self.write.lacks_index()
            && scanned.bytes > self.write.checked().map_or(0, |checked| checked.bytes()) / 2
            && scanned.rows > ROWS_PER_KEY * self.write.counts().rows
    }

    /// `version` has the rows of the source files.
    async fn record_files(&self, version: u64) {
        let Some(files) = &self.insert.files else { return };
        let run = Run {
            id: &self.staging.run,
            table_id: self.insert.metadata.table_id(),
            read_version: self.read_version.unwrap_or(0),
            checked: self.write.checked().map(Arc::as_ref),
            version,
        };
        let recorded = self.execution.cancellation.with_grace(files.record(&run)).await;
        if let Err(error) = recorded.unwrap_or(Err(Error::Cancelled)) {
            let message = format!(
                "the files are loaded, but may be read again, since their ledger was not updated: {error}"
            );
            self.notices.warn(NoticeKind::Ledger, message);
        }
    }

    /// Nothing here can fail the statement any more.
    async fn finish(mut self, CommitOutcome { version: committed, attempts }: CommitOutcome) -> Finished {
        let insert = Arc::clone(&self.insert);
        let metrics = &self.execution.metrics;
        MetricBuilder::new(metrics).counter("commit_attempts", 0).add(attempts);
        // EXPLAIN ANALYZE shows these counts even if they are zero.
        count_written(metrics, 0, std::iter::empty());
        if let Some(guessed) = insert.guessed.as_ref().filter(|_| committed.is_some()) {
            self.notices.warn(NoticeKind::GuessedTypes, guessed);
        }
        insert.files.iter().for_each(|files| files.warn_of_invalid_files(&self.notices));
        let version = committed.or(self.write.checked().map(|checked| checked.version));
        if let Some(version) = version.filter(|_| !insert.policy.dry_run) {
            self.record_files(version).await;
        }
        // If the metadata changed under us, the table's files could be misread with our types.
        let updates =
            !insert.policy.dry_run && insert.has_same_metadata(self.write.checked().map(Arc::as_ref));
        let added =
            self.write.files().into_iter().filter(|_| committed.is_some()).map(|(add, _)| add).collect_vec();
        for warning in self.write.update_index(&added, updates, &self.execution.cancellation).await {
            self.notices.warn(NoticeKind::Index, warning);
        }
        if let (Some(version), Some(resolver)) = (committed, &insert.resolver)
            && let Some(upkeep) = installed::<dyn Upkeep>(resolver.state().config())
        {
            // Its notices are this statement's warnings.
            let mut state = resolver.state().clone();
            state.config_mut().set_extension(Arc::new(self.notices.clone()));
            upkeep
                .after_load(&state, &insert.table, &insert.metadata, version, &self.execution.cancellation)
                .await;
        }

        let notices = self.notices.to_vec();
        let outcome = Outcome {
            version,
            committed: committed.is_some(),
            created: committed == Some(0),
            table: insert.table.to_string(),
            keys: insert.column_names(&insert.keys).into_iter().map(str::to_owned).collect(),
            index_would_help: self.index_would_help(),
            // A protocol upgrade is a notice, but not a warning.
            warnings: notices
                .iter()
                .filter(|notice| notice.kind != NoticeKind::Protocol)
                .map(Notice::to_string)
                .collect(),
            ..self.counts()
        };
        let returned = insert.returning.as_ref().map(|returning| returning.evaluate(self.write.new_rows()));
        Finished { outcome, returned, notices }
    }
}
