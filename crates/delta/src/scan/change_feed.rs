//! The change data feed, as a list of files for the ordinary scan.
//!
//! A commit that has change files is read from those alone. Otherwise the rows of an added file are
//! inserts and those of a removed file are deletes. A file that is removed and added again, with
//! another deletion vector, gives the rows on which the two vectors differ.
//!
//! `_change_type` and the commit columns are constant in most files, so they are passed as partition values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use chrono::DateTime;
use datafusion::catalog::Session;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::{Error, Result, invalid};
use itertools::Itertools;

use super::file_scan::{FileRows, FileScan, ScanFile};
use super::provider::DeltaTableProvider;
use crate::actions::{Add, Metadata, file_id};
use crate::log::{DataFile, LoggedCommit, Table};
use crate::metadata::properties::{CHANGE_DATA_FEED, Properties};
use crate::metadata::{FEED_COLUMNS, TableMetadata};

const CHANGE_TYPE: &str = FEED_COLUMNS[0];
const COMMIT_VERSION: &str = FEED_COLUMNS[1];
const COMMIT_TIMESTAMP: &str = FEED_COLUMNS[2];
const CONCURRENT_REQUESTS: usize = 16;

impl DeltaTableProvider {
    /// The changes that versions `from` to `to` made, in the schema of `to`. `None` is the latest.
    pub async fn changes(
        table: &Arc<Table>,
        from: u64,
        to: Option<u64>,
        session: &dyn Session,
    ) -> Result<Self> {
        let latest = table.snapshot(session).await?;
        // A consumer that has seen every version polls with the next one.
        if from == latest.version + 1 && to.is_none() {
            require_feed(table, latest.version, &latest.metadata.action, &latest.metadata)?;
            let scan = FileScan::with_schema(table, &latest.metadata, feed_schema(&latest.metadata));
            return Ok(Self::of_files(scan, Vec::new(), format!("changes={from}..")));
        }
        let to = to.unwrap_or(latest.version);
        if from > to || to > latest.version {
            return Err(invalid!(
                "'{table}' has no changes from version {from} to {to}; give versions in order, up to its latest, {}",
                latest.version
            ));
        }
        let commits: Vec<LoggedCommit> = table.commits(from..=to).await?.try_collect().await?;
        let cleaned_up = || {
            invalid!(
                "version {from} of '{table}' is gone: clean-up of the log removed the entries that lead to it \
                 (delta.logRetentionDuration). Start from a later version"
            )
        };
        let first = match table.snapshot_at(from, &latest).await {
            Ok(first) if commits.len() as u64 > to - from => first,
            Ok(_) | Err(Error::InvalidStatement { .. }) => return Err(cleaned_up()),
            Err(error) => return Err(error),
        };
        let metadata = &table.snapshot_at(to, &latest).await?.metadata;
        require_feed(table, from, &first.metadata.action, metadata)?;

        let mut changes = Vec::new();
        for commit in commits.iter().rev() {
            let mut changed = commit.actions.iter().filter_map(|action| action.meta_data.as_deref());
            changed.try_for_each(|then| require_feed(table, commit.version, then, metadata))?;
            changes.extend(changes_of(table, commit, metadata)?);
        }
        // A `remove` need not give the size, and VACUUM may have taken the file.
        let with_size = |Change { version, add, rows }| async move {
            let size = table.require_file(version, &add.path).await?;
            Ok::<_, Error>(ScanFile { file: DataFile::new(Add { size, ..add }), rows })
        };
        let files =
            stream::iter(changes).map(with_size).buffered(CONCURRENT_REQUESTS).boxed().try_collect().await?;
        let scan = FileScan::with_schema(table, metadata, feed_schema(metadata));
        Ok(Self::of_files(scan, files, format!("changes={from}..={to}")))
    }
}

