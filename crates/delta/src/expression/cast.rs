//! Spark's casts in ANSI mode.

use std::sync::LazyLock;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Decimal128Type, DecimalType, i256};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use insert_new_common::{Error, Result, invalid};
use regex::Regex;

use super::arithmetic::rescale;
use super::digits::Digits;
use super::plan::Context;
use super::types::{STRING, common_type, digits, type_name};
use super::value::{Cell, Row, Value};
use super::zone::{Zone, date_of, days_of};

const MICROS_PER_SECOND: i64 = 1_000_000;

type Conversion = Box<dyn Fn(Row<'_>) -> Option<Cell> + Send + Sync>;

fn each<R: Into<Cell>>(convert: impl Fn(Row<'_>) -> Option<R> + Send + Sync + 'static) -> Option<Conversion> {
    Some(Box::new(move |row| convert(row).map(Into::into)))
}

impl Context {
    pub(super) fn cast(&self, value: Value, to: &DataType) -> Result<Value> {
        match (&value.data_type, to) {
            (from, _) if from == to => Ok(value),
            (Null, _) => Ok(Value::null(to)),
            (Utf8View, BinaryView) => Ok(value.relayout(to)),
            (from, _) if from.is_integer() && to.is_integer() => Ok(value.relayout(to)),
            (from, _) => {
                let convert = self.conversion(from, to).ok_or_else(|| refused("cast", from, to))?;
                Ok(Value::of_rows(vec![value], to.clone(), convert))
            }
        }
    }

    /// Only for conversions that fail on exactly the values that Spark's fail on.
    pub(super) fn try_cast(&self, value: Value, to: &DataType) -> Result<Value> {
        let from = &value.data_type;
        let is_complete = match from {
            Utf8View => to.is_integer() || *to == Boolean,
            _ => from.is_numeric() && (to.is_integer() || (to.is_decimal() && !from.is_floating())),
        };
        let convert = self.conversion(from, to).filter(|_| is_complete);
        let convert = convert.ok_or_else(|| refused("TRY_CAST", from, to))?;
        let target = to.clone();
        Ok(Value::of_rows(vec![value], to.clone(), move |row| {
            Some(convert(row).filter(|cell| cell.fits(&target)))
        }))
    }

    /// The cast that Spark adds by itself to a function's argument.
    pub(super) fn coerce(&self, value: &Value, to: &DataType) -> Result<Value> {
        let from = &value.data_type;
        let is_implicit = matches!(from, Null | Utf8View)
            || from == to
            || *to == STRING
            || (from.is_numeric() && to.is_numeric())
            || (from.is_temporal() && to.is_temporal());
        match is_implicit {
            true => self.cast(value.clone(), to),
            false => Err(invalid!("{} was given where {} is needed", type_name(from), type_name(to))),
        }
    }

    /// `values`, all cast to their common type, and that type.
    pub(super) fn unify(&self, values: &[Value]) -> Result<(Vec<Value>, DataType)> {
        let common = values.iter().try_fold(Null, |common, value| common_type(&common, &value.data_type))?;
        let cast = values.iter().map(|value| self.cast(value.clone(), &common));
        Ok((cast.collect::<Result<_>>()?, common))
    }

    fn conversion(&self, from: &DataType, to: &DataType) -> Option<Conversion> {
        let zone = self.zone_of(from);
        let to_zone = self.zone_of(to);
        let scale = digits(from).map_or(0, |(_, scale)| scale);
        match (from, to) {
            (Utf8View, _) => from_text(to, to_zone),
            (_, Utf8View) => to_text(from, zone),
            (Boolean, _) if to.is_integer() => each(|row| Some(row.int(0))),
            (Float32 | Float64, Boolean) => each(|row| Some(row.float(0) != 0.0)),
            (_, Boolean) if from.is_numeric() => each(|row| Some(row.unscaled(0) != 0)),
            (Float32 | Float64, Float32 | Float64) => each(|row| Some(row.float(0))),
            // 2^63 counts as the greatest BIGINT, as it does in Spark.
            (Float32 | Float64, _) if to.is_integer() => {
                each(|row| Some(row.float(0)).filter(|x| x.abs() <= 2_f64.powi(63)).map(|x| x as i64))
            }
            (Float32 | Float64, &Decimal128(precision, scale)) => each(move |row| {
                let Some(finite) = Some(row.float(0)).filter(|value| value.is_finite()) else {
                    return Some(None);
                };
                let digits = Digits::parse(&shortest_digits(finite, scale.into())?)?;
                Some(Some(digits.to_decimal(precision, scale)?.0))
            }),
            (_, Float32) if from.is_numeric() => {
                each(move |row| format!("{}e-{scale}", row.unscaled(0)).parse::<f32>().ok())
            }
            (_, Float64) if from.is_integer() => each(|row| Some(row.int(0) as f64)),
            (Decimal128(..), Float64) => {
                each(move |row| format!("{}e-{scale}", row.unscaled(0)).parse::<f64>().ok())
            }
            (_, &Decimal128(_, to_scale)) if from.is_numeric() => {
                each(move |row| rescale(i256::from_i128(row.unscaled(0)), scale, to_scale.into()))
            }
            _ if from.is_numeric() && to.is_integer() => {
                each(move |row| Some(row.unscaled(0) / 10_i128.pow(scale.unsigned_abs())))
            }
            (Timestamp(_, Some(_)), _) if to.is_integer() => {
                each(|row| Some(row.int(0).div_euclid(MICROS_PER_SECOND)))
            }
            (Timestamp(_, Some(_)), Float64) => {
                each(|row| Some(row.int(0) as f64 / MICROS_PER_SECOND as f64))
            }
            (_, Timestamp(_, Some(_))) if from.is_integer() => {
                each(|row| row.int(0).checked_mul(MICROS_PER_SECOND))
            }
            (Date32, Timestamp(..)) => each(move |row| to_zone.instant(date_of(row.int(0))?.into())),
            (Timestamp(..), Date32) => each(move |row| Some(days_of(zone.local(row.int(0))?.date()))),
            (Timestamp(..), Timestamp(..)) => each(move |row| to_zone.instant(zone.local(row.int(0))?)),
            _ => None,
        }
    }
}

fn refused(kind: &str, from: &DataType, to: &DataType) -> Error {
    invalid!("a {kind} from {} to {} is not supported", type_name(from), type_name(to))
}

/// A double's shortest digits, as in `1.5e3`, if Java's agree with them up to `places` after the point.
///
/// Before version 19, Java prints more digits for many numbers from 2^53 on, and for small powers of two.
pub(super) fn shortest_digits(value: f64, places: i32) -> Option<String> {
    const MANTISSA: u64 = (1 << 52) - 1;
    let is_small_power = value != 0.0 && value.abs() < 1e-6 && value.to_bits() & MANTISSA == 0;
    let count = format!("{:e}", value.abs()).split('e').next()?.replace('.', "").len();
    // Between two that are as short and as near, Java takes the even one, as Rust does at a given precision.
    let digits = format!("{value:.*e}", count - 1);
    (value.abs() < 2_f64.powi(53) && !(is_small_power && places > 20) && digits.parse() == Ok(value))
        .then_some(digits)
}

/// As Java prints a double.
fn double_text(value: f64) -> Option<String> {
    let with_point = |digits: &str| format!("{digits}{}", if digits.contains('.') { "" } else { ".0" });
    Some(match value.abs() {
        size if size.is_nan() => "NaN".to_owned(),
        f64::INFINITY => value.to_string().replace("inf", "Infinity"),
        f64::MIN_POSITIVE..1e-300 => return None,
        size if size.is_subnormal() => return None,
        size => {
            let digits = shortest_digits(value, i32::MAX)?;
            let (mantissa, exponent) = digits.split_once('e')?;
            let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32)
                - exponent.parse::<i32>().ok()?;
            match size {
                0.0 | 1e-3..1e7 => format!("{value:.*}", places.max(1) as usize),
                _ => format!("{}E{exponent}", with_point(mantissa)),
            }
        }
    })
}

/// Spark gives other years a sign, and more digits.
fn has_plain_year(date: &impl Datelike) -> bool {
    (0..=9999).contains(&date.year())
}

fn to_text(from: &DataType, zone: Zone) -> Option<Conversion> {
    match from {
        Boolean => each(|row| Some((row.int(0) != 0).to_string())),
        _ if from.is_integer() => each(|row| Some(row.int(0).to_string())),
        &Decimal128(precision, scale) => {
            each(move |row| Some(Decimal128Type::format_decimal(row.unscaled(0), precision, scale)))
        }
        Float64 => each(|row| double_text(row.float(0))),
        BinaryView => each(|row| String::from_utf8(row.bytes(0).to_vec()).ok()),
        Date32 => each(|row| Some(date_of(row.int(0)).filter(has_plain_year)?.to_string())),
        Timestamp(..) => each(move |row| {
            let time = zone.local(row.int(0)).filter(has_plain_year)?;
            let text = time.to_string();
            Some(if time.nanosecond() == 0 { text } else { text.trim_end_matches('0').to_owned() })
        }),
        _ => None,
    }
}

fn trimmed<'a>(row: Row<'a>) -> &'a str {
    row.text(0).trim_matches(|character| character <= ' ' || character == '\u{7f}')
}

