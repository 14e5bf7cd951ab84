//! What follows from the evidence: a file's decimal mark and order of dates, and a column's type.

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::date::DateOrder;
use super::evidence::{Digits, Evidence, Example};
use super::number::Mark;
use super::words::are_booleans;
use crate::problem::{Problem, quoted};

const MOST_DECIMAL_DIGITS: usize = 38;

/// What one file, or the user, says of all its columns. Other files have no say, so that a value
/// reads the same in whatever company it comes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Habits {
    given_mark: Option<Mark>,
    given_order: Option<DateOrder>,
    /// For each mark, whether a column of numbers needs it.
    needs: [bool; 2],
    /// `None` for JSON.
    delimiter: Option<u8>,
}

impl Habits {
    pub fn new<'a>(
        given_mark: Option<Mark>,
        given_order: Option<DateOrder>,
        delimiter: Option<u8>,
        columns: impl Iterator<Item = &'a Evidence>,
    ) -> Self {
        let mut needs = [false; 2];
        for column in columns.filter(|column| column.texts == 0) {
            // Codes such as 03.2026 have no say, and points alone do not make a file Continental.
            let is_telling = |mark: &Mark| {
                let digits = column.numbers.with(*mark);
                !digits.is_coded && (*mark == Mark::Point || delimiter == Some(b';') || digits.has_fraction)
            };
            own_mark(column).filter(is_telling).inspect(|mark| needs[*mark as usize] = true);
        }
        Self { given_mark, given_order, needs, delimiter }
    }

    /// The mark by which types are guessed. A column that contradicts it is text, such as versions
    /// among decimal commas.
    fn usual_mark(&self) -> Mark {
        self.given_mark.unwrap_or(match self.needs {
            [false, true] => Mark::Comma,
            [true, true] if self.delimiter == Some(b';') => Mark::Comma,
            _ => Mark::Point,
        })
    }

    /// The mark of a column of numbers. `is_whole` if it is declared to have no fractions.
    pub(super) fn mark(
        &self,
        column: &Evidence,
        is_whole: bool,
        is_key: bool,
        name: &str,
    ) -> Result<Mark, Problem> {
        let numbers = &column.numbers;
        let (points, commas) = (numbers.needing(Mark::Point), numbers.needing(Mark::Comma));
        let example = match (self.given_mark, &numbers.first_twofold) {
            (Some(mark), _) => return Ok(mark),
            (_, Some(example)) => example,
            _ if points == commas => return Ok(self.usual_mark()),
            // Where both marks are in use, the rarer one makes bad values.
            _ => return Ok(if points > commas { Mark::Point } else { Mark::Comma }),
        };
        let is_english = matches!(self.delimiter, None | Some(b','));
        let settled = match (points + commas, self.needs) {
            (1.., _) => own_mark(column),
            (0, [false, false]) => {
                (is_english && (numbers.has_twofold_point || is_whole)).then_some(Mark::Point)
            }
            (0, [true, true]) => None,
            // Another column is weak evidence: a key would change with it, and 2.5 among semicolons may be a version.
            (0, [true, false]) if self.delimiter == Some(b';') => None,
            (0, _) if is_key && !is_english => None,
            (0, _) => Some(self.usual_mark()),
        };
        // One stray value must not make a thousand of what files with this delimiter write for a fraction.
        let is_natural = |mark: &Mark| match mark {
            Mark::Comma => !(is_english && numbers.has_twofold_point),
            Mark::Point => self.delimiter != Some(b';') || numbers.has_twofold_point,
        };
        const DOUBT: &str = "may have a decimal mark or a thousands separator; name the decimal mark with decimal => '.' or decimal => ','";
        settled.filter(is_natural).ok_or_else(|| doubt(example, name, DOUBT))
    }

    /// The order of a column's dates, as far as their text leaves it open.
    pub(super) fn order(&self, column: &Evidence, name: &str) -> Result<DateOrder, Problem> {
        const WAY_OUT: &str = "say which comes first with date_order => 'dmy' or date_order => 'mdy'";
        let moments = &column.moments;
        match (self.given_order, &moments.day_first, &moments.month_first) {
            (Some(order), ..) => Ok(order),
            _ if let Some(example) = &moments.short_year => Err(doubt(
                example,
                name,
                "has a year of two digits; give the order with date_order => 'dmy', 'mdy' or 'ymd'",
            )),
            (_, Some(day), Some(month)) => {
                let other = format!("{} on line {}", quoted(&month.text), month.line);
                Err(doubt(day, name, &format!("starts with its day, and {other} with its month; {WAY_OUT}")))
            }
            (_, None, Some(_)) => Ok(DateOrder::Mdy),
            (_, None, None) if let Some(example) = &moments.twofold => {
                Err(doubt(example, name, &format!("may start with its day or its month; {WAY_OUT}")))
            }
            _ => Ok(DateOrder::Dmy),
        }
    }
}

fn doubt(example: &Example, column: &str, doubt: &str) -> Problem {
    Problem::at(example.line, format!("{} in column {column} {doubt}", quoted(&example.text)))
}

/// The mark that some of a column's numbers need, if none needs the other.
fn own_mark(column: &Evidence) -> Option<Mark> {
    match (column.numbers.needing(Mark::Point), column.numbers.needing(Mark::Comma)) {
        (1.., 0) => Some(Mark::Point),
        (0, 1..) => Some(Mark::Comma),
        _ => None,
    }
}

/// The narrowest type that changes no value of a column in any file, and whether each prints as written.
pub(super) fn guess(files: &[(&Evidence, Habits)]) -> (DataType, bool) {
    const TEXT: (DataType, bool) = (DataType::Utf8View, true);
    let (mut all, mut digits, mut has_coded_dates) = (Evidence::default(), Digits::default(), false);
    for (column, habits) in files {
        all.merge(column);
        digits.merge(&column.numbers.with(habits.usual_mark()));
        has_coded_dates |= column.moments.is_coded && habits.given_order.is_none();
    }
    let (typed, moments) = (all.typed(), &all.moments);
    // A few failed formulas or impossible days are bad values, and no reason to store text.
    if !all.is_typed() || all.is_quoted || all.broken > typed {
        return TEXT;
    }
    if digits.count == typed {
        let precision = digits.whole_digits + digits.fraction_digits;
        return match digits {
            _ if digits.is_coded || (digits.exceeds_i64 && !digits.has_fraction) => TEXT,
            _ if !digits.has_fraction && (all.not_finite == 0 || digits.exceeds_f64) => {
                (DataType::Int64, !digits.is_respelt && all.missing == 0)
            }
            _ if !digits.exceeds_f64 => (DataType::Float64, false),
            _ if digits.has_exponent || all.not_finite > 0 || precision > MOST_DECIMAL_DIGITS => TEXT,
            _ => (DataType::Decimal128(MOST_DECIMAL_DIGITS as u8, digits.fraction_digits as i8), false),
        };
    }
    let unit = if moments.has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let data_type = match moments.count == typed && !has_coded_dates {
        true if moments.has_clock => DataType::Timestamp(unit, moments.has_offset.then(|| "UTC".into())),
        true => DataType::Date32,
        false if all.booleans == typed && are_booleans(all.spellings) => DataType::Boolean,
        false => return TEXT,
    };
    (data_type, false)
}
