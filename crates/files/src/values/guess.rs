//! Infers a file's decimal mark and date order, and a column's type, from the statistics.

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::date::DateOrder;
use super::keywords::are_booleans;
use super::number::DecimalMark;
use super::value_stats::{DigitStats, Example, ValueStats};
use crate::error::{FileError, quoted};

const MAX_DECIMAL_DIGITS: usize = 38;

/// What the options and one file's columns say about its number and date formats. Other files are ignored, so
/// that a file reads the same whichever files are loaded with it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct FormatHints {
    given_mark: Option<DecimalMark>,
    given_order: Option<DateOrder>,
    /// For each mark, whether a column of numbers needs it.
    needs: [bool; 2],
    /// `None` for JSON.
    delimiter: Option<u8>,
}

impl FormatHints {
    pub fn new<'a>(
        given_mark: Option<DecimalMark>,
        given_order: Option<DateOrder>,
        delimiter: Option<u8>,
        columns: impl Iterator<Item = &'a ValueStats>,
    ) -> Self {
        let mut needs = [false; 2];
        for column in columns.filter(|column| column.texts == 0) {
            // Ignore codes such as 03.2026. Grouping points, as in 1.234.567, imply a decimal comma only in a
            // file with semicolons.
            let is_decisive = |mark: &DecimalMark| {
                let digits = column.numbers.with(*mark);
                !digits.looks_like_code
                    && (*mark == DecimalMark::Point || delimiter == Some(b';') || digits.has_fraction)
            };
            required_mark(column).filter(is_decisive).inspect(|mark| needs[*mark as usize] = true);
        }
        Self { given_mark, given_order, needs, delimiter }
    }

    /// The mark used to guess types. A column that contradicts it becomes text, as version numbers do in a
    /// file with decimal commas.
    fn default_mark(&self) -> DecimalMark {
        self.given_mark.unwrap_or(match self.needs {
            [false, true] => DecimalMark::Comma,
            [true, true] if self.delimiter == Some(b';') => DecimalMark::Comma,
            _ => DecimalMark::Point,
        })
    }

    /// The mark of a column of numbers. `is_whole` if it is declared to have no fractions.
    pub(super) fn mark(
        &self,
        column: &ValueStats,
        is_whole: bool,
        is_key: bool,
        name: &str,
    ) -> Result<DecimalMark, FileError> {
        let numbers = &column.numbers;
        let (points, commas) = (numbers.needing(DecimalMark::Point), numbers.needing(DecimalMark::Comma));
        let example = match (self.given_mark, &numbers.first_ambiguous) {
            (Some(mark), _) => return Ok(mark),
            (_, Some(example)) => example,
            _ if points == commas => return Ok(self.default_mark()),
            // If both marks occur, take the commoner. Values with the other become bad rows.
            _ => return Ok(if points > commas { DecimalMark::Point } else { DecimalMark::Comma }),
        };
        let is_english = matches!(self.delimiter, None | Some(b','));
        let settled = match (points + commas, self.needs) {
            (1.., _) => required_mark(column),
            (0, [false, false]) => {
                (is_english && (numbers.has_ambiguous_point || is_whole)).then_some(DecimalMark::Point)
            }
            (0, [true, true]) => None,
            // Do not rely on other columns here: 2.5 in a file with semicolons may be a version, and a key
            // must read the same in every batch.
            (0, [true, false]) if self.delimiter == Some(b';') => None,
            (0, _) if is_key && !is_english => None,
            (0, _) => Some(self.default_mark()),
        };
        // One stray value must not turn 1.234 in a file with commas, or 1,234 in one with semicolons, into
        // 1234.
        let is_plausible = |mark: &DecimalMark| match mark {
            DecimalMark::Comma => !(is_english && numbers.has_ambiguous_point),
            DecimalMark::Point => self.delimiter != Some(b';') || numbers.has_ambiguous_point,
        };
        const AMBIGUITY: &str = "may have a decimal mark or a thousands separator; name the decimal mark with decimal => '.' or decimal => ','";
        settled.filter(is_plausible).ok_or_else(|| ambiguity(example, name, AMBIGUITY))
    }

    /// The order of day and month for the dates whose text does not show it.
    pub(super) fn order(&self, column: &ValueStats, name: &str) -> Result<DateOrder, FileError> {
        const FIX: &str = "say which comes first with date_order => 'dmy' or date_order => 'mdy'";
        let dates = &column.dates;
        match (self.given_order, &dates.day_first, &dates.month_first) {
            (Some(order), ..) => Ok(order),
            _ if let Some(example) = &dates.short_year => Err(ambiguity(
                example,
                name,
                "has a year of two digits; give the order with date_order => 'dmy', 'mdy' or 'ymd'",
            )),
            (_, Some(day), Some(month)) => {
                let other = format!("{} on line {}", quoted(&month.text), month.line);
                Err(ambiguity(day, name, &format!("starts with its day, and {other} with its month; {FIX}")))
            }
            (_, None, Some(_)) => Ok(DateOrder::Mdy),
            (_, None, None) if let Some(example) = &dates.ambiguous => {
                Err(ambiguity(example, name, &format!("may start with its day or its month; {FIX}")))
            }
            _ => Ok(DateOrder::Dmy),
        }
    }
}

