//! Detects rows that are not data: units below the header, totals, and a repeated header. The option
//! `odd_rows` says what to do with them.
//!
//! Rejecting a real row is as bad as storing a total, so it takes two signs, such as a label and a matching
//! sum. A row with one sign is suspect: it is read, with a warning.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::records::{Field, Record};
use crate::options::NonDataPolicy;
use crate::values::ValueStats;

/// A label such as `Total` is looked for in this many leading fields.
const LABEL_FIELDS: usize = 4;
const LABELS: [&str; 20] = [
    "total",
    "totals",
    "subtotal",
    "sub-total",
    "sub total",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "totaal",
    "totale",
    "totalt",
    "suma",
    "somme",
    "Итого",
    "ИТОГО",
    "合计",
    "合計",
];
const UNITS: [&str; 24] = [
    "eur", "usd", "gbp", "chf", "jpy", "kg", "mg", "km", "cm", "mm", "m2", "m3", "ml", "ms", "min", "sec",
    "kwh", "kw", "pcs", "hpa", "m", "g", "s", "h",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NonDataKind {
    Units,
    Totals,
    Header,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowClass {
    Data,
    Suspect,
    NonData,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// `Total`, `Total:` or `Total (EUR)`.
    Whole,
    /// `Total March` or `East Total`, but also `Total Recall`.
    Part,
}

/// The rows of one file that are not read as data, by their offsets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NonDataRows {
    pub policy: NonDataPolicy,
    /// Rows outside this range are dropped by `skip_first` and `skip_last`.
    pub wanted: Range<u64>,
    /// The row of units, and the numeric or date columns in which it has text.
    pub units: Option<(u64, Vec<usize>)>,
    pub totals: Vec<u64>,
    /// Labelled rows before this offset are subtotals.
    pub labelled_before: u64,
}

impl NonDataKind {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Units => "the row looks like units or a second header, and not like data",
            Self::Totals => "the row looks like totals or a footer, and not like data",
            Self::Header => "the row repeats the header",
        }
    }
}

impl NonDataRows {
    #[inline]
    pub fn of(&self, record: &Record<'_>, offset: u64, header: &[String]) -> Option<NonDataKind> {
        match self.policy {
            NonDataPolicy::Keep => None,
            _ if self.units.as_ref().is_some_and(|(units, _)| *units == offset) => Some(NonDataKind::Units),
            _ if self.totals.contains(&offset) => Some(NonDataKind::Totals),
            _ if offset < self.labelled_before && label(record).is_some() => Some(NonDataKind::Totals),
            _ => repeats(record, header).then_some(NonDataKind::Header),
        }
    }
}

/// Whether `record` repeats the header. Never true of a single column, where a value may equal the name.
#[inline]
pub fn repeats(record: &Record<'_>, header: &[String]) -> bool {
    // Nearly every row fails this first test.
    let initial = |text: &str| text.trim_ascii_start().bytes().next().map(|byte| byte.to_ascii_lowercase());
    if header.len() < 2
        || record.fields.get(1).is_none_or(|field| initial(&field.text) != initial(&header[1]))
    {
        return false;
    }
    let same = |(field, name): (&Field<'_>, &String)| {
        let text = field.text.trim_ascii();
        text.strip_prefix('\u{feff}').unwrap_or(text).eq_ignore_ascii_case(name)
    };
    record.fields.len() >= header.len() && record.fields.iter().zip(header).rev().all(same)
}

#[inline]
pub fn label(record: &Record<'_>) -> Option<Label> {
    let may_be = |text: &&str| match text.as_bytes() {
        [b'0'..=b'9', .., b'0'..=b'9'] | [] | [_] | [_, _] => false,
        [first, .., last] => {
            matches!(first, b't' | b'T' | b's' | b'S' | b'g' | b'G' | b'*' | 0x80..)
                || matches!(last, b'l' | b'L' | b':')
        }
    };
    record
        .fields
        .iter()
        .take(LABEL_FIELDS)
        .map(|field| field.text.trim_ascii())
        .filter(may_be)
        .find_map(label_in)
}

fn label_in(text: &str) -> Option<Label> {
    let text = text.trim_matches(['*', ':']).as_bytes();
    let start = LABELS.iter().find_map(|label| {
        let (start, rest) = text.split_at_checked(label.len())?;
        match rest {
            _ if !start.eq_ignore_ascii_case(label.as_bytes()) => None,
            [] | [b':', ..] | [b' ', b'(', ..] => Some(Label::Whole),
            [b' ', ..] => Some(Label::Part),
            _ => None,
        }
    });
    start.or(text.last_chunk::<6>().filter(|end| end.eq_ignore_ascii_case(b" total")).map(|_| Label::Part))
}

