//! Finds the header among a file's first rows, for one choice of delimiter.
//!
//! ```text
//! Trips, March              a title: it leaves columns below it without a name
//!
//! code,city,fare            the header: no number or date, and a name over each column in use
//! 007,Málaga,12.5
//! ```

use super::records::{Dialect, Field, Record, Records};
use crate::error::{FileError, quoted};
use crate::values::{is_missing, is_typed};

const MAX_SAMPLE_ROWS: usize = 200;
const MAX_TITLE_ROWS: usize = 50;

pub struct Row<'a> {
    pub record: Record<'a>,
    /// Where the next line starts.
    pub end: usize,
    follows_blank: bool,
}

/// The first rows of a file that are not blank.
pub struct Sample<'a> {
    pub dialect: Dialect,
    pub rows: Vec<Row<'a>>,
    /// The quoting error that ended the sample early, if any.
    pub malformed: Option<FileError>,
}

/// The header's index in the sample, and the error to raise if that choice is uncertain.
pub struct HeaderGuess {
    pub header: usize,
    pub ambiguity: Option<FileError>,
}

impl<'a> Sample<'a> {
    pub fn new(text: &'a str, dialect: Dialect, line: u64) -> Self {
        let mut records = Records::new(text, dialect, line);
        let mut record = Record::default();
        let mut sample = Self { dialect, rows: Vec::new(), malformed: None };
        let mut follows_blank = false;
        while sample.rows.len() < MAX_SAMPLE_ROWS {
            match records.read(&mut record) {
                Ok(true) if record.is_blank() => follows_blank = true,
                Ok(true) => {
                    let follows_blank = std::mem::take(&mut follows_blank);
                    sample.rows.push(Row { record: record.clone(), end: records.at, follows_blank });
                }
                ended => return Self { malformed: ended.err(), ..sample },
            }
        }
        sample
    }

    pub fn fields(&self, row: usize) -> &[Field<'a>] {
        &self.rows[row].record.fields
    }

    /// The sample must have a row.
    pub fn find_header(&self) -> HeaderGuess {
        let candidates = 0..self.rows.len().min(MAX_TITLE_ROWS);
        let found = candidates
            .into_iter()
            .find(|&row| self.is_all_text(row) && self.names_columns_below(row) && !self.is_title(row));
        let found = found.filter(|&row| (0..row).all(|above| self.is_above(above, row)));
        let line = |row: usize| self.rows[row].record.line;
        match found {
            Some(0) if let Some(alternative) = self.alternative_header() => HeaderGuess {
                header: 0,
                ambiguity: Some(FileError::at(
                    line(alternative),
                    format!(
                        "the header may be this line or line {}; say how many lines stand above it with skip => {} or skip => {}",
                        line(0),
                        line(alternative) - 1,
                        line(0) - 1
                    ),
                )),
            },
            Some(header)
                if header == 0 || self.follows_plain_title(header) || self.heads_typed_column(header) =>
            {
                HeaderGuess { header, ambiguity: None }
            }
            Some(header) => {
                let ambiguity = format!(
                    "this may be a title, or a header that has too few names; say how many lines stand above the \
                     header with skip => {} or skip => 0, or name the delimiter",
                    line(header) - 1
                );
                HeaderGuess { header, ambiguity: Some(FileError::at(line(0), ambiguity)) }
            }
            None => self.first_as_header(),
        }
    }

    /// Takes the first row. A number or date in it makes that ambiguous, since a data row would be lost.
    pub fn first_as_header(&self) -> HeaderGuess {
        let ambiguity = self.fields(0).iter().find(|field| is_typed(&field.text)).map(|field| {
            let ambiguity = format!(
                "{} looks like a value, and not the name of a column; settle it with header => true, \
             header => false, or skip => the number of lines above the header",
                quoted(&field.text)
            );
            FileError::at(self.rows[0].record.line, ambiguity)
        });
        HeaderGuess { header: 0, ambiguity }
    }

