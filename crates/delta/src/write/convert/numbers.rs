//! Conversions into numbers. A value that does not fit becomes NULL, which the caller notices.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, StringViewArray};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Float64Type};
use insert_new_common::Result;

use crate::expression::Digits;

/// `exact` also refuses a value that would be rounded.
pub(crate) fn to_number(array: &ArrayRef, target: &DataType, exact: bool) -> Result<ArrayRef> {
    let source = array.data_type();
    match target {
        DataType::Float32 | DataType::Float64 => to_float(array, target, exact),
        _ if source.is_integer() => Ok(cast(array, target)?),
        &DataType::Decimal128(precision, scale) => match source {
            DataType::Decimal128(_, from) if !exact || *from <= scale => Ok(cast(array, target)?),
            _ => to_decimal(array, precision, scale, exact),
        },
        _ if source.is_floating() => {
            let floats = cast(array, &DataType::Float64)?;
            let fractional =
                BooleanArray::from_unary(floats.as_primitive::<Float64Type>(), |v| v.fract() != 0.0);
            Ok(cast(&nullif(&floats, &fractional)?, target)?)
        }
        _ => {
            // Plain digits are by far the commonest text, and Arrow reads those fast.
            if source.is_string() {
                let plain = cast(array, target)?;
                if plain.null_count() == array.null_count() {
                    return Ok(plain);
                }
            }
            Ok(cast(&to_decimal(array, 38, 0, true)?, target)?)
        }
    }
}

fn texts(array: &ArrayRef) -> Result<StringViewArray> {
    Ok(cast(array, &DataType::Utf8View)?.as_string_view().clone())
}

/// Like [`texts`], but a whole float keeps every digit: 2^60 usually prints as 1152921504606847000.
fn full_texts(array: &ArrayRef) -> Result<StringViewArray> {
    let short = texts(array)?;
    if !array.data_type().is_floating() {
        return Ok(short);
    }
    let floats = cast(array, &DataType::Float64)?;
    let full = |(value, short): (Option<f64>, Option<&str>)| match value? {
        whole if whole.fract() == 0.0 => Some(format!("{whole:.0}")),
        _ => short.map(str::to_owned),
    };
    Ok(floats.as_primitive::<Float64Type>().iter().zip(&short).map(full).collect())
}

/// Goes through text, so that the float 1.1 is 1.1 and not 1.100000000000000088.
fn to_decimal(array: &ArrayRef, precision: u8, scale: i8, exact: bool) -> Result<ArrayRef> {
    let convert = |text: Option<&str>| {
        let (value, is_exact) = Digits::parse(text?)?.to_decimal(precision, scale)?;
        (is_exact || !exact).then_some(value)
    };
    let decimals: Decimal128Array = full_texts(array)?.iter().map(convert).collect();
    Ok(Arc::new(decimals.with_precision_and_scale(precision, scale)?))
}

fn to_float(array: &ArrayRef, target: &DataType, exact: bool) -> Result<ArrayRef> {
    let source = array.data_type();
    let widens = source.is_floating() && source.primitive_width() <= target.primitive_width();
    if widens || (!exact && source.is_integer()) {
        return Ok(cast(array, target)?);
    }
    let floats = match source {
        // Text is parsed to the nearest float; Arrow's decimal cast can be off by one bit.
        _ if source.is_string() || source.is_decimal() => {
            cast(&texts(array)?.iter().map(|text| text.map(str::trim)).collect::<StringViewArray>(), target)?
        }
        _ => cast(array, target)?,
    };
    let wide = cast(&floats, &DataType::Float64)?;
    let wide = wide.as_primitive::<Float64Type>();
    if !exact && wide.values().iter().all(|value| !value.is_infinite()) {
        return Ok(floats);
    }
    // A number is exact if the float has its value, or prints the same: 0.1 has no exact float.
    let before = texts(array)?;
    let short = texts(&floats)?;
    let full = full_texts(&floats)?;
    let given = source.is_floating().then(|| cast(array, &DataType::Float64)).transpose()?;
    let changed = (0..array.len()).map(|row| {
        let digits = |texts: &StringViewArray| Digits::parse(texts.value(row));
        let same = digits(&before) == digits(&full)
            || (digits(&before) == digits(&short) && !source.is_integer())
            || given
                .as_ref()
                .is_some_and(|given| given.as_primitive::<Float64Type>().value(row) == wide.value(row));
        wide.is_valid(row).then(|| !same && (exact || wide.value(row).is_infinite()))
    });
    Ok(nullif(&floats, &changed.collect())?)
}
