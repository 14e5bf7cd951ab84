//! A Delta table, as a sibling crate reads it.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use deltalake::logstore::LogStoreRef;
use futures::stream::BoxStream;

use super::LoggedCommit;
use crate::Result;
use crate::delta::{LiveTable, Table};
use crate::plan::{Target, target_table};

/// A place that holds, or may come to hold, a Delta table. It displays as its location.
#[derive(Clone)]
pub struct TableHandle {
    pub(super) state: Arc<SessionState>,
    pub(super) target: Target,
    pub(super) table: Arc<Table>,
}

impl TableHandle {
    pub(crate) async fn at(state: &SessionState, target: Target) -> Result<Self> {
        let table = target_table(state, &target).await?;
        Ok(Self { state: Arc::new(state.clone()), target, table })
    }

    /// `text` is a path, a URL, or a name as SQL would write it.
    pub async fn named(state: &SessionState, text: &str) -> Result<Self> {
        Self::at(state, Target::parse(text)).await
    }

    /// `path` is a path or a URL, whatever it looks like.
    pub async fn located(state: &SessionState, path: &str) -> Result<Self> {
        let url = crate::delta::parse_location(path)?;
        Self::at(state, Target { name: TableReference::bare(url.as_str()), quoted: true }).await
    }

    /// The session that named the table.
    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Whether the place has a Delta log.
    pub async fn exists(&self) -> Result<bool> {
        self.table.exists().await
    }

    /// The table as delta-rs addresses it.
    pub fn log_store(&self) -> LogStoreRef {
        self.table.log_store()
    }

    /// Refuses a store on which two writers could both commit one version.
    pub async fn require_atomic_commits(&self) -> Result<()> {
        self.table.require_atomic_commits().await
    }

    /// The table for a catalog: each statement sees its latest version.
    pub async fn live(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(LiveTable::open(Arc::clone(&self.table), self.state.as_ref()).await?))
    }

    /// The table's rows at `version`. If they are gone, the error says what took them.
    pub async fn at_version(&self, version: u64) -> Result<Arc<dyn TableProvider>> {
        self.table.at_version(version, &self.state).await
    }

    /// The entries that the log still has among `versions`, newest first.
    pub async fn commits(
        &self,
        versions: RangeInclusive<u64>,
    ) -> Result<BoxStream<'static, Result<LoggedCommit>>> {
        self.table.commits(versions).await
    }

    /// Fails if a file that `version` needs is gone. `logged` is its path as the log spells it.
    pub async fn require_file(&self, version: u64, logged: &str) -> Result<()> {
        self.table.require_file(version, logged).await
    }

    /// A path from the log, as a listing of the table's folder gives it. `None` if it lies elsewhere.
    pub fn listed_path(&self, logged: &str) -> Option<String> {
        self.table.listed_path(logged)
    }

    /// The table's folder, if it is on a local disk.
    pub fn local_folder(&self) -> Option<PathBuf> {
        self.table.local_folder()
    }

    /// Whether a file of this name is one that a run removes before it ends.
    pub fn is_scratch(name: &str) -> bool {
        Table::is_scratch(name)
    }
}

impl fmt::Display for TableHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)
    }
}
