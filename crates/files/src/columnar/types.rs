//! The type of a column that two files give different types.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use insert_new_common::names;
use insert_new_delta::metadata::storable_type;
use insert_new_delta::write::plain_type;
use itertools::Itertools;

#[derive(Clone)]
pub struct CommonType {
    pub data_type: DataType,
    /// Whether every value of every file is sure to keep its meaning.
    pub is_lossless: bool,
}

/// `None` if the types have nothing in common.
pub fn common_type<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Option<CommonType> {
    let mut is_lossless = true;
    // Text goes first, since it unites types that have nothing else in common.
    let mut types = types.into_iter().sorted_by_key(|of| !plain_type(of).is_string());
    let data_type = types.try_fold(DataType::Null, |all, next| unite(&all, next, &mut is_lossless))?;
    Some(CommonType { data_type, is_lossless })
}

fn unite(one: &DataType, other: &DataType, is_lossless: &mut bool) -> Option<DataType> {
    use DataType::*;
    if one == other || other.is_null() {
        return Some(one.clone());
    }
    if one.is_null() {
        return Some(other.clone());
    }
    let mut field = |one: &FieldRef, other: &FieldRef| {
        Some(Field::new(one.name(), unite(one.data_type(), other.data_type(), is_lossless)?, true))
    };
    Some(match (plain_type(one), plain_type(other)) {
        (List(one), List(other)) => List(Arc::new(field(&one, &other)?)),
        (Struct(one), Struct(other)) => {
            let find =
                |among: &Fields, name: &str| names::position(among.iter().map(|field| field.name()), name);
            let added = other.iter().filter(|field| find(&one, field.name()).is_none());
            let united = |own| field(own, find(&other, Field::name(own)).map_or(own, |at| &other[at]));
            Struct(one.iter().chain(added).map(united).collect::<Option<_>>()?)
        }
        (Map(one, _), Map(other, _)) => {
            let (Struct(own), Struct(other)) = (one.data_type(), other.data_type()) else { return None };
            let pair = vec![
                field(own.first()?, other.first()?)?.with_nullable(false),
                field(own.get(1)?, other.get(1)?)?,
            ];
            Map(Arc::new(Field::new_struct(one.name(), pair, false)), false)
        }
        (one, other) if one == other => one,
        (one, other) if one.is_nested() || other.is_nested() => return None,
        (one, other) => {
            let has_nanos = [&one, &other].iter().any(|of| matches!(of, Timestamp(TimeUnit::Nanosecond, _)));
            let (united, keeps_values) = unite_primitives(storable_type(&one)?, storable_type(&other)?)?;
            *is_lossless &= keeps_values && !has_nanos;
            united
        }
    })
}

/// Of two types that Delta has. Also says whether it holds every value of both.
fn unite_primitives(one: DataType, other: DataType) -> Option<(DataType, bool)> {
    use DataType::*;
    Some(match (&one, &other) {
        _ if one == other => (one, true),
        (Utf8, _) | (_, Utf8) => (Utf8View, false),
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => {
            let is_zoned = [&one, &other].iter().any(|of| matches!(of, Timestamp(_, Some(_))));
            (Timestamp(TimeUnit::Microsecond, is_zoned.then(|| "UTC".into())), !is_zoned)
        }
        _ if !one.is_numeric() || !other.is_numeric() => return None,
        _ if one.is_integer() && other.is_integer() => {
            (std::cmp::max_by_key(one, other, DataType::primitive_width), true)
        }
        _ => match (digits(&one), digits(&other)) {
            (Some(one), Some(other)) => {
                let (whole, scale) = (one.0.max(other.0), one.1.max(other.1));
                (Decimal128((whole + scale).min(38), scale.cast_signed()), whole + scale <= 38)
            }
            _ => (Float64, ![&one, &other].iter().any(|of| matches!(of, Int64 | Decimal128(..)))),
        },
    })
}

/// How many digits an exact number has before and after its point.
fn digits(number: &DataType) -> Option<(u8, u8)> {
    Some(match *number {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale) => {
            (precision.saturating_sub(scale.cast_unsigned()), scale.cast_unsigned())
        }
        _ => return None,
    })
}
