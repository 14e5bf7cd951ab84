//! The two formats, and how a file's format is chosen.

use datafusion_insert_new::Result;
use insert_new_listing::{ListedFile, Listing};
use serde::{Deserialize, Serialize};

use crate::error::FileError;
use crate::input::{Input, WORKBOOK};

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
                Err(FileError::new(WORKBOOK).in_file(&file.name))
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

    /// Detects the format from the first bytes, for a pipe, which has no extension.
    pub async fn of_content(input: &Input) -> Result<Self> {
        let sniff = async {
            input.open(None).await?.run_blocking(|text| Ok(looks_like_json(text.sample(0)?.text))).await
        };
        let (_, is_json) = sniff.await.map_err(|error| error.in_file(&input.name))?;
        Ok(if is_json { Self::Json } else { Self::Csv })
    }
}

/// A leading `[` is not enough: a CSV header may start with `[id]`.
fn looks_like_json(text: &str) -> bool {
    let text = text.trim_ascii_start();
    text.starts_with('{')
        || text.strip_prefix('[').is_some_and(|rest| rest.trim_ascii_start().starts_with(['{', ']']))
}
