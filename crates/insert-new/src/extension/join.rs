//! Where the anti-join runs: on this machine, or on workers.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::nodes::Plan;
use insert_new_common::spill::Batches;
use insert_new_delta::actions::Add;
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::Identity;
use insert_new_delta::scan::DeltaScanExec;
use insert_new_delta::write::Staging;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::resolved::ResolvedInsert;

/// Runs the work of an `AntiJoinExec` and of the nodes below it.
#[async_trait]
pub trait JoinEngine: Any + fmt::Debug + Send + Sync {
    /// The addresses of the machines that do the work. Empty for this one.
    fn workers(&self) -> Vec<String>;

    /// Runs the query, buffers its rows, and checks them against the snapshot. Writes no data file.
    async fn join(&self, run: JoinRun) -> Result<Box<dyn StagedWrite>>;
}

/// One execution of an anti-join.
pub struct JoinRun {
    pub insert: Arc<ResolvedInsert>,
    /// `None` if there is no table yet.
    pub snapshot: Option<Arc<Snapshot>>,
    pub query: Plan,
    /// The node's inputs: the query's conformed rows, and a scan for each of the insert's passes.
    pub conformed: Plan,
    pub scans: Vec<DeltaScanExec>,
    pub staging: Arc<Staging>,
    pub context: Arc<TaskContext>,
    pub budget: MemoryBudget,
    pub metrics: ExecutionPlanMetricsSet,
}

/// Rows that a [`StagedWrite`] holds, as the query of another join, and the engine that can run it.
pub struct JoinSource {
    pub query: Plan,
    pub engine: Arc<dyn JoinEngine>,
}

/// The query's rows, classified against one version of the table, and the files staged for the new ones.
#[async_trait]
pub trait StagedWrite: Any + Send + Sync {
    /// The latest version whose files have all been checked.
    fn checked(&self) -> Option<&Arc<Snapshot>>;

    fn counts(&self) -> RowCounts;

    /// What the checks have read of the table.
    fn scanned(&self) -> ScanCounts;

    /// Whether the table was looked at, and has no index on the keys.
    fn lacks_index(&self) -> bool;

    /// The staged files that hold only new rows, each with its number of rows.
    fn files(&self) -> Vec<(Add, u64)>;

    /// Checks the files that `latest` has gained, and classifies the rows again.
    async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<()>;

    /// Forgets the `vanished` files, and writes the new rows that no staged file holds.
    async fn write_files(
        &mut self,
        insert: &ResolvedInsert,
        vanished: &[String],
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<()>;

    /// The rows as the query gave them, to be joined afresh after the table's metadata has changed.
    fn source_rows(&mut self) -> Result<JoinSource>;

    /// The rows for the quarantine table. In the columns `hashed_nulls`, a NULL is part of a row's hash.
    fn rejected_rows(&self, hashed_nulls: Vec<String>) -> Result<JoinSource>;

    /// Records that the rejected rows have been committed to the quarantine table.
    async fn mark_quarantined(&mut self) -> Result<()>;

    /// Gives the new rows their identity values from `identities` on, and forgets all staged files.
    async fn number_from(&mut self, identities: &[Identity]) -> Result<()>;

    /// The new rows in their order, starting with the table's columns.
    fn new_rows(&self) -> Batches;

    /// Call this last. Brings the index up to date if `updates`, and gives its warnings.
    async fn update_index(
        &mut self,
        added: &[Add],
        updates: bool,
        cancellation: &Cancellation,
    ) -> Vec<String>;
}

/// What the checks have read of the table.
#[derive(Debug, Clone, Copy, Default)]
pub struct ScanCounts {
    pub files: usize,
    pub rows: u64,
    /// How much of the table's size those rows stand for.
    pub bytes: u64,
}

impl std::ops::AddAssign for ScanCounts {
    fn add_assign(&mut self, more: Self) {
        self.files += more.files;
        self.rows += more.rows;
        self.bytes += more.bytes;
    }
}

/// The row counts as of the last checked version.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RowCounts {
    /// The rows that the query gave.
    pub rows: u64,
    pub inserted: u64,
    pub quarantined: u64,
    pub duplicates: u64,
    /// Malformed rows of source files, which never reached the query.
    pub malformed: u64,
    /// Whether the quarantine table may lack a rejected row.
    pub needs_quarantine: bool,
}

impl std::iter::Sum for RowCounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            rows: all.rows + part.rows,
            inserted: all.inserted + part.inserted,
            quarantined: all.quarantined + part.quarantined,
            duplicates: all.duplicates + part.duplicates,
            malformed: all.malformed + part.malformed,
            needs_quarantine: all.needs_quarantine || part.needs_quarantine,
        })
    }
}
