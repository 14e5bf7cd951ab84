//! Parquet and Arrow, whose columns have types of their own.

pub mod ipc;
pub mod parquet;
mod types;

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

pub use self::types::{CommonType, common_type};

/// What the first pass finds.
#[derive(Default)]
pub struct Description {
    pub columns: Vec<(String, StoredType)>,
    /// For Arrow, only those of the first batch.
    pub rows: u64,
}

/// A column as one file has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredType {
    pub data_type: DataType,
    pub is_nullable: bool,
    /// Writers give a column of nothing but NULL any type, so that type says nothing.
    pub is_all_null: bool,
    /// Sixteen bytes that have a spelling as text.
    pub is_uuid: bool,
    /// Parquet's INT96, which does not say whether it has a zone.
    pub is_int96: bool,
}

/// Rows as a file has them.
pub struct StoredRows {
    /// The columns that were asked for, in the file's order.
    pub batch: RecordBatch,
    /// Where in the file the rows are.
    pub positions: Vec<Range<u64>>,
    /// Columns of the file that lost digits when they were read, each with the rows that did.
    pub rounded: Vec<(usize, BooleanBuffer)>,
}