fn from_text(to: &DataType, zone: Zone) -> Option<Conversion> {
    // Numbers with a fraction go through Java's own parsers, which trim less.
    fn java_trimmed<'a>(row: Row<'a>) -> &'a str {
        row.text(0).trim_matches(|character| character <= ' ')
    }
    match to {
        Boolean => each(|row| match trimmed(row).to_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "1" => Some(true),
            "f" | "false" | "n" | "no" | "0" => Some(false),
            _ => None,
        }),
        _ if to.is_integer() => each(|row| trimmed(row).parse::<i64>().ok()),
        Float32 => each(|row| float::<f32>(java_trimmed(row))),
        Float64 => each(|row| float::<f64>(java_trimmed(row))),
        &Decimal128(precision, scale) => each(move |row| {
            let text = Some(java_trimmed(row)).filter(|text| text.is_ascii())?;
            Some(Digits::parse(text)?.to_decimal(precision, scale)?.0)
        }),
        Date32 => each(|row| Some(days_of(date_and_rest(trimmed(row))?.0))),
        Timestamp(_, keeps_zone) => {
            let keeps_zone = keeps_zone.is_some();
            each(move |row| {
                let (time, named) = time_and_zone(trimmed(row))?;
                named.filter(|_| keeps_zone).unwrap_or(zone).instant(time)
            })
        }
        _ => None,
    }
}

