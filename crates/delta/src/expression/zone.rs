//! Instants and local times, converted as `java.time` does.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::config::ConfigOptions;
use insert_new_common::{Result, invalid};

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// chrono-tz lists no change of the clocks after this year, while Java applies the last rule for ever.
const LAST_LISTED_YEAR: i32 = 2099;

/// The abbreviations that Java takes for a zone.
const SHORT_NAMES: [(&str, &str); 28] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// `None` is UTC.
#[derive(Debug, Clone, Copy, Default)]
pub struct Zone(pub Option<Tz>);

impl Zone {
    /// A region such as `Europe/Oslo`, an offset such as `+01:00`, or `Z`.
    pub fn named(name: &str) -> Option<Self> {
        // Java takes an offset only up to 18 hours, and gives some abbreviations another meaning.
        let is_offset = name.len() == "+00:00".len() && name.get(1..).is_some_and(|time| time <= "18:00");
        match name {
            "Z" | "UTC" | "GMT" => Some(Self(None)),
            _ if is_offset || name.contains('/') => Some(Self(Some(name.parse().ok()?))),
            _ => None,
        }
    }

    /// The region or the offset that Java means by `name`, which may also be like `PST` or `GMT+08:00`.
    pub fn spelt_out(name: &str) -> &str {
        let region = SHORT_NAMES.iter().find(|(short, _)| *short == name).map(|(_, region)| *region);
        let offset = || name.find(['+', '-']).filter(|_| !name.contains('/')).map(|sign| &name[sign..]);
        region.or_else(offset).unwrap_or(name)
    }

    fn offset_at(self, utc: NaiveDateTime) -> Option<FixedOffset> {
        let Some(zone) = self.0 else { return FixedOffset::east_opt(0) };
        Some(zone.offset_from_utc_datetime(&in_listed_year(utc)?).fix())
    }

    pub fn local(self, micros: i64) -> Option<NaiveDateTime> {
        let utc = DateTime::from_timestamp_micros(micros)?.naive_utc();
        utc.checked_add_offset(self.offset_at(utc)?)
    }

    /// A time that occurs twice is taken as the earlier. One that is skipped moves on by the gap's length.
    pub fn instant(self, local: NaiveDateTime) -> Option<i64> {
        let Some(zone) = self.0 else { return Some(local.and_utc().timestamp_micros()) };
        let offset = match zone.offset_from_local_datetime(&in_listed_year(local)?).earliest() {
            Some(offset) => offset.fix(),
            None => self.offset_at(local.checked_sub_signed(TimeDelta::days(1))?)?,
        };
        Some(local.checked_sub_offset(offset)?.and_utc().timestamp_micros())
    }

    /// Changes an instant's local time. Where the new time occurs twice, the instant's offset decides.
    pub fn adjust(
        self,
        micros: i64,
        change: impl FnOnce(NaiveDateTime) -> Option<NaiveDateTime>,
    ) -> Option<i64> {
        let before = self.local(micros)?;
        let after = change(before)?;
        let same_offset = micros.checked_add((after - before).num_microseconds()?)?;
        if self.local(same_offset)? == after { Some(same_offset) } else { self.instant(after) }
    }
}

/// `time`, or the same day in an earlier year with the same calendar.
fn in_listed_year(time: NaiveDateTime) -> Option<NaiveDateTime> {
    if time.year() <= LAST_LISTED_YEAR {
        return Some(time);
    }
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|first| (first.weekday(), first.leap_year()));
    time.with_year((0..LAST_LISTED_YEAR).rev().find(|&year| calendar(year) == calendar(time.year()))?)
}

pub(super) fn date_of(days: i64) -> Option<NaiveDate> {
    Some(DateTime::from_timestamp(days.checked_mul(86_400)?, 0)?.date_naive())
}

pub(super) fn days_of(date: NaiveDate) -> i64 {
    (date - DateTime::UNIX_EPOCH.date_naive()).num_days()
}

/// The zone of a time that names none. `None` is UTC.
pub fn session_zone(config: &ConfigOptions) -> Result<Option<Tz>> {
    let parse = |zone: &str| {
        zone.parse().map_err(|_| {
            invalid!("the time zone '{zone}' is unknown; SET TIME ZONE to one like 'Europe/Oslo'")
        })
    };
    config
        .execution
        .time_zone
        .as_deref()
        .filter(|zone| !matches!(*zone, "UTC" | "+00:00" | "Z"))
        .map(parse)
        .transpose()
}
