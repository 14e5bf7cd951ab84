//! The Delta table that a statement names.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion_insert_new::join::PrimaryKeyCheck;
use datafusion_insert_new::key_columns::primary_key;
use datafusion_insert_new::policy::KEYS_PROPERTY;
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::target::{Target, TargetTable, find_target, target_table};
use datafusion_insert_new::{Error, Result, WriteOutcome};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::{Notices, invalid, names};
use insert_new_delta::log::{Snapshot, Table, TableCache};
use insert_new_delta::scan::DeltaTableProvider;
use insert_new_delta::transaction::Transaction;
use sqlparser::ast::ObjectName;

/// The location of a Delta table, which need not exist yet, with the session state of one statement.
#[derive(Clone)]
pub struct TableHandle {
    pub state: Arc<SessionState>,
    pub table: Arc<Table>,
}

/// A version of a table whose writer features we support.
#[derive(Clone)]
pub struct Version {
    pub handle: TableHandle,
    pub snapshot: Arc<Snapshot>,
}

impl TableHandle {
    pub fn new(state: &SessionState, table: Arc<Table>) -> Self {
        Self { state: Arc::new(state.clone()), table }
    }

    /// `text` is a path, a URL, or a name as SQL would write it.
    pub async fn named(state: &SessionState, text: &str) -> Result<Self> {
        Ok(Self::new(state, target_table(state, &Target::parse(text)).await?))
    }

    /// `path` is a path or a URL, whatever it looks like.
    pub fn located(state: &SessionState, path: &str) -> Result<Self> {
        Ok(Self::new(state, TableCache::at(state, path)?))
    }

    /// The Delta table that `name` stands for, which must exist.
    pub async fn existing(state: &SessionState, name: &ObjectName) -> Result<Self> {
        let not_delta =
            |detail: &str| Error::invalid_target(format!("{name} is not a Delta table: {detail}"));
        let target = Target::of_sql(state, name)?;
        let table = match find_target(state, &target).await? {
            TargetTable::Other(_) => {
                return Err(not_delta(
                    "it is a view or another kind of table; name a Delta table or its path",
                ));
            }
            found => found.require_delta(&target)?,
        };
        match table.exists().await? {
            true => Ok(Self::new(state, table)),
            false => Err(not_delta(&format!("there is no Delta log at '{table}'; check the path"))),
        }
    }

    /// The version that the statement reads.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.table.snapshot(self.state.as_ref()).await
    }

    /// The version that the statement reads, for writing. Fails on a writer feature that we do not support.
    pub async fn latest(&self) -> Result<Version> {
        let snapshot = self.snapshot().await?;
        snapshot.metadata.require_writable(self)?;
        Ok(Version { handle: self.clone(), snapshot })
    }

    /// Runs `work` on a new transaction, in a task of its own. Dropping the future cleans up in the background.
    pub async fn transact<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        base: Option<&Snapshot>,
        cancellation: Cancellation,
        work: impl FnOnce(Transaction, Cancellation) -> F,
    ) -> Result<T> {
        let timeout = Settings::of(self.state.config_options()).commit_timeout;
        let start = |cancellation: Cancellation| {
            let notices = Notices::of(self.state.config());
            let check = PrimaryKeyCheck::new(self, self.state.task_ctx(), notices.clone());
            let transaction = Transaction::begin(self, base, timeout, cancellation.clone(), notices, check);
            insert_new_common::tasks::on_deep_stack(work(transaction, cancellation))
        };
        cancellation.run_detached(start).await
    }

    pub fn cancellation(&self) -> Cancellation {
        Cancellation::of(self.state.config()).unwrap_or_default()
    }

    /// The table for a catalog: each statement sees its latest version.
    pub async fn live(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(DeltaTableProvider::latest(&self.table, self.state.as_ref()).await?))
    }

    /// The table's rows at `version`. If they are gone, the error says what removed them.
    pub async fn at_version(&self, version: u64) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(DeltaTableProvider::at_version(&self.table, version, self.state.as_ref()).await?))
    }
}

impl Deref for TableHandle {
    type Target = Arc<Table>;

    fn deref(&self) -> &Arc<Table> {
        &self.table
    }
}

impl fmt::Display for TableHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.table, f)
    }
}

impl Version {
    pub fn table(&self) -> &TableHandle {
        &self.handle
    }

    pub fn number(&self) -> u64 {
        self.snapshot.version
    }

    /// The columns as declared.
    pub fn columns(&self) -> &Fields {
        &self.snapshot.metadata.columns
    }

    pub fn properties(&self) -> &HashMap<String, String> {
        self.snapshot.metadata.configuration()
    }

    /// The position of the column that `name` means.
    pub fn position(&self, name: &str) -> Result<usize> {
        let columns = || self.snapshot.metadata.names();
        names::position(columns(), name)
            .ok_or_else(|| invalid!("the table has no column {name}; {}", names::choices(name, columns())))
    }

    /// Like [`TableHandle::transact`], from this version and under the statement's cancellation.
    pub async fn transact<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Transaction, Cancellation) -> F,
    ) -> Result<T> {
        self.handle.transact(Some(&self.snapshot), self.handle.cancellation(), work).await
    }

    pub fn refuse_append_only(&self, statement: &str) -> Result<()> {
        match self.snapshot.metadata.properties.append_only {
            true => Err(invalid!(
                "{statement} would remove rows from '{}', which is append-only; first set delta.appendOnly to false",
                self.handle
            )),
            false => Ok(()),
        }
    }

    pub fn refuse_pinned_keys(&self) -> Result<()> {
        let Some(keys) = self.snapshot.metadata.property(KEYS_PROPERTY) else { return Ok(()) };
        let pinned = names::split(keys);
        let primary = primary_key(&self.snapshot.metadata)?;
        if !primary.is_empty()
            && primary.iter().all(|&key| names::position(&pinned, self.columns()[key].name()).is_some())
        {
            return Ok(());
        }
        Err(invalid!(
            "'{}' pins its keys with insertNew.keys, and a plain INSERT could repeat one; use INSERT NEW INTO ... KEYS ({keys})",
            self.handle
        ))
    }

    /// The outcome of a statement that read this version and left the table at `version`.
    pub fn outcome(&self, version: Option<u64>) -> WriteOutcome {
        outcome(&self.handle, Some(self.number()), version)
    }
}

/// `read` is the version that the statement started from, and `left` the one that it committed, if any.
pub fn outcome(table: &TableHandle, read: Option<u64>, left: Option<u64>) -> WriteOutcome {
    let mut outcome = WriteOutcome::default();
    outcome.table = table.to_string();
    outcome.version = left.or(read);
    outcome.committed = outcome.version != read;
    outcome
}
