//! The formats, and how a file's format is chosen.

use datafusion_insert_new::Result;
use insert_new_listing::{ListedFile, Listing};
use serde::{Deserialize, Serialize};

use crate::error::FileError;
use crate::input::{Input, WORKBOOK};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub enum Format {
    Csv,
    Json,
    Parquet,
    Arrow,
}

const FORMATS: [Format; 4] = [Format::Csv, Format::Json, Format::Parquet, Format::Arrow];

/// The table functions, one for each format.
pub const READER_FUNCTIONS: [&str; 4] = ["read_csv", "read_json", "read_parquet", "read_arrow"];

#[doc(hidden)]
impl Format {
    pub const fn function(self) -> &'static str {
        READER_FUNCTIONS[self as usize]
    }

    pub fn of_function(name: &str) -> Self {
        FORMATS.into_iter().find(|format| format.function() == name).unwrap_or(Self::Csv)
    }

    /// Whether values are text, whose types must be guessed or declared.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Json)
    }

    /// By the files' extensions, or else by the first one's content. `None` for a kind that we do not read.
    pub async fn of_files(listing: &Listing) -> Result<Option<Self>> {
        let Some((first, others)) = listing.files.split_first() else { return Ok(None) };
        let format = Self::of_extension(first)?;
        for other in others {
            if Self::of_extension(other)? != format {
                return Err(listing.mixed(first, other));
            }
        }
        if format.is_some() {
            return Ok(format);
        }
        let sample = listing.files.iter().find(|file| file.meta.size > 0).unwrap_or(first);
        let input = Input::listed(listing, sample);
        match listing.files.iter().all(|file| file.extensions().0.is_empty()) {
            true => Self::of_content(&input).await.map(Some),
            false => Self::of_magic(&input).await,
        }
    }

    pub fn of_extension(file: &ListedFile) -> Result<Option<Self>> {
        match file.extensions().0.to_lowercase().as_str() {
            "csv" | "tsv" | "tab" | "psv" | "txt" => Ok(Some(Self::Csv)),
            "json" | "jsonl" | "ndjson" => Ok(Some(Self::Json)),
            "parquet" => Ok(Some(Self::Parquet)),
            "arrow" | "arrows" | "feather" | "ipc" => Ok(Some(Self::Arrow)),
            "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" | "numbers" => {
                Err(FileError::new(WORKBOOK).in_file(&file.name))
            }
            _ => Ok(None),
        }
    }

    async fn of_magic(input: &Input) -> Result<Option<Self>> {
        Ok(match input.head().await.map_err(|error| error.in_file(&input.name))?[..] {
            [b'P', b'A', b'R', b'1', 0x15, ..] => Some(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0] | [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::Arrow),
            _ => None,
        })
    }

    /// For a pipe, or a file without an extension.
    pub async fn of_content(input: &Input) -> Result<Self> {
        if let Some(format) = Self::of_magic(input).await? {
            return Ok(format);
        }
        let sniff = async {
            input.open(None).await?.run_blocking(|text| Ok(looks_like_json(text.sample(0)?.text))).await
        };
        match sniff.await {
            Ok((_, true)) => Ok(Self::Json),
            // Text in an older code page is not JSON.
            Ok((_, false)) | Err(FileError::Encoding { .. }) => Ok(Self::Csv),
            Err(error) => Err(error.in_file(&input.name)),
        }
    }
}

/// A leading `[` is not enough: a CSV header may start with `[id]`.
pub fn looks_like_json(text: &str) -> bool {
    let text = text.trim_ascii_start();
    text.starts_with('{')
        || text.strip_prefix('[').is_some_and(|rest| rest.trim_ascii_start().starts_with(['{', ']']))
}
