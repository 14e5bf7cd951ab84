//! Numbers as people write them: `-1,234.5`, `1.234,5`, `1 234`, `1e-7`.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The character before the fraction. The other of the two may group thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    Point,
    Comma,
}

const MINUS_SIGN: &str = "\u{2212}";
/// Thousands separators that go with either mark: four kinds of space, and the Swiss apostrophes.
const GROUP_SEPARATORS: [&str; 6] = [" ", "\u{a0}", "\u{202f}", "\u{2009}", "'", "\u{2019}"];
const POWERS_OF_TEN: [f64; 20] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
    1e19,
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Number {
    is_negative: bool,
    /// All digits as one integer, if there are at most 19.
    digits: u64,
    pub whole_digits: usize,
    pub fraction_digits: usize,
    pub exponent: Option<i32>,
    pub has_mark: bool,
    /// The first byte of its thousands separator.
    pub separator: Option<u8>,
    /// Written as codes are: `007`, `+4712345678`, `12E3`, `192.168.100.200`.
    pub looks_like_code: bool,
    /// Whether `str::parse` accepts the text unchanged.
    is_plain: bool,
}

impl DecimalMark {
    fn bytes(self) -> (u8, &'static str) {
        match self {
            Self::Point => (b'.', ","),
            Self::Comma => (b',', "."),
        }
    }
}

impl Number {
    /// False for most text, at a glance.
    #[inline]
    pub fn may_start(text: &str) -> bool {
        !text.starts_with(|first: char| first.is_ascii_alphabetic())
    }

    #[inline(always)]
    pub fn parse(text: &str, mark: DecimalMark) -> Option<Self> {
        let bytes = text.as_bytes();
        let mut number = Self { is_plain: true, ..Self::default() };
        let mut at = match bytes.first()? {
            b'-' | b'+' => 1,
            b'0'..=b'9' | b'.' | b',' => 0,
            _ => text.starts_with(MINUS_SIGN).then_some(MINUS_SIGN.len())?,
        };
        number.is_negative = at > 0 && bytes[0] != b'+';
        number.is_plain = at < 2;
        let starts_with_zero = bytes.get(at) == Some(&b'0');
        number.whole_digits = number.take_digits(bytes, &mut at);
        if at < bytes.len()
            && bytes[at] != mark.bytes().0
            && (1..=3).contains(&number.whole_digits)
            && !starts_with_zero
            && !bytes[at].is_ascii_alphabetic()
        {
            (number, at) = number.with_groups(text, at, mark)?;
        }
        if bytes.get(at) == Some(&mark.bytes().0) {
            at += 1;
            (number.has_mark, number.fraction_digits) = (true, number.take_digits(bytes, &mut at));
            number.is_plain &= mark == DecimalMark::Point;
        }
        if at < bytes.len() {
            let exponent = text[at..].strip_prefix(['e', 'E']).filter(|exponent| exponent.len() <= 5)?;
            number.exponent = Some(exponent.parse().ok()?);
            number.looks_like_code = !number.has_mark && !exponent.starts_with(['-', '+']);
        }
        number.looks_like_code |= (starts_with_zero && number.whole_digits > 1)
            || (bytes[0] == b'+' && number.whole_digits > 6 && !number.has_mark)
            || (number.separator == Some(b'.') && number.whole_digits == 12 && !number.has_mark);
        (number.whole_digits + number.fraction_digits > 0).then_some(number)
    }

    #[inline(always)]
    fn take_digits(&mut self, bytes: &[u8], at: &mut usize) -> usize {
        let (mut digits, mut end) = (self.digits, *at);
        while let Some(eight) = bytes[end..].first_chunk().and_then(eight_digits) {
            (digits, end) = (digits.wrapping_mul(100_000_000).wrapping_add(eight), end + 8);
        }
        while let Some(digit @ 0..=9) = bytes.get(end).map(|byte| byte.wrapping_sub(b'0')) {
            (digits, end) = (digits.wrapping_mul(10).wrapping_add(digit.into()), end + 1);
        }
        self.digits = digits;
        end - std::mem::replace(at, end)
    }

    /// Groups of three, or the Indian 1,23,456.
    #[inline(never)]
    fn with_groups(mut self, text: &str, mut at: usize, mark: DecimalMark) -> Option<(Self, usize)> {
        let mut separators = [mark.bytes().1].into_iter().chain(GROUP_SEPARATORS);
        let Some(separator) = separators.find(|separator| text[at..].starts_with(separator)) else {
            return Some((self, at));
        };
        let mut group = 0;
        while text[at..].starts_with(separator) {
            at += separator.len();
            let may_be_pair = separator == "," && group != 3;
            group = self.take_digits(text.as_bytes(), &mut at);
            (group == 3 || (group == 2 && may_be_pair)).then_some(())?;
            self.whole_digits += group;
        }
        (self.separator, self.is_plain) = (separator.bytes().next(), false);
        (group == 3).then_some((self, at))
    }

