//! Intervals such as `1 week 6 days`, in expressions and in table properties.

use chrono::{Months, NaiveDateTime};

use super::digits::Digits;
use super::zone::MICROS_PER_DAY;

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(crate) struct Interval {
    pub months: i64,
    /// A day counts as 24 hours.
    pub micros: i64,
    /// Whether any unit is shorter than a day.
    pub has_time: bool,
}

impl Interval {
    /// Signed numbers, each followed by its unit. Only seconds take a fraction.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let mut words = text.split_ascii_whitespace().peekable();
        words.next_if_eq(&"interval");
        words.peek()?;
        let mut interval = Self::default();
        while let Some(word) = words.next() {
            let number =
                if matches!(word, "+" | "-") { [word, words.next()?].concat() } else { word.to_owned() };
            let unit = words.next()?;
            let unit = unit.strip_suffix('s').unwrap_or(unit);
            let count = match unit {
                "second"
                    if !number.contains('e')
                        && number.split('.').nth(1).is_none_or(|part| part.len() <= 9) =>
                {
                    i64::try_from(Digits::parse(&number)?.to_decimal(38, 9)?.0 / 1000).ok()?
                }
                _ => number.parse().ok()?,
            };
            let (total, length) = match unit {
                "year" => (&mut interval.months, 12),
                "month" => (&mut interval.months, 1),
                "week" => (&mut interval.micros, 7 * MICROS_PER_DAY),
                "day" => (&mut interval.micros, MICROS_PER_DAY),
                "hour" => (&mut interval.micros, 3_600_000_000),
                "minute" => (&mut interval.micros, 60_000_000),
                "millisecond" => (&mut interval.micros, 1000),
                "second" | "microsecond" => (&mut interval.micros, 1),
                _ => return None,
            };
            *total = total.checked_add(count.checked_mul(length)?)?;
            interval.has_time |= !matches!(unit, "year" | "month" | "week" | "day");
        }
        Some(interval)
    }
}

/// A day that the new month lacks becomes its last.
pub(super) fn add_months(time: NaiveDateTime, months: i64) -> Option<NaiveDateTime> {
    let distance = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { time.checked_sub_months(distance) } else { time.checked_add_months(distance) }
}
