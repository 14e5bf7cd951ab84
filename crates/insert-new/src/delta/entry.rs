//! Builds the log entry of one commit attempt.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};

use super::actions::{Add, ROW_TRACKING_DOMAIN};
use super::{Definition, Snapshot};

/// What `commitInfo` says of the statement.
#[derive(Debug)]
pub(crate) struct Provenance<'a> {
    pub operation: &'a str,
    pub run: &'a str,
    pub parameters: BTreeMap<&'static str, String>,
    pub metrics: BTreeMap<&'static str, u64>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(super) version: u64,
    pub(super) run: String,
    pub(super) table_id: String,
    pub(super) bytes: Bytes,
}

impl Entry {
    /// The entry that follows `base`, leaves the table as `definition`, and adds `files`, each
    /// given with its number of rows. Nothing of an earlier attempt may be reused: row ids,
    /// timestamps and `metaData` all depend on `base`.
    pub fn new<'a>(
        base: Option<&Snapshot>,
        definition: &Definition,
        files: impl IntoIterator<Item = (&'a Add, u64)>,
        provenance: Provenance<'_>,
    ) -> Self {
        let version = base.map_or(0, |base| base.version + 1);
        let now = chrono::Utc::now().timestamp_millis();
        let (protocol, properties) = (&definition.protocol, &definition.properties);
        let metrics = provenance.metrics.iter().map(|(name, count)| (name, count.to_string()));
        let mut info = json!({
            "timestamp": now,
            "operation": provenance.operation,
            "operationParameters": provenance.parameters,
            "operationMetrics": metrics.collect::<BTreeMap<_, _>>(),
            "isolationLevel": "Serializable",
            // Rivals under WriteSerializable ignore blind appends, but our rows depend on what we read.
            "isBlindAppend": false,
            "engineInfo": concat!("insert-new/", env!("CARGO_PKG_VERSION")),
            "txnId": provenance.run,
        });
        let mut actions = Vec::new();
        if let Some(base) = base {
            info["readVersion"] = base.version.into();
        }
        if base.is_none_or(|base| base.definition.protocol != *protocol) {
            actions.push(json!({ "protocol": protocol }));
        }
        if base.is_none_or(|base| *base.definition != *definition) {
            actions.push(json!({ "metaData": definition.metadata }));
        }
        if protocol.lists("inCommitTimestamp") && properties.enable_in_commit_timestamps == Some(true) {
            let previous = base.and_then(|base| base.history.in_commit_timestamp);
            let timestamp = previous.map_or(now, |previous| now.max(previous.saturating_add(1)));
            info["inCommitTimestamp"] = timestamp.into();
            info["timestamp"] = timestamp.into();
        }

        let tracks_rows = protocol.lists("rowTracking") && properties.row_tracking_suspended != Some(true);
        let mut last_row_id = base.and_then(high_water_mark).unwrap_or(-1);
        for (file, rows) in files {
            let mut add = json!(file);
            add["modificationTime"] = now.into();
            add["dataChange"] = true.into();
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

        let mut text = String::new();
        for action in std::iter::once(json!({ "commitInfo": info })).chain(actions) {
            text += &action.to_string();
            text.push('\n');
        }
        Self {
            version,
            run: provenance.run.to_owned(),
            table_id: definition.table_id().to_owned(),
            bytes: text.into(),
        }
    }

    /// The same entry, also removing every file of `base`.
    pub fn replacing(self, base: &Snapshot) -> Self {
        let now = chrono::Utc::now().timestamp_millis();
        let mut bytes = Vec::from(self.bytes);
        for Add { path, partition_values, size, deletion_vector, .. } in base.files.iter().map(|f| &f.add) {
            let mut remove = json!({
                "path": path,
                "deletionTimestamp": now,
                "dataChange": true,
                "extendedFileMetadata": true,
                "partitionValues": partition_values,
                "size": size,
            });
            if let Some(vector) = deletion_vector {
                remove["deletionVector"] = json!(vector);
            }
            bytes.extend(format!("{}\n", json!({ "remove": remove })).bytes());
        }
        Self { bytes: bytes.into(), ..self }
    }
}

fn high_water_mark(snapshot: &Snapshot) -> Option<i64> {
    let configuration = snapshot.history.domains.get(ROW_TRACKING_DOMAIN)?;
    serde_json::from_str::<Value>(configuration).ok()?["rowIdHighWaterMark"].as_i64()
}