fn is_unit(text: &str) -> bool {
    let text = text.trim_ascii();
    (text.starts_with(['(', '[']) && !crate::values::debit(text).is_some_and(crate::values::is_typed))
        || (text.contains(['°', '%', '€', '$', '£', '/', '²', '³'])
            && !text.contains(|c: char| c.is_ascii_digit()))
        || UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(text))
}

/// Statistics for each column over a group of rows.
#[derive(Debug, Clone)]
pub struct GroupStats {
    pub rows: u64,
    pub columns: Vec<ValueStats>,
}

impl GroupStats {
    /// Classifies the first row. Also returns the numeric or date columns of `body` in which it has text.
    pub fn as_units(&self, record: &Record<'_>, body: &Self) -> (RowClass, Vec<usize>) {
        let text_columns: Vec<usize> =
            (0..self.columns.len()).filter(|&column| self.has_words_in(column, body)).collect();
        let texts = || text_columns.iter().map(|&column| record.fields[column].text.as_ref());
        let is_word =
            |text: &str| text.contains(char::is_alphabetic) && !text.contains(|c: char| c.is_ascii_digit());
        let class = match text_columns.len() {
            0 => RowClass::Data,
            _ if self.columns.iter().any(|column| column.numbers_and_dates() > 0) => RowClass::Data,
            2.. if texts().any(is_word) => RowClass::NonData,
            _ if texts().any(is_unit) || self.is_blank_in(0, body) => RowClass::NonData,
            _ => RowClass::Suspect,
        };
        (class, text_columns)
    }

    /// Classifies, as one, the labelled rows above the footer.
    pub fn as_subtotals(&self, body: &Self) -> RowClass {
        let columns = || 0..self.columns.len();
        match self.rows {
            0 => RowClass::Data,
            _ if self.sum_in(body).is_some() || columns().any(|column| self.has_words_in(column, body)) => {
                RowClass::NonData
            }
            _ if columns().any(|column| self.is_blank_in(column, body)) => RowClass::Suspect,
            _ => RowClass::Data,
        }
    }

    /// Classifies one of the last rows.
    pub fn as_footer(&self, record: &Record<'_>, body: &Self, is_last: bool) -> RowClass {
        let sum = self.sum_in(body);
        let lacks_name = self.is_blank_in(0, body) || self.has_words_in(0, body);
        let has_digits = record.fields.iter().any(|field| field.text.contains(|c: char| c.is_ascii_digit()));
        let is_note = self.columns.len() > 2
            && self.columns[0].texts > 0
            && self.columns[1..].iter().all(|column| column.non_empty == 0)
            && (1..self.columns.len()).any(|column| self.is_blank_in(column, body));
        let is_all = ["all", "overall"]
            .iter()
            .any(|word| record.fields[0].text.trim_ascii().eq_ignore_ascii_case(word));
        match label(record) {
            Some(Label::Whole) if is_last && has_digits => RowClass::NonData,
            Some(Label::Whole) if is_last => RowClass::Suspect,
            Some(Label::Part) if is_last && self.as_subtotals(body) != RowClass::NonData => RowClass::Suspect,
            Some(_) => self.as_subtotals(body),
            None if (sum.is_some() && (lacks_name || is_all)) || (is_note && lacks_name && body.rows > 1) => {
                RowClass::NonData
            }
            // A sum alone is weak: ignore the first column, where ids 1, 2, 3 add up, and very short files.
            None if is_last && (is_note || (sum > Some(0) && body.rows > 2)) => RowClass::Suspect,
            None => RowClass::Data,
        }
    }

    /// The last column in which these rows add up to those of `body`.
    fn sum_in(&self, body: &Self) -> Option<usize> {
        self.columns.iter().zip(&body.columns).rposition(|(total, parts)| total.is_sum_of(parts))
    }

    fn has_words_in(&self, column: usize, body: &Self) -> bool {
        body.columns[column].is_mostly_numbers_or_dates() && self.columns[column].texts == self.rows
    }

    /// Whether these rows have nothing in a column where all others have something.
    fn is_blank_in(&self, column: usize, body: &Self) -> bool {
        body.rows > 0 && body.columns[column].non_empty == body.rows && self.columns[column].non_empty == 0
    }
}
