//! `DESCRIBE HISTORY` and `DESCRIBE DETAIL`, with Spark's names for the columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, ListBuilder, MapBuilder, RecordBatch, StringArray, StringBuilder,
    TimestampMillisecondArray,
};
use datafusion_insert_new::Result;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::table::TableHandle;

pub async fn history(table: &TableHandle, limit: Option<u64>) -> Result<RecordBatch> {
    let commits = table.commits(0..=u64::MAX).await?.take(limit.map_or(usize::MAX, |limit| limit as usize));
    let rows = commits.map_ok(|commit| {
        let mut row = commit.info().cloned().unwrap_or_default();
        row["version"] = commit.version.into();
        row["timestamp"] = commit.time.timestamp_millis().into();
        row
    });
    let columns = [
        ("version", Kind::Integer),
        ("timestamp", Kind::Time),
        ("userName", Kind::Text),
        ("operation", Kind::Text),
        ("operationParameters", Kind::Map),
        ("readVersion", Kind::Integer),
        ("isolationLevel", Kind::Text),
        ("isBlindAppend", Kind::Boolean),
        ("operationMetrics", Kind::Map),
        ("userMetadata", Kind::Text),
        ("engineInfo", Kind::Text),
    ];
    batch(&columns, &rows.try_collect::<Vec<_>>().await?)
}

pub async fn detail(handle: &TableHandle) -> Result<RecordBatch> {
    let snapshot = handle.snapshot().await?;
    let version = snapshot.version;
    let last = handle.commits(version..=version).await?.try_next().await?;
    let metadata = json!(snapshot.metadata.action);
    let protocol = json!(snapshot.metadata.protocol);
    // Only of a table that we could write do we know what its versions imply.
    let features = match snapshot.metadata.require_writable(handle) {
        Ok(()) => json!(snapshot.metadata.features().into_iter().sorted().collect_vec()),
        Err(_) => protocol["writerFeatures"].clone(),
    };
    let row = json!({
        "format": "delta",
        "id": metadata["id"],
        "name": metadata["name"],
        "description": metadata["description"],
        "location": handle.to_string(),
        "version": version,
        "createdAt": metadata["createdTime"],
        "lastModified": last.map(|commit| commit.time.timestamp_millis()),
        "partitionColumns": metadata["partitionColumns"],
        "numFiles": snapshot.files.len(),
        "sizeInBytes": snapshot.bytes(),
        "properties": metadata["configuration"],
        "minReaderVersion": protocol["minReaderVersion"],
        "minWriterVersion": protocol["minWriterVersion"],
        "tableFeatures": features,
    });
    let columns = [
        ("format", Kind::Text),
        ("id", Kind::Text),
        ("name", Kind::Text),
        ("description", Kind::Text),
        ("location", Kind::Text),
        ("version", Kind::Integer),
        ("createdAt", Kind::Time),
        ("lastModified", Kind::Time),
        ("partitionColumns", Kind::List),
        ("numFiles", Kind::Integer),
        ("sizeInBytes", Kind::Integer),
        ("properties", Kind::Map),
        ("minReaderVersion", Kind::Integer),
        ("minWriterVersion", Kind::Integer),
        ("tableFeatures", Kind::List),
    ];
    batch(&columns, &[row])
}

#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    Integer,
    List,
    Map,
    Text,
    Time,
}

/// Writers log what they like, so a value of another kind than expected is NULL or text.
fn batch(columns: &[(&str, Kind)], rows: &[Value]) -> Result<RecordBatch> {
    let column = |&(name, kind): &(&str, Kind)| -> Result<(String, ArrayRef, bool)> {
        let values = rows.iter().map(|row| &row[name]);
        let array: ArrayRef = match kind {
            Kind::Boolean => Arc::new(values.map(Value::as_bool).collect::<BooleanArray>()),
            Kind::Integer => Arc::new(values.map(Value::as_i64).collect::<Int64Array>()),
            Kind::Text => Arc::new(values.map(text).collect::<StringArray>()),
            Kind::Time => Arc::new(
                values.map(Value::as_i64).collect::<TimestampMillisecondArray>().with_timezone("UTC"),
            ),
            Kind::List => {
                let mut lists = ListBuilder::new(StringBuilder::new());
                lists.extend(values.map(|list| Some(list.as_array().into_iter().flatten().map(text))));
                Arc::new(lists.finish())
            }
            Kind::Map => {
                let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
                for map in values {
                    for (key, value) in map.as_object().into_iter().flatten().sorted_by_key(|(key, _)| *key) {
                        maps.keys().append_value(key);
                        maps.values().append_option(text(value));
                    }
                    maps.append(true)?;
                }
                Arc::new(maps.finish())
            }
        };
        Ok((name.to_owned(), array, true))
    };
    Ok(RecordBatch::try_from_iter_with_nullable(columns.iter().map(column).collect::<Result<Vec<_>>>()?)?)
}

fn text(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}
