//! Functions of dates and timestamps. A timestamp's fields are those in the session's zone.

use arrow::datatypes::DataType::*;
use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Timelike};
use insert_new_common::{Result, invalid};

use super::Call;
use crate::expression::arithmetic::add_days;
use crate::expression::date_pattern::DatePattern;
use crate::expression::interval::add_months;
use crate::expression::plan::Context;
use crate::expression::types::{STRING, TIMESTAMP_NTZ, decimal, timestamp};
use crate::expression::value::Value;
use crate::expression::zone::{Zone, date_of, days_of};

const MICROS_PER_SECOND: i64 = 1_000_000;
const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) fn call(context: &Context, name: &str, args: &[Value]) -> Call {
    let zone = Zone(context.zone);
    let constant = |arg: &Value| {
        arg.text()
            .map(str::to_owned)
            .ok_or_else(|| invalid!("{name} needs constant text for its pattern, unit or zone"))
    };
    let pattern = || args.get(1).map_or(Ok(DEFAULT_PATTERN.to_owned()), constant);
    let instant = |time: &Value| context.coerce(time, &timestamp());
    let seconds = |time: Value| Value::of_rows(vec![time], Int64, |row| Some(row.int(0) / MICROS_PER_SECOND));
    Ok(Some(match (name, args) {
        ("now" | "current_timestamp", []) => {
            let never =
                || invalid!("it must always give the same answer for a row, so it cannot call {name}");
            Value::of(timestamp(), context.now.ok_or_else(never)?)?
        }
        ("current_date", []) => context.cast(context.call("current_timestamp", &[])?, &Date32)?,
        ("date" | "to_date", [time]) => context.coerce(time, &Date32)?,
        ("to_date", [text, _]) => {
            context.cast(context.call("to_timestamp", &[text.clone(), args[1].clone()])?, &Date32)?
        }
        ("to_timestamp", [time]) => context.cast(time.clone(), &timestamp())?,
        ("to_timestamp", [text, _]) if text.data_type == STRING => {
            let pattern = DatePattern::for_parsing(&pattern()?)?;
            Value::of_rows(vec![text.clone()], timestamp(), move |row| pattern.parse(row.text(0), zone))
        }
        ("unix_timestamp", [text] | [text, _]) if text.data_type == STRING => {
            seconds(context.call("to_timestamp", &[text.clone(), Value::of(STRING, pattern()?)?])?)
        }
        ("unix_timestamp", [time]) if time.data_type != TIMESTAMP_NTZ => seconds(instant(time)?),
        ("date_format", [time, _]) => {
            let pattern = DatePattern::for_printing(&pattern()?)?;
            Value::of_rows(vec![instant(time)?], STRING, move |row| pattern.print(row.int(0), zone))
        }
        ("from_unixtime", [count] | [count, _]) => {
            let time = context.cast(context.coerce(count, &Int64)?, &timestamp())?;
            context.call("date_format", &[time, Value::of(STRING, pattern()?)?])?
        }
        ("from_utc_timestamp" | "to_utc_timestamp", [time, other]) => {
            let other = constant(other)?;
            let other =
                Zone::named(&other).ok_or_else(|| invalid!("the time zone '{other}' is not supported"))?;
            let (from, to) =
                if name == "to_utc_timestamp" { (Zone(None), other) } else { (other, Zone(None)) };
            Value::of_rows(vec![instant(time)?], timestamp(), move |row| to.instant(from.local(row.int(0))?))
        }
        ("date_add" | "date_sub", [date, days]) if matches!(days.data_type, Int8 | Int16 | Int32) => {
            add_days(context.coerce(date, &Date32)?, days.clone(), if name == "date_add" { 1 } else { -1 })
        }
        ("datediff", [_, _]) => Value::of_rows(context.typed(args, &[Date32, Date32])?, Int32, |row| {
            Some(row.int(0) - row.int(1))
        }),
        ("add_months", [_, _]) => Value::of_rows(context.typed(args, &[Date32, Int32])?, Date32, |row| {
            Some(days_of(add_months(date_of(row.int(0))?.into(), row.int(1))?.date()))
        }),
        ("make_date", [_, _, _]) => {
            Value::of_rows(context.typed(args, &[Int32, Int32, Int32])?, Date32, |row| {
                let (year, month, day) =
                    (row.int(0).try_into().ok()?, row.int(1).try_into().ok()?, row.int(2).try_into().ok()?);
                NaiveDate::from_ymd_opt(year, month, day).map(days_of)
            })
        }
        ("last_day", [date]) => {
            on_date(context, date, |date| date.with_day(date.num_days_in_month().into()))?
        }
        ("trunc", [date, unit]) if let Some(start) = start_of(&constant(unit)?) => {
            on_date(context, date, start)?
        }
        ("date_trunc", [unit, time]) => return Ok(truncate(zone, &constant(unit)?, instant(time)?)),
        ("date_part", [part, time]) => return field(context, &part_name(&constant(part)?), time),
        (_, [time]) => return field(context, name, time),
        _ => return Ok(None),
    }))
}

