//! What a successful statement reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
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
    fn counts(&self) -> [(&'static str, u64); 4] {
        [
            ("inserted", self.inserted),
            ("skipped", self.skipped),
            ("quarantined", self.quarantined),
            ("duplicates", self.duplicates),
        ]
    }

    pub(crate) fn schema() -> SchemaRef {
        let counts = Self::default().counts().map(|(name, _)| Field::new(name, DataType::Int64, false));
        Arc::new(Schema::new([counts.to_vec(), vec![Field::new("version", DataType::Int64, true)]].concat()))
    }

    pub(crate) fn to_batch(&self) -> Result<RecordBatch> {
        let columns = self
            .counts()
            .map(|(_, count)| Some(count))
            .into_iter()
            .chain([self.version])
            .map(|value| Arc::new(Int64Array::from(vec![value.map(u64::cast_signed)])) as ArrayRef);
        Ok(RecordBatch::try_new(Self::schema(), columns.collect())?)
    }
}

/// What a statement that writes to a Delta table did, whichever statement it was.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteOutcome {
    /// The table's path or URL.
    pub table: String,
    /// The version committed or, without a commit, last read. `None` only for a dry run against a
    /// table that does not exist.
    pub version: Option<u64>,
    /// Whether the statement made a commit. One that had nothing to change makes none.
    pub committed: bool,
    /// The counts that the statement gives, such as `inserted` or `files_removed`, by name.
    pub counts: BTreeMap<String, u64>,
}

impl From<&Outcome> for WriteOutcome {
    fn from(outcome: &Outcome) -> Self {
        let counts = outcome.counts().map(|(name, count)| (name.to_owned(), count)).into();
        Self { table: outcome.table.clone(), version: outcome.version, committed: outcome.committed, counts }
    }
}

/// A key index, and how much of its table's latest version it covers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexStatus {
    /// The indexed columns.
    pub keys: Vec<String>,
    /// The table's data files.
    pub files: u64,
    /// Those of them that the index covers. A load reads the others as it would without it.
    pub files_covered: u64,
    /// The rows in the covered files, including any that deletion vectors hide.
    pub rows_covered: u64,
    /// The files that make up the index.
    pub pieces: u64,
    /// Their size.
    pub bytes: u64,
    /// Pieces that were passed over, and why.
    pub warnings: Vec<String>,
}

impl IndexStatus {
    pub(crate) fn to_batch(&self) -> Result<RecordBatch> {
        let counts = [
            ("files", self.files),
            ("files_covered", self.files_covered),
            ("rows_covered", self.rows_covered),
            ("pieces", self.pieces),
            ("bytes", self.bytes),
        ];
        let counts =
            counts.map(|(name, count)| (name, Arc::new(Int64Array::from(vec![count.cast_signed()])) as _));
        let keys: ArrayRef = Arc::new(StringArray::from(vec![self.keys.join(", ")]));
        Ok(RecordBatch::try_from_iter([("keys", keys)].into_iter().chain(counts))?)
    }
}
