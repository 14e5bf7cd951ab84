//! Builds one column of a primitive type from text, and notes the rows that do not fit.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanBuilder, Date32Builder, Float64Builder, Int64Builder, StringViewBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{FixedOffset, NaiveDate, NaiveDateTime};
use datafusion_insert_new::{Result, hooks};

use super::date::Moment;
use super::number::{Mark, Number};
use super::reading::Scalar;
use super::words::{Word, is_missing};

pub struct ScalarBuilder<'a> {
    reading: &'a Scalar,
    values: Values,
    /// The rows whose value did not fit.
    unfit: Vec<u32>,
}

enum Values {
    Text(StringViewBuilder),
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    Date(Date32Builder),
    Micros(TimestampMicrosecondBuilder),
    /// In the standard spelling, each with its row, for `INSERT NEW`'s own rules to convert.
    Respelt(StringViewBuilder, Vec<u32>),
}

impl<'a> ScalarBuilder<'a> {
    pub fn new(reading: &'a Scalar, rows: usize) -> Self {
        let values = match (&reading.data_type, reading.is_simple) {
            (DataType::Utf8View, _) => Values::Text(StringViewBuilder::with_capacity(rows)),
            (DataType::Boolean, _) => Values::Boolean(BooleanBuilder::with_capacity(rows)),
            (DataType::Int64, true) => Values::Integer(Int64Builder::with_capacity(rows)),
            (DataType::Float64, true) => Values::Float(Float64Builder::with_capacity(rows)),
            (DataType::Date32, true) => Values::Date(Date32Builder::with_capacity(rows)),
            (DataType::Timestamp(..), true) => {
                Values::Micros(TimestampMicrosecondBuilder::with_capacity(rows))
            }
            _ => Values::Respelt(StringViewBuilder::with_capacity(rows), Vec::with_capacity(rows)),
        };
        Self { reading, values, unfit: Vec::new() }
    }

    pub fn takes_text(&self) -> bool {
        matches!(self.values, Values::Text(_))
    }

    #[inline]
    pub fn push(&mut self, text: Option<&str>, row: u32) {
        self.push_marked(text, self.reading.mark, row);
    }

    #[inline]
    pub fn push_marked(&mut self, text: Option<&str>, mark: Mark, row: u32) {
        let Some(text) = text else { return self.push_null(row) };
        if self.try_push(text, mark, row).is_none() {
            if !is_missing(text) {
                self.unfit.push(row);
            }
            self.push_null(row);
        }
    }

    pub fn push_unfit(&mut self, row: u32) {
        self.unfit.push(row);
        self.push_null(row);
    }

    #[inline]
    fn try_push(&mut self, written: &str, mark: Mark, row: u32) -> Option<()> {
        let (text, reading) = (written.trim_ascii(), self.reading);
        match &mut self.values {
            Values::Text(values) => values.append_value(written),
            Values::Boolean(values) => values.append_value(match Word::parse(text) {
                Some(Word::Boolean(value, _)) => value,
                _ => ["0", "1"].iter().position(|digit| *digit == text)? == 1,
            }),
            Values::Integer(values) => values.append_value(Number::parse(text, mark)?.to_i64()?),
            // A long number would be read twice below.
            Values::Float(values)
                if text.len() > 16
                    && mark == Mark::Point
                    && let Ok(value @ f64::MIN..=f64::MAX) = text.parse() =>
            {
                values.append_value(value)
            }
            Values::Float(values) => values.append_value(match Number::parse(text, mark) {
                Some(number) => number.to_f64(text, mark).filter(|value| value.is_finite())?,
                None => not_finite(text)?,
            }),
            Values::Date(values) => values.append_value(time(text, reading)?.0.date().to_epoch_days()),
            Values::Micros(values) => {
                let (time, offset) = time(text, reading)?;
                values.append_value(
                    time.and_utc().timestamp_micros() - i64::from(offset.unwrap_or(0)) * 1_000_000,
                );
            }
            Values::Respelt(values, rows) => {
                values.append_value(respelt(text, mark, reading)?);
                rows.push(row);
            }
        }
        Some(())
    }

