//! Runs delta-rs's operations, on the tables that they are safe for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_insert_new::{Error, Result, WriteOutcome};
use deltalake::delta_datafusion::planner::DeltaPlanner;
use deltalake::kernel::transaction::{CommitProperties, TransactionError};
use deltalake::logstore::LogStoreRef;
use deltalake::{DeltaTable, DeltaTableError};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::{Notices, invalid};
use itertools::Itertools;

use crate::deferring::DeferringLogStore;
use crate::table::{TableHandle, Version};

const MAPPING_MODE: &str = "delta.columnMapping.mode";
/// The table features that delta-rs honours when it writes.
const WRITABLE: [&str; 11] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "generatedColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "variantType",
    "variantType-preview",
];

/// A statement that delta-rs is about to run.
pub struct DeltaRsOperation {
    pub name: &'static str,
    pub version: Version,
    /// Loaded at `version`, so that what was checked is what is used.
    pub table: DeltaTable,
    sent: Arc<AtomicU64>,
}

impl DeltaRsOperation {
    pub async fn begin(name: &'static str, handle: &TableHandle) -> Result<Self> {
        let refuse = |feature| {
            invalid!("delta-rs cannot run {name} on '{handle}', which uses {feature}; run it with Spark")
        };
        let version = handle.latest().await.map_err(|error| match error {
            Error::UnsupportedFeature { feature, .. } => refuse(feature),
            other => other,
        })?;
        let unknown = version.features().into_iter().filter(|f| !WRITABLE.contains(&f.as_str())).join(", ");
        if !unknown.is_empty() {
            return Err(refuse(format!("the table feature {unknown}")));
        }
        // delta-rs finds a column by its name, so a rewrite could store NULL in place of a value.
        if version.properties().get(MAPPING_MODE).is_some_and(|mode| mode.eq_ignore_ascii_case("id")) {
            return Err(refuse("columnMapping by id".into()));
        }
        handle.require_atomic_commits().await?;
        let cancellation = Cancellation::of(handle.state.config()).unwrap_or_default();
        let sent = Arc::default();
        let log_store =
            Arc::new(DeferringLogStore { inner: handle.log_store(), cancellation, sent: Arc::clone(&sent) });
        Ok(Self { name, table: load_from(log_store, &version).await?, version, sent })
    }

    /// A copy of the session that can plan delta-rs's nodes.
    pub fn session(&self) -> Arc<SessionState> {
        let mut state = SessionState::clone(&self.version.table().state);
        let started = state.execution_props().query_execution_start_time;
        // As in delta-rs's own sessions: its scan cannot take a join's keys as a list.
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        optimizer.hash_join_inlist_pushdown_max_size = 0;
        optimizer.hash_join_inlist_pushdown_max_distinct_values = 0;
        let mut state =
            SessionStateBuilder::new_from_existing(state).with_query_planner(DeltaPlanner::new()).build();
        // It is still the same statement, with the same now() and the same snapshots.
        state.execution_props_mut().query_execution_start_time = started;
        Arc::new(state)
    }

    /// Turns off log clean-up, which would remove history unasked, and checkpoints, which `finish` writes.
    pub fn commit_properties() -> CommitProperties {
        CommitProperties::default().with_cleanup_expired_logs(Some(false)).with_create_checkpoint(false)
    }

    /// Writes a checkpoint if one is due, and gives the outcome. `after` is the table as delta-rs left it.
    pub async fn finish(&self, after: &DeltaTable) -> WriteOutcome {
        let table = self.version.table();
        let outcome = self.version.outcome(after.version());
        if let Some(version) = outcome.version.filter(|_| outcome.committed) {
            table
                .checkpoint(&self.version.snapshot.metadata, version, &Notices::of(table.state.config()))
                .await;
        }
        outcome
    }

    pub fn failed(&self, error: DeltaTableError) -> Error {
        // delta-rs gives the same error for a failed commit as for a failed read.
        match self.sent.load(Ordering::SeqCst) {
            0 => failed(self.name, &self.version, error),
            version => {
                Error::outcome_unknown(self.version.table().to_string(), version, error.to_string(), false)
            }
        }
    }
}

pub async fn load(version: &Version) -> Result<DeltaTable> {
    load_from(version.table().log_store(), version).await
}

async fn load_from(log_store: LogStoreRef, version: &Version) -> Result<DeltaTable> {
    let mut table = DeltaTable::new(log_store);
    let loaded = table.load_version(version.number()).await;
    loaded.map(|()| table).map_err(|error| failed("reading the log", version, error))
}

pub fn failed(action: &str, version: &Version, error: DeltaTableError) -> Error {
    let table = version.table();
    use TransactionError::{CommitConflict, MaxCommitAttempts, VersionAlreadyExists};
    // These prefixes of delta-rs's messages say nothing about the cause.
    let noise = ["Generic DeltaTable error: ", "Failed to convert into Arrow schema: "];
    let text = noise.iter().fold(error.to_string(), |text, noise| text.replace(noise, ""));
    let cause = match error {
        DeltaTableError::Transaction {
            source: CommitConflict(_) | MaxCommitAttempts(_) | VersionAlreadyExists(_),
        }
        | DeltaTableError::VersionAlreadyExists(_) => {
            return Error::lost_race(format!(
                "{action} on '{table}' lost to another writer; run it again ({text})"
            ));
        }

        other => DataFusionError::from(other),
    };
    match Error::from(cause) {
        Error::Query(_) => invalid!("{action} on '{table}' failed: {text}"),
        classified => classified,
    }
}

fn is_on(version: &Version, property: &str) -> bool {
    version.properties().get(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub fn refuse_append_only(version: &Version, statement: &str) -> Result<()> {
    if !is_on(version, "delta.appendOnly") {
        return Ok(());
    }
    Err(invalid!(
        "{statement} would remove rows from '{}', which is append-only; first set delta.appendOnly to false",
        version.table()
    ))
}

pub fn maps_columns(properties: &HashMap<String, String>) -> bool {
    properties.get(MAPPING_MODE).is_some_and(|mode| !mode.eq_ignore_ascii_case("none"))
}
