//! Dates and times as people write them. Which of `01/02` is the month is never decided here.

use chrono::{Datelike, NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// As POSIX has it, 69 is 1969 and 68 is 2068.
const FIRST_SHORT_YEAR: u32 = 69;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ParsedDate {
    /// As written, except that a month's name is in the middle.
    parts: [u32; 3],
    /// `None` if the text alone does not show the order.
    pub order: Option<DateOrder>,
    pub has_short_year: bool,
    /// Such as `1.2.24` or `10-11-12`, which is as likely a version or a code.
    pub looks_like_code: bool,
    has_named_month: bool,
    pub time_of_day: Option<TimeOfDay>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeOfDay {
    /// `None` if there is no such time of day.
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    /// A number of at most `max_digits` digits, and their count.
    #[inline]
    fn number(&mut self, max_digits: usize) -> Option<(u32, usize)> {
        let (mut value, mut count) = (0, 0);
        while count < max_digits
            && let [digit @ b'0'..=b'9', rest @ ..] = self.0
        {
            (value, count, self.0) = (value * 10 + u32::from(digit - b'0'), count + 1, rest);
        }
        (count > 0).then_some((value, count))
    }

    #[inline]
    fn pair(&mut self) -> Option<u32> {
        self.number(2).filter(|(_, count)| *count == 2).map(|(value, _)| value)
    }

    #[inline]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) =
            self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(*first)
    }

    /// Takes `word` in any letter case, after an optional space.
    fn word(&mut self, word: &str) -> bool {
        let rest = self.0.strip_prefix(b" ").unwrap_or(self.0).split_at_checked(word.len());
        rest.filter(|(found, _)| found.eq_ignore_ascii_case(word.as_bytes()))
            .map(|(_, rest)| self.0 = rest)
            .is_some()
    }

    fn month(&mut self) -> Option<u32> {
        let initials = self.0.first_chunk::<3>()?.map(|byte| byte.to_ascii_lowercase());
        let month = MONTHS.iter().position(|month| month.as_bytes().first_chunk() == Some(&initials))?;
        let length = self.0.iter().take(10).take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = self.0.split_at(length);
        let is_named = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        (length == 3 || is_named(MONTHS[month]) || is_named("sept")).then_some(())?;
        self.0 = rest;
        Some(month as u32 + 1)
    }

    /// Skips the punctuation between a month's name and a number.
    fn gap(&mut self) {
        self.one_of(b".,-/");
        self.one_of(b" ");
    }

    fn time_of_day(&mut self) -> Option<TimeOfDay> {
        let (mut hour, _) = self.number(2)?;
        self.one_of(b":")?;
        let minute = self.pair()?;
        let second = if self.one_of(b":").is_some() { self.pair()? } else { 0 };
        let mut nanos = 0;
        if self.one_of(b".,").is_some() {
            let (value, count) = self.number(9)?;
            nanos = value * 10_u32.pow(9 - count as u32);
            // If a digit beyond the ninth is not zero, set the lowest bit, so that the value still counts as
            // inexact.
            while let Some((digit, _)) = self.number(1) {
                nanos |= u32::from(digit > 0);
            }
        }
        let mut offset = None;
        if !self.0.is_empty() {
            let is_afternoon = self.word("pm");
            if is_afternoon || self.word("am") {
                hour = if (1..=12).contains(&hour) { hour % 12 + 12 * u32::from(is_afternoon) } else { 24 };
            }
            offset = (self.word("z") || self.word("utc") || self.word("gmt")).then_some(0);
            let is_east = self.word("+");
            if is_east || self.word("-") {
                let hours = self.pair().filter(|hours| *hours < 24)?;
                let minutes = if self.one_of(b":").is_none() && self.0.is_empty() { 0 } else { self.pair()? };
                let seconds = (minutes < 60).then_some(hours * 3600 + minutes * 60)?.cast_signed();
                offset = Some(if is_east { seconds } else { -seconds });
            }
        }
        Some(TimeOfDay { time: NaiveTime::from_hms_nano_opt(hour, minute, second, nanos), offset })
    }
}

impl ParsedDate {
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        Self::iso(text.as_bytes()).or_else(|| Self::parse_any(text))
    }

    /// The commonest forms, `2026-03-01` and `2026-03-01 12:30:00`, whose digits have fixed places.
    #[inline(always)]
    pub fn iso(text: &[u8]) -> Option<Self> {
        let pair = |tens: u8, ones: u8| {
            let [tens, ones] = [tens, ones].map(|digit| u32::from(digit.wrapping_sub(b'0')));
            (tens.max(ones) < 10).then(|| tens * 10 + ones)
        };
        let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = *text else { return None };
        let time_of_day = match *rest {
            [] => None,
            [b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2] => {
                let time = NaiveTime::from_hms_opt(pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?);
                Some(TimeOfDay { time, offset: None })
            }
            _ => return None,
        };
        Some(Self {
            parts: [pair(y1, y2)? * 100 + pair(y3, y4)?, pair(m1, m2)?, pair(d1, d2)?],
            order: Some(DateOrder::Ymd),
            has_short_year: false,
            looks_like_code: false,
            has_named_month: false,
            time_of_day,
        })
    }

    /// Gives the same as [`parse`](Self::parse), without its fast path.
    pub fn parse_any(text: &str) -> Option<Self> {
        let mut text = Cursor((6..=64).contains(&text.len()).then_some(text.as_bytes())?);
        let mut parsed = match text.number(4) {
            Some(first) => Self::number_first(first, &mut text)?,
            None => Self::month_first(&mut text)?,
        };
        if !text.0.is_empty() {
            text.one_of(b",");
            text.one_of(b"Tt ")?;
            parsed.time_of_day = Some(text.time_of_day()?);
        }
        text.0.is_empty().then_some(parsed)
    }

    /// `2026-03-01`, `1/3/2026`, `1 Mar 2026`.
    #[inline]
    fn number_first((first, first_digits): (u32, usize), text: &mut Cursor<'_>) -> Option<Self> {
        let separator = text.one_of(b"-/. ")?;
        let number = text.number(2).filter(|_| separator != b' ');
        let second = match number {
            Some((second, _)) => text.one_of(&[separator]).map(|_| second)?,
            None => {
                text.one_of(b" ");
                text.month().inspect(|_| text.gap())?
            }
        };
        let (third, third_digits) = text.number(4)?;
        let (order, has_short_year) = match (first_digits, third_digits) {
            (4, 1..=2) => (Some(DateOrder::Ymd), false),
            (1..=2, 4) => (number.is_none().then_some(DateOrder::Dmy), false),
            (1..=2, 2) => (None, true),
            _ => return None,
        };
        let looks_like_code = has_short_year && number.is_some() && separator != b'/';
        Some(Self {
            parts: [first, second, third],
            order,
            has_short_year,
            looks_like_code,
            has_named_month: number.is_none(),
            time_of_day: None,
        })
    }

    /// `March 1, 2026`.
    fn month_first(text: &mut Cursor<'_>) -> Option<Self> {
        let month = text.month().inspect(|_| text.gap())?;
        let (day, _) = text.number(2).inspect(|_| text.gap())?;
        let (year, _) = text.number(4).filter(|(_, count)| *count == 4)?;
        let parts = [day, month, year];
        let order = Some(DateOrder::Dmy);
        Some(Self {
            parts,
            order,
            has_short_year: false,
            looks_like_code: false,
            has_named_month: true,
            time_of_day: None,
        })
    }

    /// `None` if there is no such day. `open` is the order to use if the text does not show one.
    #[inline]
    pub fn date(&self, open: DateOrder) -> Option<NaiveDate> {
        let [a, b, c] = self.parts;
        let (year, month, day) = match self.order.unwrap_or(open) {
            DateOrder::Ymd => (self.order.is_some() || self.has_short_year).then_some((a, b, c))?,
            DateOrder::Mdy if !self.has_named_month => (c, a, b),
            _ => (c, b, a),
        };
        let century = match self.has_short_year {
            true if year < FIRST_SHORT_YEAR => 2000,
            true => 1900,
            false => 0,
        };
        NaiveDate::from_ymd_opt((year + century).cast_signed(), month, day).filter(|date| date.year() > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_path_agrees_with_the_general_parser() {
        for form in ["2026-03-01", "2026-02-30 23:59:59", "0000-13-01T24:60:60"] {
            assert!(ParsedDate::iso(form.as_bytes()).is_some());
            for (at, other) in itertools::iproduct!(0..form.len(), "09/: -Tx".chars()) {
                let text = format!("{}{other}{}", &form[..at], &form[at + 1..]);
                assert_eq!(ParsedDate::parse(&text), ParsedDate::parse_any(&text), "{text}");
            }
        }
    }
}
