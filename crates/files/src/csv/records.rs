//! Splits text into records and fields.
//!
//! The `csv` crate takes any quoting without complaint, so that one unclosed quote swallows the rest
//! of a file, and it does not see a quote after a space. Hence this parser, which tests compare with it.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memchr;
use serde::{Deserialize, Serialize};

use crate::error::FileError;
use crate::input::{count_lines, last_line_end, line_end};
use crate::options::MAX_COLUMNS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Within quotes, escapes a quote or itself. A doubled quote works with or without it.
    pub escape: Option<u8>,
}

#[derive(Debug, Clone, Default)]
pub struct Record<'a> {
    /// Capped at `MAX_COLUMNS + 1`, which bounds memory and still shows that the row is too wide.
    pub fields: Vec<Field<'a>>,
    pub line: u64,
    /// The record's bytes in the text, without its line end.
    pub span: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct Field<'a> {
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
}

impl Field<'_> {
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii_start().is_empty()
    }
}

impl Record<'_> {
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.fields.iter().all(Field::is_blank) && self.fields.len() <= MAX_COLUMNS
    }

    pub fn to_owned(&self) -> Record<'static> {
        let own =
            |field: &Field<'_>| Field { text: field.text.to_string().into(), is_quoted: field.is_quoted };
        Record { fields: self.fields.iter().map(own).collect(), line: self.line, span: self.span.clone() }
    }
}

impl Dialect {
    /// The length of the whole records that `bytes` starts with. It looks only at quotes and line ends.
    pub fn whole_records_len(self, bytes: &[u8]) -> usize {
        let (mut at, mut end) = (0, 0);
        loop {
            let opening = match bytes[at..] {
                // Fast path for files that quote every field.
                [delimiter, quote, ..] if delimiter == self.delimiter && Some(quote) == self.quote => at + 1,
                _ => {
                    let found =
                        self.quote.and_then(|quote| memchr(quote, &bytes[at..])).map(|found| at + found);
                    let until = found.map_or(bytes.len(), |quote| quote + 1);
                    end = last_line_end(&bytes[at..until]).map_or(end, |length| at + length);
                    let Some(quote) = found else { return end };
                    at = quote + 1;
                    if bytes[..quote]
                        .iter()
                        .rfind(|&&byte| !self.is_padding(byte))
                        .is_some_and(|&byte| !self.ends_field(byte))
                    {
                        continue;
                    }
                    quote
                }
            };
            let Some((closing, _)) = self.closing(bytes, opening) else { return end };
            at = closing + 1;
        }
    }

    fn is_padding(self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' ' && self.quote != Some(b' ')
    }

    fn ends_field(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// The quote that closes the one at `opening`, and whether anything is escaped between them.
    #[inline]
    fn closing(self, bytes: &[u8], opening: usize) -> Option<(usize, bool)> {
        let quote = bytes[opening];
        let mut at = opening + 1;
        loop {
            let found = find(bytes, at, [quote, self.escape.unwrap_or(quote)]);
            if *bytes.get(found)? == quote && bytes.get(found + 1) != Some(&quote) {
                return Some((found, at > opening + 1));
            }
            at = found + 2;
        }
    }

    fn unescaped(self, text: &str) -> String {
        let is_special =
            |c: char| [self.quote, self.escape].into_iter().flatten().any(|special| c == char::from(special));
        let mut plain = String::with_capacity(text.len());
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            // Before any other character an escape stands for itself, as in a Windows path.
            plain.push(chars.next_if(|&next| is_special(c) && is_special(next)).unwrap_or(c));
        }
        plain
    }
}

/// The first of `wanted` from `at` on, or the end. Fields are short, so eight bytes at a time beat `memchr`.
#[inline(always)]
fn find<const N: usize>(bytes: &[u8], mut at: usize, wanted: [u8; N]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk).map(|word| u64::from_le_bytes(*word))
    {
        let matches = |byte: u8| {
            let differing = word ^ (ONES * u64::from(byte));
            differing.wrapping_sub(ONES) & !differing & (ONES << 7)
        };
        match wanted.into_iter().fold(0, |found, byte| found | matches(byte)) {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
    (at..bytes.len()).find(|&at| wanted.contains(&bytes[at])).unwrap_or(bytes.len())
}

pub struct Records<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Where the next record starts.
    pub at: usize,
    line: u64,
}

impl<'a> Records<'a> {
    /// `text` starts on `line`.
    pub fn new(text: &'a str, dialect: Dialect, line: u64) -> Self {
        Self { text, dialect, at: 0, line }
    }

    /// False at the end of the text.
    #[inline]
    pub fn read(&mut self, record: &mut Record<'a>) -> Result<bool, FileError> {
        let bytes = self.text.as_bytes();
        let dialect = self.dialect;
        let start = self.at;
        if start == bytes.len() {
            return Ok(false);
        }
        record.fields.clear();
        record.line = self.line;
        loop {
            let mut first = self.at;
            while bytes.get(first).is_some_and(|&byte| dialect.is_padding(byte)) {
                first += 1;
            }
            let field = if first < bytes.len() && Some(bytes[first]) == dialect.quote {
                match self.plainly_quoted(first) {
                    Some(text) => Field { text: text.into(), is_quoted: true },
                    None => self.quoted(first)?,
                }
            } else {
                let start =
                    std::mem::replace(&mut self.at, find(bytes, first, [dialect.delimiter, b'\n', b'\r']));
                Field { text: self.text[start..self.at].into(), is_quoted: false }
            };
            if record.fields.len() <= MAX_COLUMNS {
                record.fields.push(field);
            }
            if bytes.get(self.at) != Some(&dialect.delimiter) {
                break;
            }
            self.at += 1;
        }
        record.span = start..self.at;
        self.at += if bytes.get(self.at) == Some(&b'\n') { 1 } else { line_end(&bytes[self.at..]).1 };
        self.line += 1;
        Ok(true)
    }

    /// The usual case: one line, nothing escaped, and no padding after it.
    #[inline(always)]
    fn plainly_quoted(&mut self, opening: usize) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let quote = self.dialect.quote.filter(|_| self.dialect.escape.is_none())?;
        let closing = find(bytes, opening + 1, [quote, b'\n', b'\r']);
        matches!(bytes[closing..], [found, next, ..] if found == quote && self.dialect.ends_field(next)).then(
            || {
                self.at = closing + 1;
                &self.text[opening + 1..closing]
            },
        )
    }

    #[inline(never)]
    fn quoted(&mut self, opening: usize) -> Result<Field<'a>, FileError> {
        const FIX: &str = "double each quote within a value, or say how the file has them: escape => '\\', or quote => '' for no quoting";
        let bytes = self.text.as_bytes();
        let error =
            |cause: &str| FileError::at(self.line, format!("a quoted value starts here and {cause}; {FIX}"));
        let (closing, has_escapes) =
            self.dialect.closing(bytes, opening).ok_or_else(|| error("never ends"))?;
        let padding = bytes[closing + 1..].iter().take_while(|&&byte| self.dialect.is_padding(byte)).count();
        if bytes.get(closing + 1 + padding).is_some_and(|&byte| !self.dialect.ends_field(byte)) {
            return Err(error("goes on after its closing quote"));
        }
        let text = &self.text[opening + 1..closing];
        self.line += count_lines(text.as_bytes());
        self.at = closing + 1 + padding;
        Ok(Field {
            text: if has_escapes { self.dialect.unescaped(text).into() } else { text.into() },
            is_quoted: true,
        })
    }
}
