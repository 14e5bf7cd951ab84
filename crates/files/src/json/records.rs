//! Splits JSON text into the objects that are its rows.

use futures::stream::BoxStream;
use indexmap::IndexSet;
use memchr::memchr2;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Deserializer;

use crate::error::FileError;
use crate::input::{Chunk, Text, count_lines, last_line_end, line_end};
use crate::rows::{RowError, RowPosition};
use crate::values::json::Members;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    pub style: Style,
    /// The byte offset of the first record.
    pub start: usize,
    /// The members of the file's objects, by their names in lower case.
    #[serde(with = "crate::serde_helpers::ordered_set")]
    pub names: IndexSet<String>,
}

impl Layout {
    pub fn chunks(&self, text: Text, size: usize) -> BoxStream<'static, Result<Chunk, FileError>> {
        let style = self.style;
        text.chunks(self.start, move |bytes| style.whole_records_len(bytes), size)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Style {
    /// One object a line, so that a broken line spoils no other.
    Lines,
    /// The items of one array, from after its `[`.
    Array,
    /// Objects that span lines, one after another.
    Sequence,
}

type Row<'a> = Result<Members<'a>, RowError>;

impl Style {
    /// The style of a file that starts with `sample`, and where its records start.
    pub fn detect(sample: &str) -> (Self, usize) {
        let text = sample.trim_ascii_start();
        if text.starts_with('[') {
            return (Self::Array, sample.len() - text.len() + 1);
        }
        let mut lines = text.split(['\n', '\r']).filter(|line| !line.trim_ascii().is_empty());
        let is_whole = |line: &str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok();
        let starts_valid =
            Deserializer::from_str(text).into_iter::<IgnoredAny>().next().is_none_or(|first| first.is_ok());
        let is_lines = lines.next().is_some_and(is_whole) || (!starts_valid && lines.take(10).any(is_whole));
        (if is_lines { Self::Lines } else { Self::Sequence }, 0)
    }

    /// The length of the whole records that `bytes` starts with.
    pub fn whole_records_len(self, bytes: &[u8]) -> usize {
        if self == Self::Lines {
            return last_line_end(bytes).unwrap_or(0);
        }
        let (mut depth, mut end, mut at) = (0_usize, 0, 0);
        while let Some(byte) = bytes.get(at) {
            at += 1;
            match byte {
                b'"' => loop {
                    let Some(found) = bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) else {
                        return end;
                    };
                    at += found + 1;
                    if bytes[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                },
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 0 => return end,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            let parts = if self == Self::Array { *byte == b',' } else { matches!(byte, b'}' | b']' | b'\n') };
            if depth == 0 && parts {
                end = at;
            }
        }
        end
    }

    pub fn for_each_record<'a>(
        self,
        chunk: &'a Chunk,
        mut take: impl FnMut(RowPosition, Row<'a>) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        let text = chunk.text()?;
        let mut at = 0;
        let mut line = chunk.line;
        let mut counted = 0;
        let mut line_at = |at: usize| {
            line += count_lines(&text.as_bytes()[std::mem::replace(&mut counted, at)..at]);
            line
        };
        let after_blanks = |at: usize| text.len() - text[at..].trim_ascii_start().len();
        loop {
            at = after_blanks(at);
            let rest = &text[at..];
            let line = line_at(at);
            let (length, row) = match (self, rest.as_bytes().first()) {
                (Self::Array, None) if chunk.is_last => return Err(FileError::at(line, CUT_SHORT)),
                (_, None) => return Ok(()),
                (Self::Array, Some(b']')) if after_blanks(at + 1) == text.len() => return Ok(()),
                (Self::Array, Some(b']')) => {
                    return Err(FileError::at(
                        line,
                        "more follows the array; keep one array, or write one object a line",
                    ));
                }
                (Self::Lines, _) => {
                    let rest = &rest[..line_end(rest.as_bytes()).0];
                    (
                        rest.len(),
                        serde_json::from_str(rest).map_err(|error| RowError::NotAnObject(cause(&error))),
                    )
                }
                _ => first_value(rest, line)?,
            };
            take(RowPosition { span: at..at + length, line }, row)?;
            at = after_blanks(at + length);
            match text.as_bytes().get(at).filter(|_| self == Self::Array) {
                Some(b',') => at += 1,
                Some(b']') | None => {}
                Some(_) => {
                    return Err(FileError::at(line_at(at), "the JSON lacks a comma here; correct the file"));
                }
            }
        }
    }
}

const CUT_SHORT: &str = "the JSON ends too soon; the file may be cut short, so fetch it again";

fn first_value(text: &str, line: u64) -> Result<(usize, Row<'_>), FileError> {
    let mut objects = Deserializer::from_str(text).into_iter::<Members<'_>>();
    let error = match objects.next() {
        Some(Ok(members)) => return Ok((objects.byte_offset(), Ok(members))),
        Some(Err(error)) => RowError::NotAnObject(cause(&error)),
        None => return Err(FileError::at(line, CUT_SHORT)),
    };
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.next().transpose() {
        Ok(_) => Ok((values.byte_offset(), Err(error))),
        Err(error) => {
            let text = format!("this is not JSON ({}); correct the file", cause(&error));
            Err(FileError::at(
                line + error.line().max(1) as u64 - 1,
                if error.is_eof() { CUT_SHORT } else { &text },
            ))
        }
    }
}

/// The parser's message without its position, which is relative to the record, or any of the file's text.
fn cause(error: &serde_json::Error) -> String {
    match error.is_data() {
        true => "another kind of value".to_owned(),
        false => error.to_string().split(" at line ").next().unwrap_or_default().to_owned(),
    }
}
