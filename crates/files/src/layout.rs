//! Dispatches the second pass over a file to the CSV or the JSON reader.

use std::sync::Arc;

use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::error::FileError;
use crate::input::{Chunk, Text};
use crate::rows::RowsBuilder;
use crate::values::json::compact;
use crate::{csv, json};

/// How the records of one file are laid out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Layout {
    Csv(Arc<csv::Layout>),
    Json(Arc<json::Layout>),
}

impl Layout {
    pub fn chunks(&self, text: Text, size: usize) -> BoxStream<'static, Result<Chunk, FileError>> {
        match self {
            Self::Csv(layout) => layout.chunks(text, size),
            Self::Json(layout) => layout.chunks(text, size),
        }
    }

    pub fn read(&self, chunk: &Chunk, rows: &mut RowsBuilder<'_>) -> Result<(), FileError> {
        match self {
            Self::Csv(layout) => csv::read(layout, chunk, rows),
            Self::Json(layout) => json::read(layout, chunk, rows),
        }
    }

    /// What `record` has in the file's `column`-th column, as written.
    pub fn value(&self, record: &str, column: usize) -> Option<String> {
        match self {
            Self::Csv(layout) => csv::values(layout, record).into_iter().nth(column)?,
            Self::Json(layout) => json::value(layout, record, column),
        }
    }

    /// A record that has the file's columns, as a JSON object.
    pub fn to_json(&self, record: &str) -> String {
        match self {
            Self::Csv(layout) => csv::to_json(layout, record),
            Self::Json(_) => compact(record),
        }
    }
}
