//! Arithmetic on numbers and times. Overflow and division by zero fail the row.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::i256;
use chrono::TimeDelta;
use insert_new_common::{Result, invalid};

use super::interval::{Interval, add_months};
use super::plan::Context;
use super::types::{MAX_PRECISION, decimal, digits, timestamp, type_name};
use super::value::Value;
use super::zone::{MICROS_PER_DAY, date_of, days_of};

/// A result that needs more than 38 digits keeps at least this many after its point.
const MIN_SCALE: i32 = 6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `div`
    Quotient,
    Remainder,
    /// `pmod`
    PositiveRemainder,
}

impl Context {
    pub(super) fn arithmetic(&self, operator: Operator, left: Value, right: Value) -> Result<Value> {
        use Operator::*;
        let refused = invalid!(
            "this arithmetic on {} and {} is not supported",
            type_name(&left.data_type),
            type_name(&right.data_type)
        );
        let is_days = |days: &Value| matches!(days.data_type, Int8 | Int16 | Int32);
        match operator {
            Add | Subtract if left.data_type == Date32 && is_days(&right) => {
                return Ok(add_days(left, right, if operator == Add { 1 } else { -1 }));
            }
            Add if right.data_type == Date32 && is_days(&left) => return Ok(add_days(right, left, 1)),
            _ => {}
        }
        let [left, right] = self.narrow_literal([left, right])?;
        if let (Some(a), Some(b)) = (digits(&left.data_type), digits(&right.data_type))
            && (left.data_type.is_decimal() || right.data_type.is_decimal())
        {
            return Ok(on_decimals(operator, vec![left, right], a, b));
        }
        let (args, common) = self.unify(&[left, right])?;
        let common = match operator {
            Divide if common.is_numeric() => Float64,
            Quotient if common.is_integer() => Int64,
            _ if common.is_integer() || (common.is_floating() && operator != Quotient) => common,
            _ => return Err(refused),
        };
        let args = args.into_iter().map(|arg| self.cast(arg, &common)).collect::<Result<_>>()?;
        Ok(if common.is_integer() {
            on_integers(operator, args, common)
        } else {
            on_floats(operator, args, common)
        })
    }

    /// Beside a decimal, an integer literal is a decimal with just the digits that it has.
    pub(super) fn narrow_literal(&self, mut pair: [Value; 2]) -> Result<[Value; 2]> {
        for at in 0..2 {
            if let Some(integer) =
                pair[at].integer().filter(|_| pair[at].is_literal && pair[at].data_type != Int8)
                && pair[1 - at].data_type.is_decimal()
            {
                let precision = integer.unsigned_abs().to_string().len() as i32;
                pair[at] = self.cast(pair[at].clone(), &decimal(precision, 0))?;
            }
        }
        Ok(pair)
    }

    /// Months and days move the local time, and shorter units move the instant.
    pub(super) fn add_interval(&self, time: Value, interval: Interval) -> Result<Value> {
        let Interval { months, micros, has_time } = interval;
        if !time.data_type.is_temporal() || (months != 0 && micros != 0) {
            return Err(invalid!("adding this interval to {} is not supported", type_name(&time.data_type)));
        }
        let days = TimeDelta::days(micros / MICROS_PER_DAY);
        let shift = move |time| add_months(time, months)?.checked_add_signed(days);
        if time.data_type == Date32 && !has_time {
            let add = move |days| Some(days_of(shift(date_of(days)?.into())?.date()));
            return Ok(Value::of_rows(vec![time], Date32, move |row| add(row.int(0))));
        }
        let data_type = if time.data_type == Date32 { timestamp() } else { time.data_type.clone() };
        let zone = self.zone_of(&data_type);
        Ok(Value::of_rows(vec![self.cast(time, &data_type)?], data_type, move |row| {
            zone.adjust(row.int(0), shift)?.checked_add(micros % MICROS_PER_DAY)
        }))
    }
}

pub(super) fn add_days(date: Value, days: Value, sign: i64) -> Value {
    Value::of_rows(vec![date, days], Date32, move |row| Some(row.int(0) + sign * row.int(1)))
}

