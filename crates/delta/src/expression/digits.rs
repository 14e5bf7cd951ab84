//! A decimal number exactly as written, for conversions that must know what they lose.

#[derive(Debug, PartialEq, Eq)]
pub struct Digits {
    negative: bool,
    /// Without leading or trailing zeros, so empty for zero.
    digits: Vec<u8>,
    /// The value is `digits` times ten to this power.
    exponent: i64,
}

impl Digits {
    /// Reads `-12.50` or `1e-7`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        if all().next().is_none() || !all().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let mut digits: Vec<u8> = all().map(|byte| byte - b'0').skip_while(|&digit| digit == 0).collect();
        let trailing_zeros = digits.iter().rev().take_while(|&&digit| digit == 0).count();
        digits.truncate(digits.len() - trailing_zeros);
        Some(match digits.is_empty() {
            true => Self { negative: false, digits, exponent: 0 },
            false => {
                let exponent = exponent + trailing_zeros as i64 - fraction.len() as i64;
                Self { negative: mantissa.starts_with('-'), digits, exponent }
            }
        })
    }

    /// The unscaled value of a `DECIMAL(precision, scale)`, rounded half away from zero, and
    /// whether it is exact. `None` if it overflows.
    pub fn to_decimal(&self, precision: u8, scale: i8) -> Option<(i128, bool)> {
        let kept = self.digits.len() as i64 + self.exponent + i64::from(scale);
        if self.digits.is_empty() || kept < 0 {
            return Some((0, self.digits.is_empty()));
        }
        let kept = usize::try_from(kept).ok().filter(|&kept| kept <= usize::from(precision))?;
        let digit = |index: usize| i128::from(self.digits.get(index).copied().unwrap_or(0));
        let value =
            (0..kept).fold(0, |value, index| value * 10 + digit(index)) + i128::from(digit(kept) >= 5);
        let fits = value < 10_i128.pow(precision.into());
        fits.then_some((if self.negative { -value } else { value }, kept >= self.digits.len()))
    }

    /// The unscaled value, precision and scale of the narrowest `DECIMAL` that holds this exactly.
    pub fn to_narrowest_decimal(&self) -> Option<(i128, u8, i8)> {
        let precision = u8::try_from(self.precision().max(1)).ok().filter(|&digits| digits <= 38)?;
        let scale = i8::try_from((-self.exponent).max(0)).ok()?;
        Some((self.to_decimal(precision, scale)?.0, precision, scale))
    }

    /// The precision of the narrowest decimal type that holds this exactly.
    pub fn precision(&self) -> i64 {
        (self.digits.len() as i64 + self.exponent.max(0)).max(-self.exponent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_half_away_from_zero_and_says_what_is_exact() {
        let cases = [
            ("1.50", Some((150, true))),
            (" -1.005 ", Some((-101, false))),
            ("0.005", Some((1, false))),
            ("0.0009", Some((0, false))),
            ("-0", Some((0, true))),
            ("12e-1", Some((120, true))),
            ("99.995", None),
            ("1e999999999", None),
        ];
        for (text, expected) in cases {
            assert_eq!(Digits::parse(text).unwrap().to_decimal(4, 2), expected, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_number() {
        for text in ["", ".", "-", "1,5", "1e", "--1", "0x10", "NaN"] {
            assert_eq!(Digits::parse(text), None, "{text}");
        }
    }
}