    #[inline]
    pub fn is_integer(&self) -> bool {
        !self.has_mark && self.exponent.is_none()
    }

    /// Whether an integer prints as it was written.
    #[inline]
    pub fn is_verbatim(&self, text: &str) -> bool {
        self.is_plain && self.is_integer() && !text.starts_with('+') && text != "-0"
    }

    /// `None` if it is no integer, has more than 19 digits, or is out of range.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        (self.is_integer() && self.whole_digits <= 19).then_some(())?;
        if self.is_negative { 0_i64.checked_sub_unsigned(self.digits) } else { self.digits.try_into().ok() }
    }

    /// Whether one exact division gives the nearest float.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.exponent.is_none() && self.whole_digits + self.fraction_digits <= 15
    }

    /// A fast approximation, used to recognise totals.
    #[inline]
    pub fn to_f64_roughly(self, text: &str, mark: DecimalMark) -> Option<f64> {
        match self.exponent.is_none() && self.whole_digits + self.fraction_digits <= 19 {
            true => Some(self.divided()),
            false => self.to_f64(text, mark),
        }
    }

    #[inline]
    fn divided(self) -> f64 {
        let magnitude = self.digits as f64 / POWERS_OF_TEN[self.fraction_digits];
        if self.is_negative { -magnitude } else { magnitude }
    }

    /// The nearest float, which may be infinite.
    pub fn to_f64(self, text: &str, mark: DecimalMark) -> Option<f64> {
        if self.is_short() { Some(self.divided()) } else { self.plain(text, mark).parse().ok() }
    }

    /// Whether it has many decimals and no more digits than a float prints, and so most likely was one.
    #[inline]
    pub fn is_printed_float(&self, text: &str) -> bool {
        let zeros = || {
            text.bytes().take_while(|byte| !matches!(byte, b'1'..=b'9')).filter(|&byte| byte == b'0').count()
        };
        let digits = self.whole_digits + self.fraction_digits;
        self.fraction_digits >= 10 && self.exponent.is_none() && (digits <= 17 || digits <= 17 + zeros())
    }

    /// Whether a float keeps every digit that was written.
    pub fn fits_f64(self, text: &str, mark: DecimalMark) -> bool {
        let digits = self.whole_digits + self.fraction_digits;
        if digits <= 15 && self.exponent.is_none_or(|exponent| exponent.abs() < 290) {
            return true;
        }
        let plain = self.plain(text, mark);
        let significant = |text: &str| -> String {
            let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
            mantissa.chars().filter(char::is_ascii_digit).collect::<String>().trim_matches('0').to_owned()
        };
        let written = significant(&plain);
        let value = plain.parse().unwrap_or(f64::NAN);
        // Programs print a float in its fewest digits, or to a fixed number of them.
        let rounded = || format!("{value:.*e}", written.len().clamp(1, 40) - 1);
        value.is_finite()
            && (significant(&format!("{value:e}")) == written || significant(&rounded()) == written)
    }

    /// Whether this looks like a long id that a spreadsheet rounded: `1.23457E+15`.
    pub fn is_shortened(&self, text: &str) -> bool {
        text.contains("E+")
            && self.exponent.is_some_and(|exponent| exponent > 10 && exponent as usize > self.fraction_digits)
    }

    /// `text`, which this was parsed from, with a point and without separators.
    pub fn plain<'a>(&self, text: &'a str, mark: DecimalMark) -> Cow<'a, str> {
        if self.is_plain {
            return text.into();
        }
        let plain = |c: char| match c {
            '0'..='9' | '-' | '+' | 'e' | 'E' => Some(c),
            '\u{2212}' => Some('-'),
            _ => (c == char::from(mark.bytes().0)).then_some('.'),
        };
        text.chars().filter_map(plain).collect::<String>().into()
    }
}

/// The amount of a debit as ledgers write it: `(30.50)` or `30.50-`.
pub fn debit(text: &str) -> Option<&str> {
    let amount =
        text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or_else(|| text.strip_suffix('-'))?;
    amount.starts_with(|c: char| c.is_ascii_digit() || c == '.' || c == ',').then_some(amount)
}

/// Parses eight ASCII digits at once, by combining neighbours into pairs, then fours, then all eight.
#[inline(always)]
fn eight_digits(bytes: &[u8; 8]) -> Option<u64> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let digits = u64::from_le_bytes(*bytes) ^ (ONES * u64::from(b'0'));
    if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff)
}
