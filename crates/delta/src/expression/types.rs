//! Spark's types as Arrow's, and the common type that ANSI mode finds for two of them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, TimeUnit};
use insert_new_common::{Result, invalid};
use itertools::Itertools;

pub(super) const STRING: DataType = Utf8View;
pub(super) const TIMESTAMP_NTZ: DataType = Timestamp(TimeUnit::Microsecond, None);
pub(super) const MAX_PRECISION: i32 = 38;

pub(super) fn timestamp() -> DataType {
    Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Within structs, arrays and maps, text is not held as views. Expressions take only views.
pub(super) fn operand_type(stored: &DataType) -> DataType {
    match stored {
        Utf8 => STRING,
        Binary => BinaryView,
        other => other.clone(),
    }
}

pub(super) fn array_of(element: DataType) -> DataType {
    List(Arc::new(Field::new("element", element, true)))
}

/// The values that an integer, a decimal's digits, a date or a timestamp can take.
pub(super) fn integer_range(data_type: &DataType) -> RangeInclusive<i128> {
    let bits = match data_type {
        Decimal128(precision, _) => {
            let most = 10_i128.pow((*precision).into()) - 1;
            return -most..=most;
        }
        other => other.primitive_width().unwrap_or(1) * 8,
    };
    -(1 << (bits - 1))..=(1 << (bits - 1)) - 1
}

/// The precision and the scale of the decimal that stands for an exact number.
pub(super) fn digits(data_type: &DataType) -> Option<(i32, i32)> {
    Some(match data_type {
        Int8 => (3, 0),
        Int16 => (5, 0),
        Int32 => (10, 0),
        Int64 => (20, 0),
        Decimal128(precision, scale) => ((*precision).into(), (*scale).into()),
        _ => return None,
    })
}

pub(super) fn decimal(precision: i32, scale: i32) -> DataType {
    Decimal128(precision.min(MAX_PRECISION) as u8, scale.min(MAX_PRECISION) as i8)
}

pub(super) fn common_type(a: &DataType, b: &DataType) -> Result<DataType> {
    Ok(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8View, other) | (other, Utf8View) if other.is_integer() => Int64,
        (Utf8View, other) | (other, Utf8View) if other.is_numeric() => Float64,
        (Utf8View, other) | (other, Utf8View) if !other.is_nested() => other.clone(),
        _ if a.is_integer() && b.is_integer() => {
            std::cmp::max_by_key(a, b, |integer| integer.primitive_width()).clone()
        }
        _ if let (Some((p1, s1)), Some((p2, s2))) = (digits(a), digits(b)) => {
            // Beyond 38 digits, the fraction gives way.
            let whole = (p1 - s1).max(p2 - s2);
            let scale = s1.max(s2).min(MAX_PRECISION - whole);
            decimal(whole + scale, scale)
        }
        _ if a.is_numeric() && b.is_numeric() => Float64,
        (Timestamp(_, Some(_)), other) | (other, Timestamp(_, Some(_))) if other.is_temporal() => timestamp(),
        _ if a.is_temporal() && b.is_temporal() => TIMESTAMP_NTZ,
        _ => return Err(invalid!("{} and {} have no common type", type_name(a), type_name(b))),
    })
}

/// Whether a cast from `from` to the column type `to` can change no value.
pub fn widens_losslessly(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null, _) | (Int8 | Int16 | Int32 | Float32, Float64) => true,
        _ if from.is_integer() && to.is_integer() => from.primitive_width() <= to.primitive_width(),
        (_, Decimal128(..)) => {
            digits(from).zip(digits(to)).is_some_and(|((p1, s1), (p2, s2))| s1 <= s2 && p1 - s1 <= p2 - s2)
        }
        _ => false,
    }
}

/// A type as SQL spells it.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        Int8 => "TINYINT".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INT".into(),
        Int64 => "BIGINT".into(),
        Float32 => "FLOAT".into(),
        Float64 => "DOUBLE".into(),
        Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        Utf8 | LargeUtf8 | Utf8View => "STRING".into(),
        Binary | LargeBinary | BinaryView => "BINARY".into(),
        Date32 | Date64 => "DATE".into(),
        Time32(_) | Time64(_) => "TIME".into(),
        Interval(_) | Duration(_) => "INTERVAL".into(),
        Timestamp(_, Some(_)) => "TIMESTAMPTZ".into(),
        Timestamp(_, None) => "TIMESTAMP".into(),
        List(item) => format!("ARRAY<{}>", type_name(item.data_type())),
        Map(entry, _) if let Struct(pair) = entry.data_type() => {
            format!("MAP<{}>", pair.iter().map(|field| type_name(field.data_type())).join(", "))
        }
        Struct(fields) => {
            format!(
                "STRUCT<{}>",
                fields.iter().map(|f| format!("{} {}", f.name(), type_name(f.data_type()))).join(", ")
            )
        }
        other => other.to_string().to_uppercase(),
    }
}
