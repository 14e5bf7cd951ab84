//! Spark's date patterns, such as `yyyy-MM-dd'T'HH:mm`.

use chrono::{Datelike, Month, NaiveDate, Timelike};
use insert_new_common::{Result, invalid};
use itertools::Itertools;

use super::zone::Zone;

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

impl Part {
    /// The letter and the width of a field that is written in digits alone.
    fn digits(&self) -> Option<(char, usize)> {
        match *self {
            Self::Field('a' | 'X' | 'Z', _) | Self::Field('M', 3..) | Self::Text(_) => None,
            Self::Field(letter, width) => Some((letter, width)),
        }
    }
}

#[derive(Debug, Clone)]
pub struct DatePattern(Vec<Part>);

impl DatePattern {
    pub fn for_printing(pattern: &str) -> Result<Self> {
        Self::new(pattern, |letter, width| match letter {
            'y' => matches!(width, 1..=4),
            'M' | 'E' => width <= 4,
            'D' | 'X' | 'Z' => width <= 3,
            'd' | 'H' | 'h' | 'm' | 's' | 'Q' => width <= 2,
            'S' => width <= 9,
            _ => (letter, width) == ('a', 1),
        })
    }

    pub fn for_parsing(pattern: &str) -> Result<Self> {
        let parsed = Self::new(pattern, |letter, width| match letter {
            'y' => matches!(width, 2 | 4),
            'S' => width <= 9,
            'M' => width <= 4,
            'X' | 'Z' => width <= 3,
            'a' => width == 1,
            _ => "dHhms".contains(letter) && width <= 2,
        })?;
        let letters = parsed
            .0
            .iter()
            .filter_map(|part| if let Part::Field(letter, _) = part { Some(*letter) } else { None });
        let has = |wanted| letters.clone().any(|letter| letter == wanted);
        let clashes = (has('H') && has('h')) || (has('X') && has('Z')) || (has('a') && !has('h'));
        // Java divides a run of digits among adjacent fields by rules that hold only for fixed widths.
        let is_ambiguous = |(a, b): (&Part, &Part)| match (a.digits(), b.digits()) {
            (Some(a), Some(b)) => [a, b].iter().any(|&(letter, width)| letter == 'S' || width == 1),
            (None, Some(_)) => matches!(a, Part::Field('X', 1)),
            _ => false,
        };
        match letters.clone().all_unique() && !clashes && !parsed.0.iter().tuple_windows().any(is_ambiguous) {
            true => Ok(parsed),
            false => Err(invalid!(
                "the date pattern '{pattern}' is not supported, since its fields repeat, clash or run together"
            )),
        }
    }

    fn new(pattern: &str, is_known: fn(char, usize) -> bool) -> Result<Self> {
        let refused = |part: &str| invalid!("{part} in the date pattern '{pattern}' is not supported");
        let mut parts = Vec::new();
        let mut rest = pattern;
        while let Some(first) = rest.chars().next() {
            let (part, length) = match first {
                '\'' => match rest[1..].split_once('\'') {
                    Some((text, after)) if !text.is_empty() && !after.starts_with('\'') => {
                        (Part::Text(text.to_owned()), text.len() + 2)
                    }
                    _ => return Err(refused("a doubled or unclosed quote")),
                },
                _ if first.is_ascii_alphabetic() || "[]{}#".contains(first) => {
                    let width = rest.len() - rest.trim_start_matches(first).len();
                    if !is_known(first, width) {
                        return Err(refused(&rest[..width]));
                    }
                    (Part::Field(first, width), width)
                }
                _ => (Part::Text(first.into()), first.len_utf8()),
            };
            parts.push(part);
            rest = &rest[length..];
        }
        Ok(Self(parts))
    }

    /// `None` outside the years 1 to 9999.
    pub fn print(&self, micros: i64, zone: Zone) -> Option<String> {
        let time = zone.local(micros)?;
        let offset = (time - Zone(None).local(micros)?).num_minutes();
        let year = u32::try_from(time.year()).ok().filter(|year| (1..=9999).contains(year))?;
        let named = |format| time.format(format).to_string();
        let print = |part: &Part| {
            let (letter, width) = match part {
                Part::Text(text) => return text.clone(),
                &Part::Field(letter, width) => (letter, width),
            };
            let number = match (letter, width) {
                ('M', 3) => return named("%b"),
                ('M', 4) => return named("%B"),
                ('E', 4) => return named("%A"),
                ('E', _) => return named("%a"),
                ('a', _) => return named("%p"),
                ('X' | 'Z', _) => return print_offset(offset, letter, width),
                ('S', _) => return format!("{:09}", time.nanosecond())[..width].to_owned(),
                ('y', 2) => year % 100,
                ('y', _) => year,
                ('Q', _) => time.quarter(),
                ('M', _) => time.month(),
                ('D', _) => time.ordinal(),
                ('d', _) => time.day(),
                ('H', _) => time.hour(),
                ('h', _) => time.hour12().1,
                ('m', _) => time.minute(),
                _ => time.second(),
            };
            format!("{number:0width$}")
        };
        Some(self.0.iter().map(print).collect())
    }