    /// Scores a delimiter: +1 for each row from `header` on that has the header's width, -1 for each other.
    pub fn agreement(&self, header: usize) -> isize {
        let named = used_width(self.fields(header));
        let fits =
            |row: &Row<'_>| row.record.fields.len() >= named && used_width(&row.record.fields) <= named;
        self.rows[header..].iter().map(|row| if fits(row) { 1 } else { -1 }).sum()
    }

    fn is_all_text(&self, row: usize) -> bool {
        !self.fields(row).iter().any(|field| is_typed(&field.text))
    }

    /// Whether at least half the later rows have values only in columns that `row` names. The first column is
    /// exempt, as exported row numbers have no name.
    fn names_columns_below(&self, row: usize) -> bool {
        let names = self.fields(row);
        let rest = &self.rows[row + 1..];
        let is_named = |(column, field): (usize, &Field<'_>)| {
            column == 0 || field.is_blank() || names.get(column).is_some_and(|name| !name.is_blank())
        };
        2 * rest.iter().filter(|row| row.record.fields.iter().enumerate().all(is_named)).count() >= rest.len()
    }

    /// Whether `row` is followed by a blank line and then by a better header.
    fn is_title(&self, row: usize) -> bool {
        let mut later = row + 1..self.rows.len().min(MAX_TITLE_ROWS);
        later.find(|&later| self.rows[later].follows_blank).is_some_and(|later| {
            let (ours, theirs) = (self.fields(row), self.fields(later));
            let is_prose = later == row + 1
                && is_padded(ours)
                && !theirs.iter().any(|field| field.text.starts_with(' '));
            self.is_all_text(later)
                && (is_prose || (non_empty(theirs) > non_empty(ours) && self.names_columns_below(later)))
        })
    }

    /// A row after the first blank line that would also make a header: `Account,Main` above `Date,Amount`.
    fn alternative_header(&self) -> Option<usize> {
        let later = (1..self.rows.len().min(MAX_TITLE_ROWS)).find(|&later| self.rows[later].follows_blank)?;
        let names_all = non_empty(self.fields(later)) == non_empty(self.fields(0));
        (names_all && self.is_all_text(later) && self.heads_typed_column(later)).then_some(later)
    }

    /// Whether `header` follows a blank line, with only single cells or prose above that.
    fn follows_plain_title(&self, header: usize) -> bool {
        let is_plain = |row| non_empty(self.fields(row)) == 1 || is_padded(self.fields(row));
        self.rows[header].follows_blank && (0..header).all(is_plain)
    }

    /// Whether `row` cannot be a row of the table that `header` starts.
    fn is_above(&self, row: usize, header: usize) -> bool {
        non_empty(self.fields(row)) < non_empty(self.fields(header))
            || (self.rows[header].follows_blank && (self.is_title(row) || self.heads_typed_column(header)))
    }

    /// Whether `row` has a name above a column that mostly holds numbers or dates.
    fn heads_typed_column(&self, row: usize) -> bool {
        let is_typed_below = |column: usize| {
            let below = self.rows[row + 1..].iter().filter_map(|row| row.record.fields.get(column));
            below
                .filter(|field| !field.is_blank())
                .map(|field| if is_typed(&field.text) { 1 } else { -1 })
                .sum::<isize>()
                > 0
        };
        self.fields(row)
            .iter()
            .enumerate()
            .any(|(column, name)| !is_missing(&name.text) && is_typed_below(column))
    }
}

fn non_empty(fields: &[Field<'_>]) -> usize {
    fields.iter().filter(|field| !field.is_blank()).count()
}

/// The number of fields, less the blank ones at the end.
pub fn used_width(fields: &[Field<'_>]) -> usize {
    fields.iter().rposition(|field| !field.is_blank()).map_or(0, |last| last + 1)
}

/// Whether every unquoted, non-empty field after the first starts with a space.
pub fn is_padded(fields: &[Field<'_>]) -> bool {
    let mut seen =
        fields.iter().skip(1).filter(|field| !field.is_quoted && !field.text.is_empty()).peekable();
    seen.peek().is_some() && seen.all(|field| field.text.starts_with(' '))
}
