//! Files in Spark's legacy calendar.
//!
//! Spark 2 counted days by the Julian calendar before 15 October 1582, and took each zone's present
//! offset for all times before 1900. Later versions still do when told to, and say so in the file's footer.
//! Such a value stands for the same date and local time in the calendar that everyone else uses.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, NaiveDate, TimeDelta, TimeZone};
use chrono_tz::OffsetComponents;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::FileMetaData;
use insert_new_common::keys::KeyValue;

use crate::expression::{MICROS_PER_DAY, Zone};

/// 15 October 1582.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1 January 1900.
const FIRST_PLAIN_MICROS: i64 = -25_567 * MICROS_PER_DAY;

/// Whether a legacy file could spell this value of a date or a timestamp in another way.
pub fn is_ancient(value: KeyValue<'_>, data_type: &DataType) -> bool {
    match (value, data_type) {
        (KeyValue::Word(days), DataType::Date32) => days <= FIRST_GREGORIAN_DAY,
        (KeyValue::Word(micros), DataType::Timestamp(..)) => micros < FIRST_PLAIN_MICROS + MICROS_PER_DAY,
        _ => false,
    }
}

/// Which values of one file are in the legacy calendar.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Calendar {
    legacy_dates: bool,
    /// The writer's zone, and the offset that it took that zone to have, in microseconds.
    legacy_timestamps: Option<(Zone, i64)>,
}

impl Calendar {
    pub fn of(footer: &FileMetaData) -> Self {
        let entry = |key: &str| {
            let mut entries = footer.key_value_metadata().into_iter().flatten();
            entries
                .find(|entry| entry.key.strip_prefix("org.apache.spark.") == Some(key))
                .map(|entry| entry.value.as_deref().unwrap_or_default())
        };
        let Some(version) = entry("version") else { return Self::default() };
        let legacy_dates = version < "3.0.0" || entry("legacyDateTime").is_some();
        // Spark writes all of a file's zoned timestamps in one physical type.
        let legacy_timestamps = match footer
            .schema_descr()
            .columns()
            .iter()
            .any(|leaf| leaf.physical_type() == PhysicalType::INT96)
        {
            true => version < "3.1.0" || entry("legacyINT96").is_some(),
            false => legacy_dates,
        };
        // Spark reads a file that names no zone in its machine's zone, but a key must not depend on the reader.
        let zone = legacy_timestamps.then(|| {
            let name = Zone::spelt_out(entry("timeZone").unwrap_or_default());
            let zone = Zone(name.parse().ok());
            (zone, standard_offset(name, zone).unwrap_or(0))
        });
        Self { legacy_dates, legacy_timestamps: zone }
    }

    pub fn is_legacy(self) -> bool {
        self.legacy_dates || self.legacy_timestamps.is_some()
    }

    /// `array` in the proleptic Gregorian calendar. Timestamps without a zone were never legacy.
    pub fn rebase(self, array: &ArrayRef) -> ArrayRef {
        match (array.data_type(), self.legacy_timestamps) {
            (DataType::Date32, _) if self.legacy_dates => {
                let rebase = |days: i32| {
                    rebase_days(days.into()).and_then(|days| days.try_into().ok()).unwrap_or(days)
                };
                Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebase))
            }
            (DataType::Timestamp(TimeUnit::Microsecond, Some(_)), Some((zone, offset))) => {
                let rebase = |micros| rebase_micros(micros, zone, offset).unwrap_or(micros);
                let rebased = array
                    .as_primitive::<TimestampMicrosecondType>()
                    .unary::<_, TimestampMicrosecondType>(rebase);
                Arc::new(rebased.with_data_type(array.data_type().clone()))
            }
            _ => Arc::clone(array),
        }
    }
}

/// The zone's present offset in winter.
fn standard_offset(name: &str, zone: Zone) -> Option<i64> {
    let far_ahead = NaiveDate::from_ymd_opt(2090, 1, 1)?.into();
    let Ok(region) = name.parse::<chrono_tz::Tz>() else {
        return (zone.local(0)? - DateTime::UNIX_EPOCH.naive_utc()).num_microseconds();
    };
    let offset = region.offset_from_utc_datetime(&far_ahead);
    // Ireland counts its winter as a negative saving, and Java does not.
    (offset.base_utc_offset() + offset.dst_offset().min(TimeDelta::zero())).num_microseconds()
}

fn rebase_days(days: i64) -> Option<i64> {
    if days >= FIRST_GREGORIAN_DAY {
        return Some(days);
    }
    // In years that start on 1 March, the leap day comes last, and every five months have 153 days.
    // The Julian 1 March of the year 0 is that many days before 1970.
    let since_year_0 = days + 719_470;
    let year = (4 * since_year_0 + 3).div_euclid(1461);
    let day_of_year = since_year_0 - (1461 * year).div_euclid(4);
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5;
    let first =
        NaiveDate::from_ymd_opt((year + month / 10).try_into().ok()?, ((month + 2) % 12 + 1) as u32, 1)?;
    // A leap day that only the Julian calendar has becomes 1 March.
    Some((first - DateTime::UNIX_EPOCH.date_naive()).num_days() + day)
}

fn rebase_micros(micros: i64, zone: Zone, offset: i64) -> Option<i64> {
    if micros >= FIRST_PLAIN_MICROS {
        return Some(micros);
    }
    let local = micros.checked_add(offset)?;
    let local = rebase_days(local.div_euclid(MICROS_PER_DAY))?.checked_mul(MICROS_PER_DAY)?
        + local.rem_euclid(MICROS_PER_DAY);
    zone.instant(Zone(None).local(local)?)
}
