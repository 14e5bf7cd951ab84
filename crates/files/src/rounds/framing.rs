//! Where the records of an open pipe end, and what each round needs in order to read like the first.

use crate::csv::{self, Dialect};
use crate::error::FileError;
use crate::format::{Format, looks_like_json};
use crate::input::{count_lines, last_line_end, line_end};
use crate::json::Style;
use crate::options::Options;

const BOM: &[u8] = b"\xef\xbb\xbf";
/// Enough to find a layout in.
const SAMPLE_BYTES: usize = 1 << 20;

pub enum Framing {
    Csv {
        dialect: Dialect,
        trims: bool,
        /// All that stands above the first row.
        header: Vec<u8>,
        /// How many of its lines are above the names.
        skip: Option<usize>,
    },
    Json(Style),
}

impl Framing {
    /// Takes a header off `buffer`. `None` until a first record has arrived.
    pub fn detect(
        buffer: &mut Vec<u8>,
        is_complete: bool,
        format: Option<Format>,
        options: &Options,
    ) -> Result<Option<Self>, FileError> {
        require_plain_text(buffer, format, options)?;
        if buffer.starts_with(BOM) {
            buffer.drain(..BOM.len());
        }
        // One line alone does not show whether it is a header.
        let needed_lines = options.skip.unwrap_or(0) + 1 + usize::from(options.header != Some(false));
        let has_enough = |text: &[u8]| count_lines(text.trim_ascii_start()) as usize >= needed_lines;
        let sample = buffer.get(..SAMPLE_BYTES).filter(|sample| has_enough(sample)).unwrap_or(buffer);
        let is_whole = is_complete && sample.len() == buffer.len();
        let end = if is_whole { Some(sample.len()) } else { last_line_end(sample) };
        let text = String::from_utf8_lossy(&buffer[..end.unwrap_or(0)]);
        if text.trim().is_empty() {
            return Ok(None);
        }
        if format.map_or_else(|| looks_like_json(&text), |format| format == Format::Json) {
            return match Style::detect(&text).0 {
                Style::Array => {
                    Err(FileError::new("--every cannot take a JSON array in parts; write one object a line"))
                }
                // An object that has not ended yet may turn out to be a broken line.
                style if style.whole_records_len(text.as_bytes()) == 0 && !is_complete => Ok(None),
                style => Ok(Some(Self::Json(style))),
            };
        }
        if !has_enough(text.as_bytes()) && !is_complete {
            return Ok(None);
        }
        let Some(layout) = csv::Layout::detect(&text, options)? else { return Ok(None) };
        // By lines, since decoding may have changed the length of the text.
        let mut length = 0;
        for _ in 0..count_lines(&text.as_bytes()[..layout.start]) {
            length += line_end(&buffer[length..]).1;
        }
        if layout.start == text.len() && is_complete {
            length = buffer.len();
        }
        let skip = layout.below_title.map(|line| line as usize - 1).or(options.skip);
        Ok(Some(Self::Csv {
            dialect: layout.dialect,
            trims: layout.trims,
            header: buffer.drain(..length).collect(),
            skip,
        }))
    }

    pub fn format(&self) -> Format {
        if matches!(self, Self::Json(_)) { Format::Json } else { Format::Csv }
    }

    pub fn header(&self) -> &[u8] {
        if let Self::Csv { header, .. } = self { header } else { &[] }
    }

    pub fn whole_records_len(&self, bytes: &[u8]) -> usize {
        match self {
            Self::Csv { dialect, .. } => dialect.whole_records_len(bytes),
            Self::Json(style) => style.whole_records_len(bytes),
        }
    }

    /// Keeps a round of a few rows from being read by other guesses than the first.
    pub fn settle(&self, options: &mut Options) {
        match self {
            Self::Csv { dialect, trims, skip, .. } => {
                options.delimiter = Some(dialect.delimiter);
                options.trim = Some(*trims);
                options.skip = *skip;
                options.header.get_or_insert(true);
            }
            Self::Json(style) => options.is_json_lines = *style == Style::Lines,
        }
    }
}

fn require_plain_text(start: &[u8], format: Option<Format>, options: &Options) -> Result<(), FileError> {
    if options.skip_first > 0 || options.skip_last > 0 {
        return Err(FileError::new(
            "skip_first and skip_last would drop rows from every round of --every; leave them out",
        ));
    }
    let magic: [&[u8]; 7] =
        [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY", b"PAR1\x15", b"\xff\xff", b"\xff\xfe"];
    let is_binary =
        magic.iter().any(|magic| start.starts_with(magic)) || start.iter().take(8).any(|&byte| byte == 0);
    let is_other_text =
        options.encoding.is_some_and(|encoding| !encoding.is_single_byte() && encoding != encoding_rs::UTF_8);
    match is_binary || is_other_text || format.is_some_and(|format| !format.is_text()) {
        true => Err(FileError::new(
            "with --every, a pipe must carry CSV or JSON, uncompressed and in UTF-8; pass it through zcat or iconv first",
        )),
        false => Ok(()),
    }
}
