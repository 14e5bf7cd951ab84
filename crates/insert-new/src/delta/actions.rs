//! The log's actions, as far as a pure-add writer reads and writes them.
//!
//! delta-rs's own types reject features that they do not know and drop fields that they do not
//! model. These keep both, so that a feature is refused by name and `metaData` is rewritten whole.

use std::collections::{BTreeMap, HashMap};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One line of a log entry. Actions that do not concern us leave every field empty.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    pub add: Option<Add>,
    pub remove: Option<Remove>,
    pub meta_data: Option<Metadata>,
    pub protocol: Option<Protocol>,
    pub domain_metadata: Option<DomainMetadata>,
    pub commit_info: Option<Value>,
}

impl Action {
    pub fn parse_entry(bytes: &[u8]) -> Result<Vec<Self>, String> {
        let actions = serde_json::Deserializer::from_slice(bytes).into_iter().collect::<Result<Vec<_>, _>>();
        match actions {
            Ok(actions) if actions.is_empty() => Err("is empty".into()),
            Ok(actions) => Ok(actions),
            Err(error) => Err(format!("is corrupt ({error})")),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Add {
    /// A URI, usually relative to the table.
    pub path: String,
    #[serde(default)]
    pub partition_values: BTreeMap<String, Option<String>>,
    pub size: u64,
    pub stats: Option<String>,
    #[serde(skip_serializing)]
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remove {
    pub path: String,
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: i64,
}

/// What makes a logical file the same file: its path and its deletion vector.
pub(super) fn file_id(path: &str, vector: Option<&DeletionVector>) -> String {
    let path = percent_decode_str(path).decode_utf8_lossy();
    match vector {
        Some(v) => format!("{path}\0{}{}@{:?}", v.storage_type, v.path_or_inline_dv, v.offset),
        None => path.into_owned(),
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub id: String,
    pub schema_string: String,
    #[serde(default)]
    pub partition_columns: Vec<String>,
    #[serde(default)]
    pub configuration: HashMap<String, String>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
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

#[derive(Debug, Deserialize)]
pub(super) struct DomainMetadata {
    pub domain: String,
    pub configuration: String,
    #[serde(default)]
    pub removed: bool,
}

pub(super) const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";
pub(super) const CLUSTERING_DOMAIN: &str = "delta.clustering";
