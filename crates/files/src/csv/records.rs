//! Splits text into records and fields.
//!
//! The `csv` crate takes any quoting without complaint, so that one unclosed quote swallows the rest
//! of a file, and it does not see a quote after a space. Hence this parser, which tests compare with it.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::marks::Marks;
use crate::error::FileError;
use crate::input::{count_lines, last_line_end, line_end};
use crate::options::MAX_COLUMNS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    /// Never the delimiter.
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

impl<'a> Record<'a> {
    #[inline(always)]
    fn push(&mut self, text: Cow<'a, str>, is_quoted: bool) {
        if self.fields.len() <= MAX_COLUMNS {
            self.fields.push(Field { text, is_quoted });
        }
    }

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
        let Some(quote) = self.quote.filter(|&quote| memchr(quote, bytes).is_some()) else {
            return last_line_end(bytes).unwrap_or(0);
        };
        let mut quotes = Marks::new(bytes, [quote, self.escape.unwrap_or(quote)], 0);
        // The text from `at` on is outside any quotes.
        let (mut at, mut end) = (0, 0);
        loop {
            let found = quotes.advance();
            match bytes[at..bytes.len().min(found + 1)] {
                // Fast paths for files that quote every field.
                [before, last] if last == quote && before == self.delimiter => {}
                [b'\n', last] if last == quote => end = found,
                _ if bytes.get(found).is_some_and(|&byte| byte != quote) => continue,
                ref unquoted => {
                    end = last_line_end(unquoted).map_or(end, |length| at + length);
                    if found == bytes.len() {
                        return end;
                    }
                    let before = bytes[..found].iter().rfind(|&&byte| !self.is_padding(byte));
                    if before.is_some_and(|&byte| !self.ends_field(byte)) {
                        at = found + 1;
                        continue;
                    }
                }
            }
            let Some((closing, _)) = closing(bytes, quote, &mut quotes) else { return end };
            at = closing + 1;
        }
    }

    fn is_padding(self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' ' && self.quote != Some(b' ')
    }

    fn ends_field(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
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

/// The quote that closes a value, and whether anything is escaped before it. `marks` are the value's quotes and escapes.
#[inline(always)]
fn closing(bytes: &[u8], quote: u8, marks: &mut Marks<'_, 2>) -> Option<(usize, bool)> {
    let mut has_escapes = false;
    loop {
        let found = marks.advance();
        if *bytes.get(found)? == quote && bytes.get(found + 1) != Some(&quote) {
            return Some((found, has_escapes));
        }
        has_escapes = true;
        marks.skip_to(found + 2);
    }
}

pub struct Records<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Where the next record starts.
    pub at: usize,
    line: u64,
    /// The delimiters, line ends and quotes from `at` on.
    marks: Marks<'a, 4>,
}

impl<'a> Records<'a> {
    /// `text` starts on `line`.
    pub fn new(text: &'a str, dialect: Dialect, line: u64) -> Self {
        let wanted = [dialect.delimiter, b'\n', b'\r', dialect.quote.unwrap_or(dialect.delimiter)];
        Self { text, dialect, at: 0, line, marks: Marks::new(text.as_bytes(), wanted, 0) }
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
        let mut from = start;
        let end = loop {
            let mut end = self.marks.advance();
            if bytes.get(end).is_some_and(|&byte| Some(byte) == dialect.quote) {
                end = self.read_with_quote(from, end, record)?;
            } else {
                record.push(self.text[from..end].into(), false);
            }
            if bytes.get(end) != Some(&dialect.delimiter) {
                break end;
            }
            from = end + 1;
        };
        record.span = start..end;
        self.at = end + 1;
        if bytes.get(end) != Some(&b'\n') {
            self.at = end + line_end(&bytes[end..]).1;
            self.marks.skip_to(self.at);
        }
        self.line += 1;
        Ok(true)
    }

    /// Reads the field that starts at `from` and has its first quote at `first`. Gives the mark that ends it.
    #[inline(always)]
    fn read_with_quote(
        &mut self,
        from: usize,
        first: usize,
        record: &mut Record<'a>,
    ) -> Result<usize, FileError> {
        let bytes = self.text.as_bytes();
        let dialect = self.dialect;
        let quote = bytes[first];
        if !bytes[from..first].iter().all(|&byte| dialect.is_padding(byte)) {
            let end = self.next_mark_but(quote);
            record.push(self.text[from..end].into(), false);
            return Ok(end);
        }
        // The usual case: one line, nothing escaped, and no padding after it.
        let closing = self.next_mark_but(dialect.delimiter);
        if dialect.escape.is_none()
            && matches!(bytes[closing..], [found, next, ..] if found == quote && dialect.ends_field(next))
        {
            record.push(self.text[first + 1..closing].into(), true);
            return Ok(self.marks.advance());
        }
        self.read_quoted(first, record)
    }

    #[inline(always)]
    fn next_mark_but(&mut self, ignored: u8) -> usize {
        loop {
            let at = self.marks.advance();
            if self.text.as_bytes().get(at) != Some(&ignored) {
                return at;
            }
        }
    }

    #[inline(never)]
    fn read_quoted(&mut self, opening: usize, record: &mut Record<'a>) -> Result<usize, FileError> {
        const FIX: &str = "double each quote within a value, or say how the file has them: escape => '\\', or quote => '' for no quoting";
        let bytes = self.text.as_bytes();
        let error =
            |cause: &str| FileError::at(self.line, format!("a quoted value starts here and {cause}; {FIX}"));
        let quote = bytes[opening];
        let mut quotes = Marks::new(bytes, [quote, self.dialect.escape.unwrap_or(quote)], opening + 1);
        let (closing, has_escapes) = closing(bytes, quote, &mut quotes).ok_or_else(|| error("never ends"))?;
        let padding = bytes[closing + 1..].iter().take_while(|&&byte| self.dialect.is_padding(byte)).count();
        if bytes.get(closing + 1 + padding).is_some_and(|&byte| !self.dialect.ends_field(byte)) {
            return Err(error("goes on after its closing quote"));
        }
        let text = &self.text[opening + 1..closing];
        self.line += count_lines(text.as_bytes());
        let end = closing + 1 + padding;
        self.marks.skip_to(end + 1);
        record.push(if has_escapes { self.dialect.unescaped(text).into() } else { text.into() }, true);
        Ok(end)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_chunk_ends_where_the_last_whole_record_does() {
        let fields =
            ["", "plain", "5\" disk", "\"a,b\"", " \"two\nlines\" ", "\"\"\"\"", r#""a\\""#, r"c:\d"];
        let mut random = StdRng::seed_from_u64(1);
        for escape in [None, Some(b'\\')].repeat(20) {
            let dialect = Dialect { delimiter: b',', quote: Some(b'"'), escape };
            let mut text = String::new();
            for _ in 0..40 {
                text += fields[random.random_range(0..fields.len())];
                text += [",", ",", "\n", "\r\n"][random.random_range(0..4)];
            }
            text += "\n";
            let (mut records, mut ends) = (Records::new(&text, dialect, 1), vec![0]);
            while records.read(&mut Record::default()).unwrap() {
                ends.push(records.at);
            }
            for length in 0..=text.len() {
                let expected = ends.iter().rfind(|&&end| end <= length).unwrap();
                assert_eq!(
                    dialect.whole_records_len(&text.as_bytes()[..length]),
                    *expected,
                    "{text:?}, {length}"
                );
            }
        }
    }
}
