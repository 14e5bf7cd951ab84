//! The log's actions.
//!
//! delta-rs's types reject features that they do not know and drop fields that they do not model.
//! These keep both, so that a feature is refused by name and an action can be written back whole.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use insert_new_common::Result;
use insert_new_common::names;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

pub(crate) const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";
pub const CLUSTERING_DOMAIN: &str = "delta.clustering";

/// One line of a commit file, or one row of a checkpoint. At most one field is set.
///
/// The large fields are boxed, since a checkpoint can have a million rows.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    pub add: Option<Box<Add>>,
    pub remove: Option<Box<Remove>>,
    /// A change file has the fields of a data file.
    pub cdc: Option<Box<Add>>,
    pub meta_data: Option<Box<Metadata>>,
    pub protocol: Option<Box<Protocol>>,
    pub domain_metadata: Option<Box<DomainMetadata>>,
    pub commit_info: Option<Box<Value>>,
    pub sidecar: Option<Sidecar>,
}

impl Action {
    /// Parses JSON lines. The error is a phrase to follow the file's name, such as "is empty".
    pub(crate) fn parse_lines(bytes: &[u8]) -> Result<Vec<Self>, String> {
        match serde_json::Deserializer::from_slice(bytes).into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(actions) if actions.is_empty() => Err("is empty".into()),
            Ok(actions) => Ok(actions),
            Err(error) => Err(format!("is corrupt ({error})")),
        }
    }
}

pub type LoggedPartitionValues = BTreeMap<String, Option<String>>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// A URI, usually relative to the table, exactly as its writer spelt it.
    pub path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_values: LoggedPartitionValues,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modification_time: Option<i64>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(default, deserialize_with = "vector_if_present", skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<Box<DeletionVector>>,
    /// Tags, row ids, and whatever else the writer logged.
    #[serde(flatten, deserialize_with = "without_nulls")]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    pub path: String,
    pub deletion_timestamp: Option<i64>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub data_change: bool,
    /// Old writers leave it out.
    pub partition_values: Option<LoggedPartitionValues>,
    #[serde(default, deserialize_with = "vector_if_present", skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<Box<DeletionVector>>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Add {
    /// The text of a partition value. Writers differ in the letter case of the column's name.
    pub fn partition_text(&self, column: &str) -> Option<&str> {
        self.partition_values.iter().find(|(name, _)| names::same(name, column))?.1.as_deref()
    }

    /// For a reader that will not prune.
    pub fn without_stats(&self) -> Self {
        Self { stats: None, ..self.clone() }
    }

    /// The action that takes this file's rows out of the table.
    pub fn to_remove(&self) -> Remove {
        let carried = ["tags", "baseRowId", "defaultRowCommitVersion"];
        let mut rest = self.rest.clone();
        rest.retain(|field, _| carried.contains(&field.as_str()));
        rest.extend([("extendedFileMetadata".into(), true.into()), ("size".into(), self.size.into())]);
        Remove {
            path: self.path.clone(),
            deletion_timestamp: Some(chrono::Utc::now().timestamp_millis()),
            data_change: true,
            partition_values: Some(self.partition_values.clone()),
            deletion_vector: self.deletion_vector.clone(),
            rest,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: i64,
    #[serde(flatten, deserialize_with = "without_nulls")]
    pub rest: Map<String, Value>,
}

impl DeletionVector {
    /// The path of its file, as the log would spell a data file's. `None` if it is inline or malformed.
    pub fn path(&self) -> Option<String> {
        const ENCODED_UUID: usize = 20;
        let text = &self.path_or_inline_dv;
        if self.storage_type != "u" {
            return (self.storage_type == "p").then(|| text.clone());
        }
        let (folder, encoded) = text.split_at_checked(text.len().checked_sub(ENCODED_UUID)?)?;
        let id = uuid::Uuid::from_slice(&z85::decode(encoded).ok()?).ok()?;
        Some(format!("{folder}{}deletion_vector_{id}.bin", if folder.is_empty() { "" } else { "/" }))
    }
}

/// What makes a logical file the same file: its path and its deletion vector.
pub(crate) fn file_id<'a>(path: &'a str, vector: Option<&DeletionVector>) -> Cow<'a, str> {
    let path = percent_decode_str(path).decode_utf8_lossy();
    match vector {
        Some(v) => format!("{path}\0{}{}@{:?}", v.storage_type, v.path_or_inline_dv, v.offset).into(),
        None => path,
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    pub schema_string: String,
    #[serde(default)]
    pub partition_columns: Vec<String>,
    #[serde(default)]
    pub configuration: HashMap<String, String>,
    #[serde(flatten, deserialize_with = "without_nulls")]
    pub rest: Map<String, Value>,
}

/// Ignores unknown fields, which a checkpoint drops or may spell differently.
impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
            && self.schema_string == other.schema_string
            && self.partition_columns == other.partition_columns
            && self.configuration == other.configuration
            && ["name", "description"].into_iter().all(|field| self.rest.get(field) == other.rest.get(field))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: u32,
    pub min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

impl Protocol {
    pub fn features(&self) -> impl Iterator<Item = &str> {
        self.reader_features.iter().chain(&self.writer_features).flatten().map(String::as_str)
    }

    pub fn lists(&self, feature: &str) -> bool {
        self.features().any(|listed| listed == feature)
    }
}

/// A checkpoint may list the features in another order.
impl PartialEq for Protocol {
    fn eq(&self, other: &Self) -> bool {
        self.min_reader_version == other.min_reader_version
            && self.min_writer_version == other.min_writer_version
            && self.features().sorted().eq(other.features().sorted())
    }
}

#[derive(Debug, Deserialize)]
pub struct DomainMetadata {
    pub domain: String,
    pub configuration: String,
    #[serde(default)]
    pub removed: bool,
}

/// A file in `_delta_log/_sidecars` that holds some of a V2 checkpoint's actions.
#[derive(Debug, Deserialize)]
pub struct Sidecar {
    pub path: String,
}

fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// A checkpoint has a null for each field that the action lacked.
fn without_nulls<'de, D: Deserializer<'de>>(from: D) -> Result<Map<String, Value>, D::Error> {
    Ok(Map::deserialize(from)?.into_iter().filter(|(_, value)| !value.is_null()).collect())
}

/// Some checkpoints spell "no deletion vector" as a vector whose fields are null or empty.
fn vector_if_present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<DeletionVector>>, D::Error> {
    let vector = Value::deserialize(from)?;
    let is_present = vector["storageType"].as_str().is_some_and(|kind| !kind.is_empty());
    is_present.then(|| serde_json::from_value(vector)).transpose().map_err(serde::de::Error::custom)
}
