//! Gives all references to a table in one statement the same version.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::catalog::Session;
use datafusion::execution::SessionState;
use insert_new_common::{Error, NoticeKind, Notices, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use url::Url;

use super::snapshot::Snapshot;
use super::table::Table;

type SharedSnapshot = Arc<OnceCell<Option<Arc<Snapshot>>>>;

/// The snapshots that one statement has read so far, as an extension of its configuration.
pub struct StatementSnapshots {
    /// The statement's start time. It keeps a session built from this state from reusing the snapshots.
    started: Option<DateTime<Utc>>,
    by_table: Mutex<HashMap<Url, SharedSnapshot>>,
}

impl StatementSnapshots {
    /// Begins a statement, which has read nothing yet.
    pub fn install(state: &mut SessionState) {
        let started = state.execution_props().query_execution_start_time;
        state.config_mut().set_extension(Arc::new(Self { started, by_table: Mutex::default() }));
    }

    /// Begins the statement again, with `table` at `snapshot`. Its `now()` stays as it was.
    pub fn restart(state: &mut SessionState, table: &Table, snapshot: &Arc<Snapshot>) {
        let by_table =
            HashMap::from([(table.url.clone(), Arc::new(Some(Arc::clone(snapshot)).into()))]).into();
        let started = state.execution_props().query_execution_start_time;
        state.config_mut().set_extension(Arc::new(Self { started, by_table }));
    }

    pub fn of(session: &dyn Session) -> Option<Arc<Self>> {
        let started = session.execution_props().query_execution_start_time;
        session.config().get_extension::<Self>().filter(|snapshots| snapshots.started == started)
    }
}

impl Table {
    /// The version that was the latest when the statement first asked. `None` if there is no table.
    pub async fn snapshot_if_exists(&self, session: &dyn Session) -> Result<Option<Arc<Snapshot>>> {
        if self.is_local_file() {
            return Ok(None);
        }
        let shared = StatementSnapshots::of(session)
            .map(|snapshots| Arc::clone(snapshots.by_table.lock().entry(self.url.clone()).or_default()));
        let refresh = async || {
            let snapshot = self.refresh().await?.snapshot;
            for (_, problem) in snapshot.iter().flat_map(|snapshot| &snapshot.history.damaged_checkpoints) {
                let message = format!(
                    "table '{self}' was read from the entries of its log, since {problem}. \
                     Other engines may fail on it until the next checkpoint"
                );
                Notices::of(session.config()).warn(NoticeKind::Checkpoint, message);
            }
            Ok(snapshot)
        };
        shared.unwrap_or_default().get_or_try_init(refresh).await.cloned()
    }

    /// The statement's version of a table that must exist.
    pub async fn snapshot(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        self.snapshot_if_exists(session).await?.ok_or_else(|| {
            Error::invalid_target(format!(
                "there is no Delta table at '{self}'; check the path, or create the table with INSERT NEW"
            ))
        })
    }
}
