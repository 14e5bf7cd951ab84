//! Conversions into dates and timestamps. A value that does not fit becomes NULL.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Date32Array, TimestampMicrosecondArray, make_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use chrono::Offset;
use chrono::TimeZone;
use chrono::{DateTime, FixedOffset, Utc};
use insert_new_common::Result;

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// Nanoseconds since 1970: an instant if `zoned`, and otherwise a wall-clock reading.
#[derive(Clone, Copy)]
struct Moment {
    nanos: i128,
    zoned: bool,
}

/// `zone` is the session's; `None` is UTC. `exact` also refuses a value that would be rounded.
pub(crate) fn to_time(
    array: &ArrayRef,
    target: &DataType,
    zone: Option<Tz>,
    exact: bool,
) -> Result<ArrayRef> {
    let wants_zone = matches!(target, DataType::Timestamp(_, Some(_)));
    if let (DataType::Timestamp(TimeUnit::Microsecond, from), DataType::Timestamp(..)) =
        (array.data_type(), target)
        && (zone.is_none() || from.is_some() == wants_zone)
    {
        return Ok(make_array(array.to_data().into_builder().data_type(target.clone()).build()?));
    }
    let nanos = moments(array, zone.is_some())?.into_iter().map(|moment| match (moment?, zone) {
        (moment, Some(zone)) if moment.zoned != wants_zone => shift(moment, zone, exact),
        (moment, _) => Some(moment.nanos),
    });
    let whole = |nanos: &i128, unit: i128| !exact || nanos % unit == 0;
    Ok(if *target == DataType::Date32 {
        let day = |nanos: Option<i128>| {
            nanos.filter(|n| whole(n, NANOS_PER_DAY))?.div_euclid(NANOS_PER_DAY).try_into().ok()
        };
        Arc::new(nanos.map(day).collect::<Date32Array>())
    } else {
        let micros =
            |nanos: Option<i128>| (nanos.filter(|n| whole(n, 1000))? + 500).div_euclid(1000).try_into().ok();
        Arc::new(nanos.map(micros).collect::<TimestampMicrosecondArray>().with_data_type(target.clone()))
    })
}

/// The rows outside the years 1 to 9999, which a partition value in the log cannot spell.
pub(crate) fn beyond_calendar(array: &ArrayRef) -> Result<BooleanBuffer> {
    const DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;
    let is_beyond = |moment: Option<Moment>| {
        moment.is_some_and(|moment| !DAYS.contains(&moment.nanos.div_euclid(NANOS_PER_DAY)))
    };
    Ok(moments(array, false)?.into_iter().map(is_beyond).collect())
}

fn moments(array: &ArrayRef, zone_matters: bool) -> Result<Vec<Option<Moment>>> {
    let (unit, zoned) = match array.data_type() {
        DataType::Date32 => (NANOS_PER_DAY, false),
        DataType::Date64 => (1_000_000, false),
        DataType::Timestamp(unit, zone) => match unit {
            TimeUnit::Second => (1_000_000_000, zone.is_some()),
            TimeUnit::Millisecond => (1_000_000, zone.is_some()),
            TimeUnit::Microsecond => (1_000, zone.is_some()),
            TimeUnit::Nanosecond => (1, zone.is_some()),
        },
        _ => {
            let texts = cast(array, &DataType::Utf8View)?;
            return Ok(texts.as_string_view().iter().map(|text| parse(text?.trim(), zone_matters)).collect());
        }
    };
    let counts = cast(array, &DataType::Int64)?;
    let moment = |count: Option<i64>| Some(Moment { nanos: i128::from(count?) * unit, zoned });
    Ok(counts.as_primitive::<Int64Type>().iter().map(moment).collect())
}

fn parse(text: &str, zone_matters: bool) -> Option<Moment> {
    if text.len() <= "2026-01-01".len() {
        return Some(Moment { nanos: i128::from(Date32Type::parse(text)?) * NANOS_PER_DAY, zoned: false });
    }
    let time = string_to_datetime(&Utc, text).ok()?;
    // Arrow drops digits beyond nanoseconds. If any is not zero, set the lowest bit to mark the loss.
    let fraction =
        text.split_once('.').map_or("", |(_, fraction)| fraction).bytes().take_while(u8::is_ascii_digit);
    let nanos = time.timestamp_subsec_nanos() | u32::from(fraction.skip(9).any(|digit| digit != b'0'));
    // Text that names its own zone reads the same whichever zone is assumed.
    let zoned = zone_matters && string_to_datetime(&FixedOffset::east_opt(3600)?, text).ok()? == time;
    Some(Moment { nanos: i128::from(time.timestamp()) * 1_000_000_000 + i128::from(nanos), zoned })
}

/// Converts an instant to the zone's local time, or back. A local time that daylight saving skips
/// gives `None`, and an ambiguous one is taken as the earlier.
fn shift(moment: Moment, zone: Tz, exact: bool) -> Option<i128> {
    let seconds = i64::try_from(moment.nanos.div_euclid(1_000_000_000)).ok()?;
    let time = DateTime::from_timestamp(seconds, 0)?;
    let shifted = if moment.zoned {
        let local =
            time.naive_utc().checked_add_offset(zone.offset_from_utc_datetime(&time.naive_utc()).fix())?;
        let reversible = zone.from_local_datetime(&local).earliest()? == time;
        (reversible || !exact).then_some(local.and_utc().timestamp())?
    } else {
        zone.from_local_datetime(&time.naive_utc()).earliest()?.timestamp()
    };
    Some(moment.nanos + i128::from(shifted - seconds) * 1_000_000_000)
}