/// Fails unless the changes of `version` were recorded, and can be read as rows of `last`.
fn require_feed(table: &Table, version: u64, then: &Metadata, last: &TableMetadata) -> Result<()> {
    if !Properties::new(&then.configuration).change_data_feed {
        return Err(invalid!(
            "'{table}' recorded no changes at version {version}; set the table property {CHANGE_DATA_FEED} to true, \
             and start from a version that has it"
        ));
    }
    if then.partition_columns != last.action.partition_columns {
        return Err(invalid!(
            "the partition columns of '{table}' changed after version {version}; ask for the changes before and \
             after that separately"
        ));
    }
    Ok(())
}

/// The data columns, the partition columns, and then the feed's own.
fn feed_schema(metadata: &TableMetadata) -> SchemaRef {
    let partitions = &metadata.partition_columns;
    let data = (0..metadata.columns.len()).filter(|column| !partitions.contains(column));
    let columns = data.chain(partitions.iter().copied()).map(|column| Arc::clone(&metadata.columns[column]));
    let own = [
        Field::new(CHANGE_TYPE, DataType::Utf8, true),
        Field::new(COMMIT_VERSION, DataType::UInt64, true),
        Field::new(COMMIT_TIMESTAMP, DataType::Timestamp(TimeUnit::Millisecond, None), true),
    ];
    Arc::new(Schema::new(columns.chain(own.map(Arc::new)).collect_vec()))
}

struct Change {
    version: u64,
    add: Add,
    rows: FileRows,
}

fn changes_of(table: &Table, commit: &LoggedCommit, metadata: &TableMetadata) -> Result<Vec<Change>> {
    let logged =
        commit.info().and_then(|info| info["inCommitTimestamp"].as_i64().or(info["timestamp"].as_i64()));
    let time = logged.and_then(DateTime::from_timestamp_millis).unwrap_or(commit.time).naive_utc();
    let change = |add: &Add, kind: Option<&str>, rows| {
        let mut add = add.clone();
        let constants = [(COMMIT_VERSION, commit.version.to_string()), (COMMIT_TIMESTAMP, time.to_string())];
        let constants = constants.into_iter().chain(kind.map(|kind| (CHANGE_TYPE, kind.to_owned())));
        add.partition_values.extend(constants.map(|(name, value)| (name.to_owned(), Some(value))));
        Change { version: commit.version, add, rows }
    };
    let whole = || FileRows::Within(0..u64::MAX);

    let change_files = commit.actions.iter().filter_map(|action| action.cdc.as_deref());
    let mut changes = change_files.map(|file| change(file, None, whole())).collect_vec();
    if !changes.is_empty() {
        return Ok(changes);
    }
    let mut removed = BTreeMap::new();
    for remove in commit.removes().filter(|remove| remove.data_change) {
        let partition_values =
            remove.partition_values.clone().or(metadata.partition_columns.is_empty().then(BTreeMap::new));
        let partition_values = partition_values.ok_or_else(|| {
            table.unsupported(format!(
                "a remove action without partition values, at version {}",
                commit.version
            ))
        })?;
        let file = Add {
            path: remove.path.clone(),
            partition_values,
            deletion_vector: remove.deletion_vector.clone(),
            ..Add::default()
        };
        removed.insert(file_id(&remove.path, None), file);
    }
    for added in
        commit.actions.iter().filter_map(|action| action.add.as_deref()).filter(|add| add.data_change)
    {
        let Some(before) = removed.remove(&file_id(&added.path, None)) else {
            changes.push(change(added, Some("insert"), whole()));
            continue;
        };
        for (live, other, kind) in [(&before, added, "delete"), (added, &before, "insert")] {
            changes.extend(
                other
                    .deletion_vector
                    .as_deref()
                    .cloned()
                    .map(|hidden| change(live, Some(kind), FileRows::DeletedBy(hidden))),
            );
        }
    }
    changes.extend(removed.values().map(|file| change(file, Some("delete"), whole())));
    Ok(changes)
}