fn float<T: std::str::FromStr>(text: &str) -> Option<T> {
    let is_signed_nan =
        text.starts_with(['+', '-']) && text[1..].eq_ignore_ascii_case("nan") && &text[1..] != "NaN";
    let number =
        text.strip_suffix(['d', 'D', 'f', 'F']).filter(|rest| rest.ends_with(|c: char| c.is_ascii_digit()));
    number.unwrap_or(text).parse().ok().filter(|_| !is_signed_nan)
}

/// `2026`, `2026-1` or `2026-01-04`, and what follows a whole date after a blank or a T.
fn date_and_rest(text: &str) -> Option<(NaiveDate, Option<&str>)> {
    static DATE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?s)\A([0-9]{4})(?:-([0-9]{1,2})(?:-([0-9]{1,2})(?:[ T](.*))?)?)?\z").ok()
    });
    let parts = DATE.as_ref()?.captures(text)?;
    let part = |at| parts.get(at).map_or(Some(1), |part| part.as_str().parse().ok());
    let date = NaiveDate::from_ymd_opt(parts[1].parse().ok()?, part(2)?, part(3)?)?;
    Some((date, parts.get(4).map(|rest| rest.as_str())))
}

fn time_and_zone(text: &str) -> Option<(NaiveDateTime, Option<Zone>)> {
    static TIME: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"\A([0-9]{1,2})(?::([0-9]{1,2})(?::([0-9]{1,2})(?:\.([0-9]*))? ?([A-Z+-].*)?)?)?\z").ok()
    });
    let (date, rest) = date_and_rest(text)?;
    let Some(rest) = rest else { return Some((date.into(), None)) };
    let parts = TIME.as_ref()?.captures(rest)?;
    let part = |at| parts.get(at).map_or(Some(0), |part| part.as_str().parse().ok());
    let micros = format!("{:0<6.6}", parts.get(4).map_or("", |fraction| fraction.as_str())).parse().ok()?;
    let time = NaiveTime::from_hms_micro_opt(part(1)?, part(2)?, part(3)?, micros)?;
    let zone = match parts.get(5) {
        Some(name) => Some(Zone::named(name.as_str())?),
        None => None,
    };
    Some((date.and_time(time), zone))
}
