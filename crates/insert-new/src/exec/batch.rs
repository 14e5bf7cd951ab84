//! What the commit loop needs of a statement's rows, wherever they are held.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::Load;
use super::join::Read;
use super::spool::Batches;
use super::statement::Statement;
use crate::Result;
use crate::delta::{Add, Snapshot, Staging};
use crate::patience::Cancellation;

/// The query's rows, judged against one version of the table, with the new ones staged.
#[async_trait]
pub(super) trait Batch: Send + Sync {
    /// The latest version whose files have all been checked.
    fn checked(&self) -> Option<&Arc<Snapshot>>;

    fn tally(&self) -> Tally;

    /// What the checks have read of the table.
    fn read(&self) -> Read;

    /// Whether the table was looked at, and has no index on the keys.
    fn lacks_index(&self) -> bool;

    /// The staged files that hold no lost key, each with its number of rows.
    fn files(&self) -> Vec<(&Add, u64)>;

    /// Checks the files that `latest` has gained, and judges the rows anew.
    async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<()>;

    /// Forgets the `vanished` files, and writes the new rows that no file holds. True if there were any.
    async fn restage(&mut self, load: &Load, vanished: &[String]) -> Result<bool>;

    /// The same rows, judged and staged afresh under the statement's new `load`.
    async fn redo(
        &mut self,
        statement: &Statement,
        latest: &Arc<Snapshot>,
        staging: &Arc<Staging>,
    ) -> Result<Box<dyn Batch>>;

    /// The nodes below the commit of `quarantine`, which stores the rejected rows.
    fn quarantine_plan(
        &self,
        statement: &Statement,
        quarantine: &Arc<Load>,
    ) -> Result<Arc<dyn ExecutionPlan>>;

    /// Notes that such a plan has been committed.
    async fn mark_quarantined(&mut self) -> Result<()>;

    /// The new rows in their order, starting with the table's columns.
    fn new_rows(&self) -> Batches;

    /// Frees what only a further check would need.
    fn release_keys(&mut self) {}

    /// Brings the index up to date if `updates`, and gives its warnings.
    async fn follow_index(&self, added: &[&Add], updates: bool, cancellation: &Cancellation) -> Vec<String>;
}

/// What becomes of the rows, as things stand.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    /// The rows that the query gave.
    pub rows: u64,
    pub inserted: u64,
    pub quarantined: u64,
    pub duplicates: u64,
    /// Rows of files that never reached the query.
    pub unread: u64,
    /// Whether the quarantine table may lack a rejected row.
    pub owes_quarantine: bool,
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            rows: all.rows + part.rows,
            inserted: all.inserted + part.inserted,
            quarantined: all.quarantined + part.quarantined,
            duplicates: all.duplicates + part.duplicates,
            unread: all.unread + part.unread,
            owes_quarantine: all.owes_quarantine || part.owes_quarantine,
        })
    }
}