fn on_date(context: &Context, date: &Value, change: fn(NaiveDate) -> Option<NaiveDate>) -> Result<Value> {
    let args = vec![context.coerce(date, &Date32)?];
    Ok(Value::of_rows(args, Date32, move |row| change(date_of(row.int(0))?).map(days_of)))
}

/// The first day of the period that a date lies in.
fn start_of(unit: &str) -> Option<fn(NaiveDate) -> Option<NaiveDate>> {
    Some(match unit.to_uppercase().as_str() {
        "YEAR" | "YYYY" | "YY" => |date| date.with_ordinal(1),
        "QUARTER" => |date| date.with_day(1)?.with_month0(date.month0() / 3 * 3),
        "MONTH" | "MON" | "MM" => |date| date.with_day(1),
        "WEEK" => |date| date.checked_sub_days(Days::new(date.weekday().num_days_from_monday().into())),
        _ => return None,
    })
}

fn truncate(zone: Zone, unit: &str, time: Value) -> Option<Value> {
    if let Some(start) = start_of(unit) {
        let truncate = move |micros| zone.instant(start(zone.local(micros)?.date())?.into());
        return Some(Value::of_rows(vec![time], timestamp(), move |row| truncate(row.int(0))));
    }
    let micros = match unit.to_uppercase().as_str() {
        "DAY" | "DD" => 86_400 * MICROS_PER_SECOND,
        "HOUR" => 3600 * MICROS_PER_SECOND,
        "MINUTE" => 60 * MICROS_PER_SECOND,
        "SECOND" => MICROS_PER_SECOND,
        "MILLISECOND" => 1000,
        "MICROSECOND" => 1,
        _ => return None,
    };
    let floor =
        move |local: NaiveDateTime| Zone(None).local(Zone(None).instant(local)?.div_euclid(micros) * micros);
    Some(Value::of_rows(vec![time], timestamp(), move |row| zone.adjust(row.int(0), floor)))
}

/// The function that gives what `EXTRACT` calls `part`.
fn part_name(part: &str) -> String {
    let part = part.to_lowercase();
    let name = match part.as_str() {
        "year" | "quarter" | "month" | "day" | "hour" | "minute" | "dayofweek" => &part,
        "week" => "weekofyear",
        "dow" => "dayofweek",
        "doy" => "dayofyear",
        "second" => "second with its fraction",
        _ => "",
    };
    name.to_owned()
}

fn field(context: &Context, name: &str, time: &Value) -> Call {
    let of_date = |field: fn(NaiveDate) -> i64| {
        let args = vec![context.coerce(time, &Date32)?];
        Ok(Some(Value::of_rows(args, Int32, move |row| date_of(row.int(0)).map(field))))
    };
    let of_time = |data_type, field: fn(NaiveDateTime) -> u32| {
        let time = if time.data_type == TIMESTAMP_NTZ {
            time.clone()
        } else {
            context.coerce(time, &timestamp())?
        };
        let zone = context.zone_of(&time.data_type);
        Ok(Some(Value::of_rows(vec![time], data_type, move |row| zone.local(row.int(0)).map(field))))
    };
    match name {
        "year" => of_date(|date| date.year().into()),
        "quarter" => of_date(|date| date.quarter().into()),
        "month" => of_date(|date| date.month().into()),
        "weekofyear" => of_date(|date| date.iso_week().week().into()),
        "day" | "dayofmonth" => of_date(|date| date.day().into()),
        "dayofyear" => of_date(|date| date.ordinal().into()),
        "dayofweek" => of_date(|date| date.weekday().number_from_sunday().into()),
        "weekday" => of_date(|date| date.weekday().num_days_from_monday().into()),
        "hour" => of_time(Int32, |time| time.hour()),
        "minute" => of_time(Int32, |time| time.minute()),
        "second" => of_time(Int32, |time| time.second()),
        "second with its fraction" => {
            of_time(decimal(8, 6), |time| time.second() * 1_000_000 + time.nanosecond() / 1000)
        }
        _ => Ok(None),
    }
}
