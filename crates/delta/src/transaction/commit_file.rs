//! Builds the commit file of one attempt.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::actions::{Add, ROW_TRACKING_DOMAIN, Remove};
use crate::log::{DataFile, Snapshot};
use crate::metadata::TableMetadata;

/// What a commit does to the table.
#[derive(Debug)]
pub struct Changes {
    /// The table as the commit leaves it.
    pub metadata: Arc<TableMetadata>,
    /// Staged files, each with its number of rows.
    pub adds: Vec<(Add, u64)>,
    /// Files that the table has or had, which return as they were or with another deletion vector.
    pub returning: Vec<(Add, u64)>,
    pub removes: Vec<Remove>,
    /// Staged change files.
    pub change_files: Vec<Add>,
    /// Staged files of deletion vectors. Only their paths are set.
    pub vector_files: Vec<Add>,
    /// Metadata domains to set or, without a configuration, to remove.
    pub domains: Vec<(&'static str, Option<String>)>,
    pub info: CommitInfo,
    /// The paths among `adds` and `returning` of the files whose rows only replace removed rows with the same
    /// primary key. A file without `dataChange` need not be listed.
    pub copies: HashSet<String>,
    /// Columns in which the operation has shown each added row to differ from every other row of the table.
    pub unique_in: Vec<usize>,
    /// The user's label for the commit.
    pub user_metadata: Option<String>,
}

impl Changes {
    /// A commit that as yet has no files.
    pub fn new(metadata: Arc<TableMetadata>, info: CommitInfo) -> Self {
        Self {
            metadata,
            adds: Vec::new(),
            returning: Vec::new(),
            removes: Vec::new(),
            change_files: Vec::new(),
            vector_files: Vec::new(),
            domains: Vec::new(),
            info,
            copies: HashSet::new(),
            unique_in: Vec::new(),
            user_metadata: None,
        }
    }

    /// The files that bring rows into the table.
    pub fn incoming(&self) -> impl Iterator<Item = &Add> {
        self.added().filter(|add| add.data_change && !self.copies.contains(&add.path))
    }

    /// The table's files once this is committed on `base`.
    pub fn files_after(&self, base: Option<&Snapshot>) -> Vec<Arc<DataFile>> {
        let removed: HashSet<_> = self.removes.iter().map(|remove| &remove.path).collect();
        let kept = base.iter().flat_map(|base| &base.files).filter(|file| !removed.contains(&file.add.path));
        kept.cloned().chain(self.added().cloned().map(DataFile::new)).collect()
    }

    fn added(&self) -> impl Iterator<Item = &Add> {
        self.adds.iter().chain(&self.returning).map(|(add, _)| add)
    }

    /// Every file that was written for it.
    pub(crate) fn staged(&self) -> impl Iterator<Item = &Add> {
        self.adds.iter().map(|(add, _)| add).chain(&self.change_files).chain(&self.vector_files)
    }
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

        if let Some(label) = &changes.user_metadata {
            info["userMetadata"] = label.as_str().into();
        }
        if let Some(base) = base {
            info["readVersion"] = base.version.into();
        }
        if base.is_none_or(|base| base.metadata.protocol != *protocol) {
            actions.push(json!({ "protocol": protocol }));
        }
        if base.is_none_or(|base| base.metadata != changes.metadata) {
            actions.push(json!({ "metaData": metadata }));
        }
        if protocol.lists("inCommitTimestamp") && properties.in_commit_timestamps {
            let previous = base.and_then(|base| base.history.in_commit_timestamp);
            let timestamp = previous.map_or(now, |previous| now.max(previous.saturating_add(1)));
            info["inCommitTimestamp"] = timestamp.into();
            info["timestamp"] = timestamp.into();
        }

        let tracks_rows = protocol.lists("rowTracking") && !properties.row_tracking_suspended;
        let mut last_row_id = base.and_then(high_water_mark).unwrap_or(-1);
        for (file, rows) in changes.adds.iter().chain(&changes.returning) {
            let mut add = json!(file);
            add["modificationTime"] = file.modification_time.unwrap_or(now).into();
            if tracks_rows && !file.rest.contains_key("baseRowId") {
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
            let is_preserved = changes.metadata.preserves_row_ids() || changes.removes.is_empty();
            info["tags"] = json!({ "delta.rowTracking.preserved": is_preserved.to_string() });
        }
        for (domain, configuration) in &changes.domains {
            let (removed, configuration) =
                (configuration.is_none(), configuration.as_deref().unwrap_or("{}"));
            actions.push(json!({ "domainMetadata": { "domain": domain, "configuration": configuration, "removed": removed } }));
        }
        actions.extend(changes.change_files.iter().map(|Add { path, partition_values, size, .. }| {
            json!({ "cdc": { "path": path, "partitionValues": partition_values, "size": size, "dataChange": false } })
        }));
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
