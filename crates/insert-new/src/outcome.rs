//! What a successful statement reports.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::Result;

/// The result of an `INSERT NEW`.
///
/// `inserted + skipped + quarantined` is the number of rows that the query gave.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Rows added.
    pub inserted: u64,
    /// Rows whose key was present, and repeats that the policy dropped.
    pub skipped: u64,
    /// Rows set aside in the quarantine table.
    pub quarantined: u64,
    /// Rows with a new key, beyond the first for that key, whether inserted or dropped.
    pub duplicates: u64,
    /// Those of `duplicates` that were inserted.
    pub duplicates_inserted: u64,
    /// The version committed or, without a commit, last checked. `None` only for a dry run
    /// against a table that does not exist.
    pub version: Option<u64>,
    /// Whether the statement made a commit.
    pub committed: bool,
    /// Whether that commit created the table.
    pub created: bool,
    /// The table's path or URL.
    pub table: String,
    /// The key columns, as the table spells them.
    pub keys: Vec<String>,
    /// Whether the statement read most of the table's keys for a much smaller batch, and the table
    /// has no index on them. See [`create_index`](crate::SessionContextExt::create_index).
    pub index_would_help: bool,
    /// Things that went wrong without harming the load, such as a failed checkpoint.
    pub warnings: Vec<String>,
}

impl Outcome {
    pub(crate) fn schema() -> SchemaRef {
        let fields = ["inserted", "skipped", "quarantined", "duplicates", "version"]
            .map(|name| Field::new(name, DataType::Int64, name == "version"));
        Arc::new(Schema::new(fields.to_vec()))
    }

    pub(crate) fn to_batch(&self) -> Result<RecordBatch> {
        let counts = [self.inserted, self.skipped, self.quarantined, self.duplicates].map(Some);
        let columns = counts
            .into_iter()
            .chain([self.version])
            .map(|value| Arc::new(Int64Array::from(vec![value.map(u64::cast_signed)])) as ArrayRef);
        Ok(RecordBatch::try_new(Self::schema(), columns.collect())?)
    }
}