    /// The instant, which is in `zone` unless `text` has an offset. A field that the pattern lacks is that of
    /// 1970-01-01 00:00.
    pub fn parse(&self, mut text: &str, zone: Zone) -> Option<i64> {
        let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut micros] =
            [1970, 1, 1, 0, 0, 0, 0];
        let mut offset = None;
        for part in &self.0 {
            let (letter, width) = match part {
                Part::Text(literal) => {
                    text = after(text, literal)?;
                    continue;
                }
                &Part::Field('M', width @ 3..) => {
                    (month, text) = (1..=12).find_map(|month: u8| {
                        let name = Month::try_from(month).ok()?.name();
                        Some((month.into(), after(text, if width == 3 { &name[..3] } else { name })?))
                    })?;
                    continue;
                }
                Part::Field('a', _) => {
                    let afternoon = after(text, "PM");
                    hour += if afternoon.is_some() { 12 } else { 0 };
                    text = afternoon.or(after(text, "AM"))?;
                    continue;
                }
                &Part::Field(letter @ ('X' | 'Z'), width) => {
                    offset = Some(parse_offset(&mut text, letter, width)?);
                    continue;
                }
                &Part::Field(letter, width) => (letter, width),
            };
            let available = text.bytes().take_while(u8::is_ascii_digit).count();
            let length = match (letter, width) {
                ('S', _) => available.min(width),
                (_, 1) => available,
                _ => Some(width).filter(|&width| width <= available)?,
            };
            let digits;
            (digits, text) = text.split_at(length);
            let number: u32 = digits.parse().ok()?;
            match letter {
                'y' => year = if width == 2 { 2000 + number } else { number },
                'M' => month = number,
                'd' => day = number,
                'H' => hour = number,
                'h' => hour += (1..=12).contains(&number).then_some(number % 12)?,
                'm' => minute = number,
                's' => second = number,
                _ => micros = format!("{digits:0<6.6}").parse().ok()?,
            }
        }
        let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day).filter(|_| text.is_empty())?;
        let time = date.and_hms_micro_opt(hour, minute, second, micros)?;
        match offset {
            Some(minutes) => Some(time.and_utc().timestamp_micros() - minutes * 60_000_000),
            None => zone.instant(time),
        }
    }
}

/// What follows `start` in `text`, ignoring letter case.
fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    let (found, rest) = text.split_at_checked(start.len())?;
    found.eq_ignore_ascii_case(start).then_some(rest)
}

/// `X` is `+01` or `+0130`, `XX` and `Z` are `+0100`, and `XXX` is `+01:00`. Any `X` spells no offset as `Z`.
fn print_offset(minutes: i64, letter: char, width: usize) -> String {
    let hours = format!("{}{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60);
    match (letter, width, minutes.abs() % 60) {
        ('X', ..) if minutes == 0 => "Z".to_owned(),
        ('X', 1, 0) => hours,
        ('X', 3, rest) => format!("{hours}:{rest:02}"),
        (.., rest) => format!("{hours}{rest:02}"),
    }
}

/// Takes an offset from the start of `text`, and gives its minutes.
fn parse_offset(text: &mut &str, letter: char, width: usize) -> Option<i64> {
    fn two_digits(text: &str) -> Option<(i64, &str)> {
        let (digits, rest) = text.split_at_checked(2)?;
        Some((digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))?, rest))
    }
    if let Some(rest) = after(text, "Z").filter(|_| letter == 'X') {
        *text = rest;
        return Some(0);
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (hours, rest) = two_digits(text.strip_prefix(['+', '-'])?)?;
    let (minutes, rest) = match (letter, width) {
        ('X', 1) => two_digits(rest).unwrap_or((0, rest)),
        ('X', 3) => two_digits(rest.strip_prefix(':')?)?,
        _ => two_digits(rest)?,
    };
    *text = rest;
    (minutes < 60 && hours * 60 + minutes <= 18 * 60).then_some(sign * (hours * 60 + minutes))
}
