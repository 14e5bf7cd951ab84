//! Functions of numbers.

use arrow::datatypes::DataType::*;
use arrow::datatypes::i256;
use insert_new_common::{Result, invalid};

use super::Call;
use crate::expression::arithmetic::{Operator, rescale};
use crate::expression::cast::shortest_digits;
use crate::expression::digits::Digits;
use crate::expression::plan::Context;
use crate::expression::types::{MAX_PRECISION, decimal, digits, type_name};
use crate::expression::value::Value;

pub(super) fn call(context: &Context, name: &str, args: &[Value]) -> Call {
    let doubles = || context.typed(args, &[Float64, Float64]);
    let of_double = |function: fn(f64) -> f64| {
        Ok(Some(Value::of_rows(doubles()?, Float64, move |row| Some(function(row.float(0))))))
    };
    Ok(Some(match (name, args) {
        ("mod", [a, b]) => context.arithmetic(Operator::Remainder, a.clone(), b.clone())?,
        ("pmod", [a, b]) => context.arithmetic(Operator::PositiveRemainder, a.clone(), b.clone())?,
        ("sqrt", [_]) => return of_double(f64::sqrt),
        // The libm crate descends from fdlibm, as Java's StrictMath does. The system's may differ in the last bit.
        ("exp", [_]) => return of_double(libm::exp),
        ("pow" | "power", [_, _]) => Value::of_rows(doubles()?, Float64, |row| {
            let (base, exponent) = (row.float(0), row.float(1));
            Some(if base.abs() == 1.0 && !exponent.is_finite() {
                f64::NAN
            } else {
                libm::pow(base, exponent)
            })
        }),
        ("sign" | "signum", [_]) => return of_double(|x| if x == 0.0 { x } else { x.signum() }),
        ("isnan", [_]) => {
            let is_nan = Value::of_rows(doubles()?, Boolean, |row| Some(row.float(0).is_nan()));
            context.same(is_nan, Value::of(Boolean, true)?)?
        }
        (_, [number, ..]) if !number.data_type.is_numeric() => return Ok(None),
        ("positive", [number]) => {
            Value::of_arrays(args.into(), number.data_type.clone(), |arrays| Ok(arrays[0].clone()))
        }
        ("abs", [number]) => in_own_type(number, f64::abs, i128::abs),
        ("negative", [number]) => in_own_type(number, |x| -x, |x| -x),
        ("floor", [number]) => to_whole(number, 1),
        ("ceil" | "ceiling", [number]) => to_whole(number, -1),
        ("round", [number]) => return Ok(round(number, 0)),
        ("round", [number, places]) => {
            return Ok(places.integer().and_then(|places| round(number, places.try_into().ok()?)));
        }
        _ => return Ok(None),
    }))
}

fn in_own_type(number: &Value, on_float: fn(f64) -> f64, on_exact: fn(i128) -> i128) -> Value {
    let (args, data_type) = (vec![number.clone()], number.data_type.clone());
    match data_type.is_floating() {
        true => Value::of_rows(args, data_type, move |row| Some(on_float(row.float(0)))),
        false => Value::of_rows(args, data_type, move |row| {
            let (before, after) = (row.unscaled(0), on_exact(row.unscaled(0)));
            // Spark rounds a decimal to 34 digits when it changes its sign.
            let excess = after.unsigned_abs().checked_ilog10().unwrap_or(0).saturating_sub(33);
            (after == before || after % 10_i128.pow(excess) == 0).then_some(after)
        }),
    }
}

/// `floor` if `sign` is 1, and `ceil` if it is -1.
fn to_whole(number: &Value, sign: i8) -> Value {
    let args = vec![number.clone()];
    match number.data_type {
        Decimal128(precision, scale @ 1..) => {
            let (unit, sign) = (10_i128.pow(scale.unsigned_abs().into()), i128::from(sign));
            let data_type = decimal(i32::from(precision) - i32::from(scale) + 1, 0);
            Value::of_rows(args, data_type, move |row| Some(sign * (sign * row.unscaled(0)).div_euclid(unit)))
        }
        Decimal128(..) => Value::of_rows(args, number.data_type.clone(), |row| Some(row.unscaled(0))),
        // Spark passes a smaller integer through a double, which holds it exactly.
        Int8 | Int16 | Int32 | Int64 => Value::of_rows(args, Int64, |row| Some(row.int(0))),
        _ => {
            let sign = f64::from(sign);
            Value::of_rows(args, Int64, move |row| Some((sign * (sign * row.float(0)).floor()) as i64))
        }
    }
}

/// Rounds the decimal digits, half away from zero. So the double 1.005 becomes 1.01, though it lies below.
fn round(number: &Value, places: i32) -> Option<Value> {
    if !(-20..=20).contains(&places) {
        return None;
    }
    let args = vec![number.clone()];
    let Some((precision, scale)) = digits(&number.data_type) else {
        let is_single = number.data_type == Float32;
        return Some(Value::of_rows(args, number.data_type.clone(), move |row| {
            let value = row.float(0);
            if !value.is_finite() || (value.fract() == 0.0 && places >= 0) {
                return Some(value + 0.0);
            }
            let digits = Digits::parse(&shortest_digits(value, places)?)?;
            let rounded = format!("{}e{}", digits.to_decimal(MAX_PRECISION as u8, places as i8)?.0, -places);
            if is_single { rounded.parse::<f32>().ok().map(f64::from) } else { rounded.parse().ok() }
        }));
    };
    let kept = places.min(scale);
    let data_type = match number.data_type {
        Decimal128(..) if places < 0 => decimal((precision - scale + 1).max(1 - places), 0),
        Decimal128(..) => decimal(precision - scale + 1 + kept, kept),
        _ => number.data_type.clone(),
    };
    Some(Value::of_rows(args, data_type, move |row| {
        let rounded = rescale(i256::from_i128(row.unscaled(0)), scale, kept)?;
        rescale(i256::from_i128(rounded), kept, kept.max(0))
    }))
}

impl Context {
    pub(in crate::expression) fn bitwise(
        &self,
        operands: [Value; 2],
        combine: fn(i64, i64) -> i64,
    ) -> Result<Value> {
        let (args, common) = self.unify(&operands)?;
        match common.is_integer() {
            true => Ok(Value::of_rows(args, common, move |row| Some(combine(row.int(0), row.int(1))))),
            false => Err(invalid!("a bitwise operator takes integers, not {}", type_name(&common))),
        }
    }
}
