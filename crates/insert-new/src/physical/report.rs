//! What a statement does after its transaction: its ledger, the index, upkeep, and its report.
//!
//! Nothing here can fail the statement any more.

use std::sync::Arc;

use datafusion::physical_plan::metrics::MetricBuilder;
use insert_new_common::spill::Batches;
use insert_new_delta::log::Snapshot;
use insert_new_delta::transaction::CommitOutcome;
use itertools::Itertools;

use super::local::count_written;
use super::operation::InsertNewOperation;
use crate::extension::{ScanCounts, Upkeep, installed};
use crate::index::ROWS_PER_KEY;
use crate::ledger::Run;
use crate::outcome::Outcome;
use crate::{Error, Notice, NoticeKind};

pub(crate) struct Finished {
    pub outcome: Outcome,
    /// The rows of `RETURNING`.
    pub returned: Option<Batches>,
    pub notices: Vec<Notice>,
}

/// What a statement learns from a transaction that it shared with others.
#[derive(Clone, Copy)]
pub(super) struct SharedCommit {
    /// `None` if none of them had a new row.
    pub version: Option<u64>,
    pub attempts: usize,
    pub statements: usize,
    pub index_would_help: bool,
    /// True for one statement of each commit.
    pub runs_upkeep: bool,
}

/// Whether a check without an index read most of the table's keys, for a much smaller batch.
pub(super) fn reads_too_much(scanned: ScanCounts, checked: Option<&Arc<Snapshot>>, batch_rows: u64) -> bool {
    scanned.bytes > checked.map_or(0, |checked| checked.bytes()) / 2
        && scanned.rows > ROWS_PER_KEY * batch_rows
}

impl InsertNewOperation {
    /// After a transaction of its own.
    pub async fn finish(mut self, CommitOutcome { version: committed, attempts }: CommitOutcome) -> Finished {
        self.record(committed, committed.is_some(), attempts).await;
        // If the metadata changed under us, the table's files could be misread with our types.
        let updates = !self.insert.policy.dry_run
            && self.insert.has_same_metadata(self.write.checked().map(Arc::as_ref));
        let added =
            self.write.files().into_iter().filter(|_| committed.is_some()).map(|(add, _)| add).collect_vec();
        for warning in self.write.update_index(&added, updates, &self.execution.cancellation).await {
            self.notices.warn(NoticeKind::Index, warning);
        }
        self.run_upkeep(committed).await;
        let index_would_help = self.write.lacks_index()
            && reads_too_much(self.write.scanned(), self.write.checked(), self.write.counts().rows);
        self.report(committed, committed.is_some(), index_would_help)
    }

    /// After a shared transaction, which has seen to the index.
    pub async fn finish_shared(&self, share: SharedCommit) -> Finished {
        let has_rows = share.version.is_some() && self.write.counts().inserted > 0;
        MetricBuilder::new(&self.execution.metrics).counter("statements_in_commit", 0).add(share.statements);
        self.record(share.version, has_rows, share.attempts).await;
        self.run_upkeep(share.version.filter(|_| share.runs_upkeep)).await;
        self.report(share.version, has_rows, share.index_would_help)
    }

    /// The version that has all of the statement's keys.
    fn version(&self, committed: Option<u64>) -> Option<u64> {
        committed.or(self.write.checked().map(|checked| checked.version))
    }

    /// `is_ours` is false if only other statements have rows in the version that was `committed`.
    async fn record(&self, committed: Option<u64>, is_ours: bool, attempts: usize) {
        let metrics = &self.execution.metrics;
        MetricBuilder::new(metrics).counter("commit_attempts", 0).add(attempts);
        // EXPLAIN ANALYZE shows these counts even if they are zero.
        count_written(metrics, 0, std::iter::empty());
        if let Some(guessed) = self.insert.guessed.as_ref().filter(|_| is_ours) {
            self.notices.warn(NoticeKind::GuessedTypes, guessed);
        }
        self.insert.files.iter().for_each(|files| files.warn_of_invalid_files(&self.notices));
        if let Some(version) = self.version(committed).filter(|_| !self.insert.policy.dry_run) {
            self.record_files(version).await;
        }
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

    async fn run_upkeep(&self, committed: Option<u64>) {
        let insert = &self.insert;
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
    }

    fn report(&self, committed: Option<u64>, is_ours: bool, index_would_help: bool) -> Finished {
        let insert = &self.insert;
        let notices = self.notices.to_vec();
        let outcome = Outcome {
            version: self.version(committed),
            committed: is_ours,
            created: committed == Some(0),
            table: insert.table.to_string(),
            keys: insert.column_names(&insert.keys).into_iter().map(str::to_owned).collect(),
            index_would_help,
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