fn ambiguity(example: &Example, column: &str, ambiguity: &str) -> FileError {
    FileError::at(example.line, format!("{} in column {column} {ambiguity}", quoted(&example.text)))
}

/// The mark that some of a column's numbers need, if none needs the other.
fn required_mark(column: &ValueStats) -> Option<DecimalMark> {
    match (column.numbers.needing(DecimalMark::Point), column.numbers.needing(DecimalMark::Comma)) {
        (1.., 0) => Some(DecimalMark::Point),
        (0, 1..) => Some(DecimalMark::Comma),
        _ => None,
    }
}

/// The narrowest type that changes no value of a column in any file, and whether each prints as written.
pub(super) fn guess(files: &[(&ValueStats, FormatHints)]) -> (DataType, bool) {
    const TEXT: (DataType, bool) = (DataType::Utf8View, true);
    let mut all = ValueStats::default();
    let mut digits = DigitStats::default();
    let mut has_code_like_dates = false;
    for (column, hints) in files {
        all.merge(column);
        digits.merge(&column.numbers.with(hints.default_mark()));
        has_code_like_dates |= column.dates.looks_like_code && hints.given_order.is_none();
    }
    let typed = all.typed();
    let dates = &all.dates;
    // A few failed formulas or impossible days are bad values, and no reason to store text.
    if !all.is_typed() || all.is_quoted || all.invalid > typed {
        return TEXT;
    }
    if digits.count == typed {
        let precision = digits.whole_digits + digits.fraction_digits;
        return match digits {
            _ if digits.looks_like_code || (digits.exceeds_i64 && !digits.has_fraction) => TEXT,
            _ if !digits.has_fraction && (all.not_finite == 0 || digits.exceeds_f64) => {
                (DataType::Int64, !digits.is_reformatted && all.missing == 0)
            }
            _ if !digits.exceeds_f64 => (DataType::Float64, false),
            _ if digits.has_exponent || all.not_finite > 0 || precision > MAX_DECIMAL_DIGITS => TEXT,
            _ => (DataType::Decimal128(MAX_DECIMAL_DIGITS as u8, digits.fraction_digits as i8), false),
        };
    }
    let unit = if dates.has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let data_type = match dates.count == typed && !has_code_like_dates {
        true if dates.has_time => DataType::Timestamp(unit, dates.has_offset.then(|| "UTC".into())),
        true => DataType::Date32,
        false if all.booleans == typed && are_booleans(all.spellings) => DataType::Boolean,
        false => return TEXT,
    };
    (data_type, false)
}