    fn push_null(&mut self, row: u32) {
        match &mut self.values {
            Values::Text(values) => values.append_null(),
            Values::Boolean(values) => values.append_null(),
            Values::Integer(values) => values.append_null(),
            Values::Float(values) => values.append_null(),
            Values::Date(values) => values.append_null(),
            Values::Micros(values) => values.append_null(),
            Values::Respelt(values, rows) => {
                values.append_null();
                rows.push(row);
            }
        }
    }

    /// Adds the rows that did not fit to `unfit`.
    pub fn finish(self, unfit: &mut Vec<u32>) -> Result<ArrayRef> {
        let Scalar { data_type, zone, is_key, .. } = self.reading;
        unfit.extend(self.unfit);
        Ok(match self.values {
            Values::Text(mut values) => Arc::new(values.finish()),
            Values::Boolean(mut values) => Arc::new(values.finish()),
            Values::Integer(mut values) => Arc::new(values.finish()),
            Values::Float(mut values) => Arc::new(values.finish()),
            Values::Date(mut values) => Arc::new(values.finish()),
            Values::Micros(mut values) => Arc::new(values.finish().with_data_type(data_type.clone())),
            Values::Respelt(mut values, rows) => {
                let texts: ArrayRef = Arc::new(values.finish());
                let values = match data_type {
                    // Only a guess has nanoseconds, which Delta and its conversions lack.
                    DataType::Timestamp(TimeUnit::Nanosecond, zoned) => {
                        let assumed = zone.filter(|_| zoned.is_some()).map(|zone| zone.to_string().into());
                        cast(&cast(&texts, &DataType::Timestamp(TimeUnit::Nanosecond, assumed))?, data_type)?
                    }
                    _ => hooks::convert(&texts, data_type, *zone, *is_key)?.0,
                };
                if values.null_count() > texts.null_count() {
                    unfit.extend(
                        (0..rows.len())
                            .filter(|&at| texts.is_valid(at) && values.is_null(at))
                            .map(|at| rows[at]),
                    );
                }
                values
            }
        })
    }
}

fn not_finite(text: &str) -> Option<f64> {
    if let Word::NotFinite(value) = Word::parse(text)? { Some(value) } else { None }
}

/// The time as written, and its offset from UTC.
#[inline]
fn time(text: &str, reading: &Scalar) -> Option<(NaiveDateTime, Option<i32>)> {
    let Some(moment) = Moment::parse(text) else {
        // 20260301 is a number, unless a date is asked for.
        let digits: u32 = (text.len() == 8 && !text.starts_with(['+', '0'])).then(|| text.parse().ok())??;
        let date = NaiveDate::from_ymd_opt((digits / 10_000).cast_signed(), digits / 100 % 100, digits % 100);
        return Some((date.filter(|_| (19_000_000..22_000_000).contains(&digits))?.into(), None));
    };
    let date = moment.date(reading.order)?;
    match moment.clock {
        Some(clock) => Some((date.and_time(clock.time?), clock.offset)),
        None => Some((date.into(), None)),
    }
}

fn respelt<'a>(text: &'a str, mark: Mark, reading: &Scalar) -> Option<Cow<'a, str>> {
    if reading.data_type.is_temporal() {
        let (time, offset) = time(text, reading)?;
        let offset = offset.and_then(FixedOffset::east_opt).map(|offset| offset.to_string());
        return Some(format!("{time:?}{}", offset.unwrap_or_default()).into());
    }
    match Number::parse(text, mark) {
        Some(number) if number.is_shortened(text) && (reading.is_key || !reading.data_type.is_floating()) => {
            None
        }
        Some(number) => Some(number.plain(text, mark)),
        None => {
            not_finite(text).filter(|_| reading.data_type.is_floating()).map(|value| value.to_string().into())
        }
    }
}
