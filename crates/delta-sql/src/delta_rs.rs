//! Runs delta-rs's operations, on the tables that they are safe for.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_insert_new::hooks::{TableHandle, Version, outcome_unknown};
use datafusion_insert_new::{Error, Result};
use deltalake::delta_datafusion::planner::DeltaPlanner;
use deltalake::kernel::transaction::{CommitProperties, TransactionError};
use deltalake::{DeltaTable, DeltaTableError};
use itertools::Itertools;

const MAPPING_MODE: &str = "delta.columnMapping.mode";
/// The features whose writer rules delta-rs keeps.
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
pub struct Operation {
    pub name: &'static str,
    pub version: Version,
    /// Loaded at `version`, so that what was checked is what is used.
    pub table: DeltaTable,
}

impl Operation {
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
        // It finds a column by its name, so a rewrite could store NULL in place of a value.
        if version.properties().get(MAPPING_MODE).is_some_and(|mode| mode.eq_ignore_ascii_case("id")) {
            return Err(refuse("columnMapping by id".into()));
        }
        handle.require_atomic_commits().await?;
        Ok(Self { name, table: load(handle, Some(version.number())).await?, version })
    }

    /// A copy of the session that can plan delta-rs's nodes.
    pub fn session(&self) -> Arc<SessionState> {
        let mut state = self.version.table().state().clone();
        // As in delta-rs's own sessions: its scan cannot take a join's keys as a list.
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        optimizer.hash_join_inlist_pushdown_max_size = 0;
        optimizer.hash_join_inlist_pushdown_max_distinct_values = 0;
        let mut state =
            SessionStateBuilder::new_from_existing(state).with_query_planner(DeltaPlanner::new()).build();
        state.mark_start_execution();
        Arc::new(state)
    }

    /// Removing old log entries was not asked for, and would cost the table its past.
    pub fn commit_properties() -> CommitProperties {
        CommitProperties::default().with_cleanup_expired_logs(Some(false))
    }

    pub fn failed(&self, error: DeltaTableError) -> Error {
        failed(self.name, self.version.table(), error)
    }
}

/// The table at `version`, or at its latest.
pub async fn load(handle: &TableHandle, version: Option<u64>) -> Result<DeltaTable> {
    let mut table = DeltaTable::new(handle.log_store());
    let loaded = match version {
        Some(version) => table.load_version(version).await,
        None => table.load().await,
    };
    loaded.map(|()| table).map_err(|error| failed("reading the log", handle, error))
}

pub fn failed(action: &str, table: &TableHandle, error: DeltaTableError) -> Error {
    use TransactionError::{CommitConflict, MaxCommitAttempts, ObjectStore, VersionAlreadyExists};
    // These openings of delta-rs's say nothing of the cause.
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
        DeltaTableError::Transaction { source: ObjectStore { .. } } => return outcome_unknown(table, &text),
        other => DataFusionError::from(other),
    };
    match Error::from(cause) {
        Error::Query(_) => invalid!("{action} on '{table}' failed: {text}"),
        sorted => sorted,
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
