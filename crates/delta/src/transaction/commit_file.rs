//! Builds the commit file of one attempt.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::actions::{Add, ROW_TRACKING_DOMAIN, Remove};
use crate::log::Snapshot;
use crate::metadata::TableMetadata;

/// What a commit does to the table.
#[derive(Debug)]
pub struct Changes {
    /// The table as the commit leaves it.
    pub metadata: Arc<TableMetadata>,
    /// Staged files, each with its number of rows.
    pub adds: Vec<(Add, u64)>,
    pub removes: Vec<Remove>,
    pub info: CommitInfo,
}

/// What `commitInfo` says of the statement.
#[derive(Debug, Clone)]
pub struct CommitInfo {
    pub operation: &'static str,
    pub parameters: BTreeMap<&'static str, String>,
    pub metrics: BTreeMap<&'static str, u64>,
}

#[derive(Debug)]
pub(crate) struct CommitFile<'a> {
    /// The version that it follows. `None` creates the table.
    pub base: Option<&'a Snapshot>,
    pub version: u64,
    /// The run's id, which is in the name of every file that the commit adds.
    pub run: &'a str,
    pub changes: &'a Changes,
    pub bytes: Bytes,
}

impl<'a> CommitFile<'a> {
    /// Row ids, timestamps and `metaData` all depend on `base`, so each attempt needs a new file.
    pub fn new(base: Option<&'a Snapshot>, changes: &'a Changes, run: &'a str) -> Self {
        let version = base.map_or(0, |base| base.version + 1);
        let now = chrono::Utc::now().timestamp_millis();
        let TableMetadata { protocol, properties, action: metadata, .. } = changes.metadata.as_ref();
        let metrics = changes.info.metrics.iter().map(|(name, count)| (name, count.to_string()));
        let mut info = json!({
            "timestamp": now,
            "operation": changes.info.operation,
            "operationParameters": changes.info.parameters,
            "operationMetrics": metrics.collect::<BTreeMap<_, _>>(),
            "isolationLevel": "Serializable",
            // Rivals under WriteSerializable ignore blind appends, but our rows depend on what we read.
            "isBlindAppend": false,
            "engineInfo": concat!("insert-new/", env!("CARGO_PKG_VERSION")),
            "txnId": run,
        });
        let mut actions = Vec::new();

        if let Some(base) = base {
            info["readVersion"] = base.version.into();
        }
        if base.is_none_or(|base| base.metadata.protocol != *protocol) {
            actions.push(json!({ "protocol": protocol }));
        }
        if base.is_none_or(|base| base.metadata != changes.metadata) {
            actions.push(json!({ "metaData": metadata }));
        }
        if protocol.lists("inCommitTimestamp") && properties.enable_in_commit_timestamps == Some(true) {
            let previous = base.and_then(|base| base.history.in_commit_timestamp);
            let timestamp = previous.map_or(now, |previous| now.max(previous.saturating_add(1)));
            info["inCommitTimestamp"] = timestamp.into();
            info["timestamp"] = timestamp.into();
        }

        let tracks_rows = protocol.lists("rowTracking") && properties.row_tracking_suspended != Some(true);
        let mut last_row_id = base.and_then(high_water_mark).unwrap_or(-1);
        for (file, rows) in &changes.adds {
            let mut add = json!(file);
            add["modificationTime"] = file.modification_time.unwrap_or(now).into();
            if tracks_rows {
                add["baseRowId"] = (last_row_id + 1).into();
                add["defaultRowCommitVersion"] = version.into();
                last_row_id += rows.cast_signed();
            }
            actions.push(json!({ "add": add }));
        }
        if tracks_rows {
            let configuration = json!({ "rowIdHighWaterMark": last_row_id }).to_string();
            let domain =
                json!({ "domain": ROW_TRACKING_DOMAIN, "configuration": configuration, "removed": false });
            actions.push(json!({ "domainMetadata": domain }));
            info["tags"] = json!({ "delta.rowTracking.preserved": "true" });
        }
        actions.extend(changes.removes.iter().map(|remove| json!({ "remove": remove })));

        let lines = std::iter::once(json!({ "commitInfo": info })).chain(actions);
        let text: String = lines.map(|action| action.to_string() + "\n").collect();
        Self { base, version, run, changes, bytes: text.into() }
    }
}

fn high_water_mark(snapshot: &Snapshot) -> Option<i64> {
    let configuration = snapshot.history.domains.get(ROW_TRACKING_DOMAIN)?;
    serde_json::from_str::<Value>(configuration).ok()?["rowIdHighWaterMark"].as_i64()
}
