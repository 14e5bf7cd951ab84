//! Number literals and the names of types.

use arrow::datatypes::DataType::{self, *};
use insert_new_common::{Result, invalid};
use sqlparser::ast;

use super::digits::Digits;
use super::types::{MAX_PRECISION, STRING, TIMESTAMP_NTZ, decimal, timestamp};
use super::value::Value;

/// `text` has its sign and its suffix.
pub(super) fn number(text: &str) -> Result<Value> {
    let upper = text.to_uppercase();
    let digits = upper.trim_end_matches(char::is_alphabetic);
    let malformed = || invalid!("{text} is not a number that Spark reads");
    let integer = |data_type| Value::of(data_type, digits.parse::<i64>().map_err(|_| malformed())?);
    let value = match &upper[digits.len()..] {
        "" if digits.parse::<i32>().is_ok() => integer(Int32),
        "" if digits.parse::<i64>().is_ok() => integer(Int64),
        "" | "BD" if !digits.contains('E') => exact(digits).ok_or_else(malformed)?,
        "" | "D" => {
            Value::of(Float64, digits.parse().ok().filter(|x: &f64| x.is_finite()).ok_or_else(malformed)?)
        }
        "F" => Value::of(Float32, digits.parse().ok().filter(|x: &f32| x.is_finite()).ok_or_else(malformed)?),
        "Y" => integer(Int8),
        "S" => integer(Int16),
        "L" => integer(Int64),
        _ => Err(malformed()),
    };
    let mut value = value?;
    value.is_literal = true;
    Ok(value)
}

/// A decimal with just the digits that are written.
fn exact(text: &str) -> Option<Result<Value>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let scale = i32::try_from(fraction.len()).ok()?;
    let precision = i32::try_from(whole.trim_start_matches(['-', '0']).len()).ok()? + scale;
    if precision > MAX_PRECISION {
        return None;
    }
    let (unscaled, _) = Digits::parse(text)?.to_decimal(precision.max(1) as u8, scale as i8)?;
    Some(Value::of(decimal(precision.max(1), scale), unscaled))
}

pub(super) fn named_type(written: &ast::DataType) -> Result<DataType> {
    let text = written.to_string().to_uppercase();
    let (name, sizes) = text.trim_end_matches(')').split_once('(').unwrap_or((&text, ""));
    let sizes: Vec<i32> = sizes.split(',').filter_map(|size| size.trim().parse().ok()).collect();
    Ok(match (name, &sizes[..]) {
        ("BOOLEAN", []) => Boolean,
        ("TINYINT" | "BYTE", []) => Int8,
        ("SMALLINT" | "SHORT", []) => Int16,
        ("INT" | "INTEGER", []) => Int32,
        ("BIGINT" | "LONG", []) => Int64,
        ("FLOAT" | "REAL", []) => Float32,
        ("DOUBLE", []) => Float64,
        // A cast neither cuts nor pads.
        ("STRING", []) | ("VARCHAR" | "CHAR", [_]) => STRING,
        ("BINARY", []) => BinaryView,
        ("DATE", []) => Date32,
        ("TIMESTAMP" | "TIMESTAMP_LTZ", []) => timestamp(),
        ("TIMESTAMP_NTZ", []) => TIMESTAMP_NTZ,
        ("DECIMAL" | "DEC" | "NUMERIC", []) => decimal(10, 0),
        ("DECIMAL" | "DEC" | "NUMERIC", &[precision @ 1..=MAX_PRECISION]) => decimal(precision, 0),
        ("DECIMAL" | "DEC" | "NUMERIC", &[precision @ 1..=MAX_PRECISION, scale])
            if (0..=precision).contains(&scale) =>
        {
            decimal(precision, scale)
        }
        _ => return Err(invalid!("the type {text} is not supported")),
    })
}
