//! What is reported of a key index.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use crate::Result;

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
    pub fn to_batch(&self) -> Result<RecordBatch> {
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
