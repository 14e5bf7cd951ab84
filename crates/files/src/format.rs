//! The two formats, and what the rest of the crate needs of either.

use std::sync::Arc;

use datafusion_insert_new::Result;
use datafusion_insert_new::hooks::{ListedFile, Listing};
use serde::{Deserialize, Serialize};

use crate::input::{Chunk, Input, WORKBOOK};
use crate::problem::Problem;
use crate::rows::Rows;
use crate::{csv, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Csv,
    Json,
}

impl Format {
    pub const fn function(self) -> &'static str {
        match self {
            Self::Csv => "read_csv",
            Self::Json => "read_json",
        }
    }

    pub fn of_function(name: &str) -> Self {
        if name == Self::Json.function() { Self::Json } else { Self::Csv }
    }

    /// `None` for files of another kind, such as Parquet.
    pub fn of_files(listing: &Listing) -> Result<Option<Self>> {
        let of_file = |file: &ListedFile| match file.extensions().0.to_lowercase().as_str() {
            "csv" | "tsv" | "tab" | "psv" | "txt" => Ok(Some(Self::Csv)),
            "json" | "jsonl" | "ndjson" => Ok(Some(Self::Json)),
            "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" | "numbers" => {
                Err(Problem::whole(WORKBOOK).of(&file.name))
            }
            _ => Ok(None),
        };
        let Some((first, others)) = listing.files.split_first() else { return Ok(None) };
        let format = of_file(first)?;
        for other in others {
            if of_file(other)? != format {
                return Err(listing.mixed(first, other));
            }
        }
        Ok(format)
    }

    /// For a pipe, which has no name to go by.
    pub async fn of_content(input: &Input) -> Result<Self> {
        let is_json = input.open(None).await?.with(|text| Ok(json::is_json(text.sample(0)?.text))).await?.1;
        Ok(if is_json { Self::Json } else { Self::Csv })
    }
}

/// How the records of one file are laid out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Layout {
    Csv(Arc<csv::Layout>),
    Json(Arc<json::Layout>),
}

impl Layout {
    /// The bytes that stand before the first record.
    pub fn start(&self) -> usize {
        match self {
            Self::Csv(layout) => layout.start,
            Self::Json(layout) => layout.start,
        }
    }

    /// The length of the whole records that `bytes` starts with.
    pub fn cut(&self, bytes: &[u8]) -> usize {
        match self {
            Self::Csv(layout) => layout.dialect.cut(bytes),
            Self::Json(layout) => layout.style.cut(bytes),
        }
    }

    pub fn read(&self, chunk: &Chunk, rows: &mut Rows<'_>) -> Result<(), Problem> {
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
            Self::Json(_) => json::compact(record),
        }
    }
}