fn on_integers(operator: Operator, args: Vec<Value>, data_type: DataType) -> Value {
    let range = super::types::integer_range(&data_type);
    Value::of_rows(args, data_type, move |row| {
        let (a, b) = (row.unscaled(0), row.unscaled(1));
        match operator {
            Operator::Add => Some(a + b),
            Operator::Subtract => Some(a - b),
            Operator::Multiply => Some(a * b),
            Operator::Divide | Operator::Quotient => a.checked_div(b),
            Operator::Remainder => a.checked_rem(b),
            Operator::PositiveRemainder => match a.checked_rem(b)? {
                // Spark lets this sum wrap around.
                rest @ ..0 => range.contains(&(rest + b)).then(|| (rest + b) % b),
                rest => Some(rest),
            },
        }
    })
}

fn on_floats(operator: Operator, args: Vec<Value>, data_type: DataType) -> Value {
    let is_single = data_type == Float32;
    let rounded = move |value: f64| if is_single { (value as f32).into() } else { value };
    Value::of_rows(args, data_type, move |row| {
        let (a, b) = (row.float(0), row.float(1));
        match operator {
            Operator::Add => Some(a + b),
            Operator::Subtract => Some(a - b),
            Operator::Multiply => Some(a * b),
            _ if b == 0.0 => None,
            Operator::Divide | Operator::Quotient => Some(a / b),
            Operator::PositiveRemainder if a % b < 0.0 => Some(rounded(a % b + b) % b),
            Operator::Remainder | Operator::PositiveRemainder => Some(a % b),
        }
    })
}

fn on_decimals(operator: Operator, args: Vec<Value>, (p1, s1): (i32, i32), (p2, s2): (i32, i32)) -> Value {
    let aligned = s1.max(s2);
    let (whole, scale) = match operator {
        Operator::Add | Operator::Subtract => ((p1 - s1).max(p2 - s2) + 1, aligned),
        Operator::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Operator::Divide | Operator::Quotient => (p1 - s1 + s2, MIN_SCALE.max(s1 + p2 + 1)),
        Operator::Remainder | Operator::PositiveRemainder => ((p1 - s1).min(p2 - s2), aligned),
    };
    let scale = scale.min((MAX_PRECISION - whole).max(MIN_SCALE));
    let data_type = if operator == Operator::Quotient { Int64 } else { decimal(whole + scale, scale) };
    Value::of_rows(args, data_type, move |row| {
        let (a, b) = (i256::from_i128(row.unscaled(0)), i256::from_i128(row.unscaled(1)));
        let (x, y) = (a.checked_mul(power(aligned - s1)?)?, b.checked_mul(power(aligned - s2)?)?);
        match operator {
            Operator::Add => rescale(x.checked_add(y)?, aligned, scale),
            Operator::Subtract => rescale(x.checked_sub(y)?, aligned, scale),
            Operator::Multiply => rescale(a.checked_mul(b)?, s1 + s2, scale),
            // One more digit than the result has is enough to round it.
            Operator::Divide => {
                rescale(a.checked_mul(power(scale + 1 - s1 + s2)?)?.checked_div(b)?, scale + 1, scale)
            }
            Operator::Quotient => x.checked_div(y)?.to_i128(),
            Operator::PositiveRemainder if x.checked_rem(y)?.is_negative() => {
                rescale(x.checked_rem(y)?.checked_add(y)?.checked_rem(y)?, aligned, scale)
            }
            Operator::Remainder | Operator::PositiveRemainder => rescale(x.checked_rem(y)?, aligned, scale),
        }
    })
}

fn power(exponent: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.try_into().ok()?)
}

/// A decimal's digits at another scale, rounded half away from zero.
pub(super) fn rescale(unscaled: i256, from: i32, to: i32) -> Option<i128> {
    if to >= from {
        return unscaled.checked_mul(power(to - from)?)?.to_i128();
    }
    let divisor = power(from - to)?;
    let half = divisor.checked_div(i256::from_i128(2))?.checked_mul(unscaled.signum())?;
    unscaled.checked_add(half)?.checked_div(divisor)?.to_i128()
}
