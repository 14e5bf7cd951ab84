//! Scripts: where they come from, and how they become statements.

mod kinds;
pub mod lexer;
mod splitter;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use datafusion_insert_new::sql::{MAX_STATEMENT_BYTES, statement_too_long};

use crate::failure::Failure;

pub use kinds::{holds_secret, writes_unwatched};
pub use splitter::{Splitter, Statement};

pub struct Script {
    /// The file's path, if it is a file.
    pub name: Option<String>,
    input: Box<dyn BufRead>,
    splitter: Splitter,
    ready: VecDeque<Statement>,
    has_ended: bool,
}

impl Script {
    pub fn of_text(text: &str) -> Self {
        Self::new(None, Cursor::new(text.to_owned()))
    }

    pub fn of_standard_input() -> Self {
        Self::new(None, io::stdin().lock())
    }

    /// Reads a file through once, so that one which is not text runs nothing. A pipe cannot be read twice.
    pub fn open(path: &Path) -> Result<Self, String> {
        let open = || -> io::Result<_> {
            let mut input = BufReader::new(File::open(path)?);
            let kind = input.get_ref().metadata()?;
            if kind.is_file() || kind.is_dir() {
                while matches!(next_line(&mut input)?, Line::Text(_)) {}
                input.rewind()?;
            }
            Ok(Self::new(Some(path.display().to_string()), input))
        };
        open().map_err(|error| unreadable(path.display(), &error))
    }

    fn new(name: Option<String>, input: impl BufRead + 'static) -> Self {
        let (splitter, ready) = Default::default();
        Self { name, input: Box::new(input), splitter, ready, has_ended: false }
    }

    /// Gives a statement as soon as its last line has arrived.
    pub fn next_statement(&mut self) -> Result<Option<Statement>, Failure> {
        while self.ready.is_empty() && !self.has_ended {
            let source = self.name.as_deref().unwrap_or("standard input");
            match next_line(&mut self.input).map_err(|error| Failure::Usage(unreadable(source, &error)))? {
                Line::Text(line) if self.splitter.pending().text.len() <= MAX_STATEMENT_BYTES => {
                    self.ready.extend(self.splitter.push(&line));
                }
                Line::Text(_) | Line::TooLong => {
                    let place = self.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
                    return Err(Failure::Refused(format!("{place}{}", statement_too_long())));
                }
                Line::End => {
                    self.ready.extend(self.splitter.finish());
                    self.has_ended = true;
                }
            }
        }
        Ok(self.ready.pop_front())
    }
}

enum Line {
    Text(String),
    TooLong,
    End,
}

fn next_line(input: &mut impl BufRead) -> io::Result<Line> {
    const MAX_LINE_BYTES: usize = MAX_STATEMENT_BYTES + ";\r\n".len();
    let mut bytes = Vec::new();
    Ok(match input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? {
        0 => Line::End,
        1..=MAX_LINE_BYTES => {
            Line::Text(String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8"))?)
        }
        _ => Line::TooLong,
    })
}

fn unreadable(source: impl std::fmt::Display, error: &io::Error) -> String {
    let way_out = if error.kind() == io::ErrorKind::Other { "save it as UTF-8" } else { "check the path" };
    format!("cannot read {source}: {error}; {way_out}")
}
