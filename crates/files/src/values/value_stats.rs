//! Statistics on the scalar values of one column of one file.

use std::borrow::Cow;

use chrono::Timelike;
use memchr::memchr2;
use serde::{Deserialize, Serialize};

use super::date::{DateOrder, ParsedDate};
use super::keywords::Keyword;
use super::number::{DecimalMark, Number, debit};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ValueStats {
    /// Values that are not empty.
    pub non_empty: u64,
    /// Values that can only be text.
    pub texts: u64,
    /// `NA` and its like.
    pub(super) missing: u64,
    /// Failed formulas, and days that no calendar has.
    pub(super) invalid: u64,
    pub(super) not_finite: u64,
    pub(super) booleans: u64,
    pub(super) spellings: u16,
    /// Whether a JSON string held a number or a boolean. Such a column stays text.
    pub(super) is_quoted: bool,
    /// The first text with a space before or after it.
    pub padded: Option<Example>,
    pub(super) numbers: NumberStats,
    /// The amounts of `(30.50)` and `30.50-`, which are text unless a number is declared.
    debits: Option<Box<NumberStats>>,
    pub(super) dates: DateStats,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Example {
    pub line: u64,
    pub text: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct NumberStats {
    /// Numbers that read the same with either mark.
    pub either: DigitStats,
    /// Numbers as read with a point, and with a comma. `1.234` is among both.
    pub marked: [DigitStats; 2],
    /// How many parse with both marks, to different values, and the first of those.
    pub ambiguous: u64,
    pub first_ambiguous: Option<Example>,
    /// Whether any of those has a point, as in `1.234`, rather than a comma.
    pub has_ambiguous_point: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct DigitStats {
    pub count: u64,
    pub sum: f64,
    pub whole_digits: usize,
    pub fraction_digits: usize,
    pub has_fraction: bool,
    pub has_exponent: bool,
    pub looks_like_code: bool,
    pub exceeds_i64: bool,
    pub exceeds_f64: bool,
    pub is_reformatted: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct DateStats {
    pub count: u64,
    pub has_time: bool,
    pub has_offset: bool,
    pub has_nanos: bool,
    pub looks_like_code: bool,
    /// The first value that is a date only if the day comes first, only if the month does, or both ways.
    pub day_first: Option<Example>,
    pub month_first: Option<Example>,
    pub ambiguous: Option<Example>,
    pub short_year: Option<Example>,
}

/// Whether `text` is a number, a date, `true` or `false`, as the name of a column seldom is.
pub fn is_typed(text: &str) -> bool {
    let text = text.trim();
    [DecimalMark::Point, DecimalMark::Comma].into_iter().any(|mark| Number::parse(text, mark).is_some())
        || ParsedDate::parse(text).is_some()
        || ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn keep_first(first: &mut Option<Example>, line: u64, text: &str) {
    if first.as_ref().is_none_or(|first| line < first.line) {
        *first = Some(Example { line, text: text.chars().take(100).collect() });
    }
}

fn keep_earlier(first: &mut Option<Example>, other: &Option<Example>) {
    other.iter().for_each(|other| keep_first(first, other.line, &other.text));
}

impl ValueStats {
    #[inline]
    pub fn add(&mut self, written: &str, line: u64) {
        let text = written.trim_ascii();
        if text.is_empty() {
            return;
        }
        self.non_empty += 1;
        // An ISO date starts like a number, and is quicker to recognise than to rule out as one.
        let iso = ParsedDate::iso(text.as_bytes());
        if iso.is_none() && Number::may_start(text) && self.numbers.add(text, line) {
            return;
        }
        match iso.or_else(|| ParsedDate::parse_any(text)) {
            Some(parsed) => self.invalid += u64::from(!self.dates.add(&parsed, text, line)),
            None => match Keyword::parse(text) {
                Some(Keyword::Boolean(_, spelling)) => {
                    self.booleans += 1;
                    self.spellings |= spelling;
                }
                Some(Keyword::Missing) => self.missing += 1,
                Some(Keyword::NotFinite(_)) => self.not_finite += 1,
                Some(Keyword::FormulaError) => self.invalid += 1,
                None => {
                    self.texts += 1;
                    if let Some(amount) = debit(text) {
                        self.debits.get_or_insert_default().add(amount, line);
                    }
                    if text.len() < written.len() {
                        keep_first(&mut self.padded, line, written);
                    }
                }
            },
        }
    }

    /// Adds a JSON string.
    pub fn add_quoted(&mut self, text: &str, line: u64) {
        let before = (self.numbers.count(), self.booleans);
        self.add(text, line);
        self.is_quoted |= before != (self.numbers.count(), self.booleans);
    }

    /// Adds a JSON number, whose decimal mark is always a point.
    pub fn add_number(&mut self, text: &str) {
        self.non_empty += 1;
        match Number::parse(text, DecimalMark::Point) {
            Some(mut number) => {
                number.looks_like_code = false;
                self.numbers.either.add(number, text, DecimalMark::Point);
            }
            None => self.texts += 1,
        }
    }

    /// These statistics, with the debits counted as numbers.
    pub(super) fn with_debits(&self) -> Cow<'_, Self> {
        let Some(debits) = &self.debits else { return Cow::Borrowed(self) };
        let mut all = self.clone();
        all.numbers.merge(debits);
        Cow::Owned(all)
    }

    /// Values that are not text.
    pub fn typed(&self) -> u64 {
        self.numbers.count() + self.dates.count + self.booleans
    }

    /// Whether the column holds something, and nothing that must be text.
    pub fn is_typed(&self) -> bool {
        self.texts == 0 && self.typed() > 0
    }

    /// How many values are numbers or dates.
    pub fn numbers_and_dates(&self) -> u64 {
        self.numbers.count() + self.dates.count
    }

    /// Over nine in ten, which allows for a few bad values.
    pub fn is_mostly_numbers_or_dates(&self) -> bool {
        self.numbers_and_dates() > 9 * (self.texts + self.booleans)
    }

    /// Whether this column's numbers add up to those of `parts`, of which there are several.
    pub fn is_sum_of(&self, parts: &Self) -> bool {
        let agree = |mark| {
            let (total, parts) = (self.numbers.with(mark), parts.numbers.with(mark));
            let rounding = |digits: &DigitStats| 0.5 * 0.1_f64.powi(digits.fraction_digits.min(20) as i32);
            // A spreadsheet sums unrounded values, so allow for the rounding of each part.
            let hidden =
                if parts.has_fraction { rounding(&parts) * 2.0 * (parts.count as f64).sqrt() } else { 0.0 };
            total.count > 0
                && parts.count > 1
                && total.sum != 0.0
                && (total.sum - parts.sum).abs() < rounding(&total) + hidden + total.sum.abs() * 1e-11
        };
        agree(DecimalMark::Point) || agree(DecimalMark::Comma)
    }

    pub fn merge(&mut self, other: &Self) {
        self.non_empty += other.non_empty;
        self.texts += other.texts;
        self.missing += other.missing;
        self.invalid += other.invalid;
        self.not_finite += other.not_finite;
        self.booleans += other.booleans;
        self.spellings |= other.spellings;
        self.is_quoted |= other.is_quoted;
        keep_earlier(&mut self.padded, &other.padded);
        self.numbers.merge(&other.numbers);
        other.debits.iter().for_each(|debits| self.debits.get_or_insert_default().merge(debits));
        self.dates.merge(&other.dates);
    }
}

impl NumberStats {
    /// False if `text` is no number.
    #[inline]
    fn add(&mut self, text: &str, line: u64) -> bool {
        let point = Number::parse(text, DecimalMark::Point);
        match point {
            Some(number) if !number.has_mark && number.separator != Some(b',') => {
                self.either.add(number, text, DecimalMark::Point)
            }
            Some(number) if number.has_mark && number.fraction_digits != 3 => {
                self.marked[DecimalMark::Point as usize].add(number, text, DecimalMark::Point)
            }
            None if !matches!(text.as_bytes().last(), Some(b'0'..=b'9' | b','))
                || memchr2(b',', b'.', text.as_bytes()).is_none() =>
            {
                return false;
            }
            _ => return self.add_by_both_marks(text, line),
        }
        true
    }

    #[inline(never)]
    fn add_by_both_marks(&mut self, text: &str, line: u64) -> bool {
        let [point, comma] = [DecimalMark::Point, DecimalMark::Comma].map(|mark| Number::parse(text, mark));
        for (mark, number) in [(DecimalMark::Point, point), (DecimalMark::Comma, comma)] {
            number.inspect(|number| self.marked[mark as usize].add(*number, text, mark));
        }
        if let (Some(point), Some(_)) = (point, comma) {
            self.ambiguous += 1;
            self.has_ambiguous_point |= point.has_mark;
            keep_first(&mut self.first_ambiguous, line, text);
        }
        point.is_some() || comma.is_some()
    }

    pub fn count(&self) -> u64 {
        self.either.count + self.marked[0].count + self.marked[1].count - self.ambiguous
    }

    /// How many values are numbers only with this mark.
    pub fn needing(&self, mark: DecimalMark) -> u64 {
        self.marked[mark as usize].count - self.ambiguous
    }

    /// Statistics on all values that are numbers with this mark.
    pub fn with(&self, mark: DecimalMark) -> DigitStats {
        let mut digits = self.either;
        digits.merge(&self.marked[mark as usize]);
        digits
    }

    fn merge(&mut self, other: &Self) {
        self.either.merge(&other.either);
        self.marked.iter_mut().zip(&other.marked).for_each(|(ours, theirs)| ours.merge(theirs));
        self.ambiguous += other.ambiguous;
        self.has_ambiguous_point |= other.has_ambiguous_point;
        keep_earlier(&mut self.first_ambiguous, &other.first_ambiguous);
    }
}

impl DigitStats {
    #[inline(always)]
    fn add(&mut self, number: Number, text: &str, mark: DecimalMark) {
        self.count += 1;
        self.sum += number.to_f64_roughly(text, mark).unwrap_or_default();
        self.whole_digits = self.whole_digits.max(number.whole_digits);
        self.fraction_digits = self.fraction_digits.max(number.fraction_digits);
        self.has_fraction |= !number.is_integer();
        self.has_exponent |= number.exponent.is_some();
        self.looks_like_code |= number.looks_like_code;
        self.is_reformatted |= !number.is_verbatim(text);
        if !number.is_short() {
            self.exceeds_i64 |= number.is_integer() && number.to_i64().is_none();
            self.exceeds_f64 =
                self.exceeds_f64 || !number.is_printed_float(text) && !number.fits_f64(text, mark);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.fraction_digits = self.fraction_digits.max(other.fraction_digits);
        self.has_fraction |= other.has_fraction;
        self.has_exponent |= other.has_exponent;
        self.looks_like_code |= other.looks_like_code;
        self.exceeds_i64 |= other.exceeds_i64;
        self.exceeds_f64 |= other.exceeds_f64;
        self.is_reformatted |= other.is_reformatted;
    }
}

impl DateStats {
    /// False if there is no such day or time.
    #[inline]
    fn add(&mut self, parsed: &ParsedDate, text: &str, line: u64) -> bool {
        if let Some(time_of_day) = parsed.time_of_day {
            let Some(time) = time_of_day.time else { return false };
            self.has_time = true;
            self.has_offset |= time_of_day.offset.is_some();
            self.has_nanos |= time.nanosecond() % 1000 != 0;
        }
        let day_first = parsed.date(DateOrder::Dmy);
        let month_first = if parsed.order.is_some() { day_first } else { parsed.date(DateOrder::Mdy) };
        self.looks_like_code |= parsed.looks_like_code;
        match (day_first, month_first) {
            _ if parsed.has_short_year => keep_first(&mut self.short_year, line, text),
            (None, None) => return false,
            (Some(_), None) => keep_first(&mut self.day_first, line, text),
            (None, Some(_)) => keep_first(&mut self.month_first, line, text),
            _ if day_first != month_first => keep_first(&mut self.ambiguous, line, text),
            _ => {}
        }
        self.count += 1;
        true
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.has_time |= other.has_time;
        self.has_offset |= other.has_offset;
        self.has_nanos |= other.has_nanos;
        self.looks_like_code |= other.looks_like_code;
        keep_earlier(&mut self.day_first, &other.day_first);
        keep_earlier(&mut self.month_first, &other.month_first);
        keep_earlier(&mut self.ambiguous, &other.ambiguous);
        keep_earlier(&mut self.short_year, &other.short_year);
    }
}
