//! Builds one column of a primitive type from text, and notes the rows that do not fit.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanBuilder, Date32Builder, Float64Builder, Int64Builder, StringViewArray,
    StringViewBuilder, TimestampMicrosecondBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{FixedOffset, NaiveDate, NaiveDateTime};
use datafusion_insert_new::Result;
use insert_new_delta::write::Conversion;

use super::date::ParsedDate;
use super::keywords::{Keyword, is_missing};
use super::number::{DecimalMark, Number, debit};
use super::spec::ScalarSpec;

pub struct ScalarBuilder<'a> {
    spec: &'a ScalarSpec,
    values: Values,
    /// The rows whose value did not fit.
    bad_rows: Vec<u32>,
    /// The rows that hold one of the spec's placeholders.
    placeholders: Vec<(u32, &'a str)>,
}

enum Values {
    Text(StringViewBuilder),
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    Date(Date32Builder),
    Micros(TimestampMicrosecondBuilder),
    /// Values rewritten in standard notation, and their rows. `INSERT NEW`'s conversion rules cast them.
    Normalized(StringViewBuilder, Vec<u32>),
}

impl<'a> ScalarBuilder<'a> {
    pub fn new(spec: &'a ScalarSpec, rows: usize) -> Self {
        let values = match (&spec.data_type, spec.is_simple) {
            (DataType::Utf8View, _) => Values::Text(StringViewBuilder::with_capacity(rows)),
            (DataType::Boolean, _) => Values::Boolean(BooleanBuilder::with_capacity(rows)),
            (DataType::Int64, true) => Values::Integer(Int64Builder::with_capacity(rows)),
            (DataType::Float64, true) => Values::Float(Float64Builder::with_capacity(rows)),
            (DataType::Date32, true) => Values::Date(Date32Builder::with_capacity(rows)),
            (DataType::Timestamp(..), true) => {
                Values::Micros(TimestampMicrosecondBuilder::with_capacity(rows))
            }
            _ => Values::Normalized(StringViewBuilder::with_capacity(rows), Vec::with_capacity(rows)),
        };
        Self { spec, values, bad_rows: Vec::new(), placeholders: Vec::new() }
    }

    pub fn takes_text(&self) -> bool {
        matches!(self.values, Values::Text(_))
    }

    #[inline]
    pub fn push(&mut self, text: Option<&str>, row: u32) {
        self.push_marked(text, self.spec.mark, row);
    }

    #[inline]
    pub fn push_marked(&mut self, text: Option<&str>, mark: DecimalMark, row: u32) {
        let Some(text) = text else { return self.push_null(row) };
        if let Some(placeholder) = self.spec.placeholders.iter().find(|known| *known == text.trim_ascii()) {
            self.placeholders.push((row, placeholder));
            return self.push_null(row);
        }
        if self.try_push(text, mark, row).is_none() {
            self.push_unusual(text, mark, row);
        }
    }

    /// A debit, a spelling of NULL, or a bad value.
    #[cold]
    fn push_unusual(&mut self, text: &str, mark: DecimalMark, row: u32) {
        let amount = debit(text.trim_ascii()).filter(|_| self.spec.data_type.is_numeric());
        if amount.and_then(|amount| self.try_push(&format!("-{amount}"), mark, row)).is_none() {
            if !is_missing(text) {
                self.bad_rows.push(row);
            }
            self.push_null(row);
        }
    }

    pub fn push_bad_value(&mut self, row: u32) {
        self.bad_rows.push(row);
        self.push_null(row);
    }

    #[inline]
    fn try_push(&mut self, written: &str, mark: DecimalMark, row: u32) -> Option<()> {
        let text = written.trim_ascii();
        let spec = self.spec;
        match &mut self.values {
            Values::Text(values) => values.append_value(written),
            Values::Boolean(values) => values.append_value(match Keyword::parse(text) {
                Some(Keyword::Boolean(value, _)) => value,
                _ => ["0", "1"].iter().position(|digit| *digit == text)? == 1,
            }),
            Values::Integer(values) => values.append_value(Number::parse(text, mark)?.to_i64()?),
            // Fast path: `Number::parse` would scan a long number and then call `str::parse` anyway.
            Values::Float(values)
                if text.len() > 16
                    && mark == DecimalMark::Point
                    && let Ok(value @ f64::MIN..=f64::MAX) = text.parse() =>
            {
                values.append_value(value)
            }
            Values::Float(values) => values.append_value(match Number::parse(text, mark) {
                Some(number) => number.to_f64(text, mark).filter(|value| value.is_finite())?,
                None => not_finite(text)?,
            }),
            Values::Date(values) => values.append_value(time(text, spec)?.0.date().to_epoch_days()),
            Values::Micros(values) => {
                let (time, offset) = time(text, spec)?;
                values.append_value(
                    time.and_utc().timestamp_micros() - i64::from(offset.unwrap_or(0)) * 1_000_000,
                );
            }
            Values::Normalized(values, rows) => {
                values.append_value(normalize(text, mark, spec)?);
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
            Values::Normalized(values, rows) => {
                values.append_null();
                rows.push(row);
            }
        }
    }

    /// Adds the rows that did not fit to `bad_rows`.
    pub fn finish(mut self, bad_rows: &mut Vec<u32>) -> Result<ArrayRef> {
        if self.spec.placeholders.is_empty() {
            return self.finish_typed(bad_rows);
        }
        let placeholders = std::mem::take(&mut self.placeholders);
        let texts = cast(&self.finish_typed(bad_rows)?, &DataType::Utf8View)?;
        let mut texts: Vec<_> = texts.as_string_view().iter().collect();
        placeholders.into_iter().for_each(|(row, text)| texts[row as usize] = Some(text));
        Ok(Arc::new(StringViewArray::from(texts)))
    }

    fn finish_typed(self, bad_rows: &mut Vec<u32>) -> Result<ArrayRef> {
        let ScalarSpec { data_type, zone, is_key, .. } = self.spec;
        bad_rows.extend(self.bad_rows);
        Ok(match self.values {
            Values::Text(mut values) => Arc::new(values.finish()),
            Values::Boolean(mut values) => Arc::new(values.finish()),
            Values::Integer(mut values) => Arc::new(values.finish()),
            Values::Float(mut values) => Arc::new(values.finish()),
            Values::Date(mut values) => Arc::new(values.finish()),
            Values::Micros(mut values) => Arc::new(values.finish().with_data_type(data_type.clone())),
            Values::Normalized(mut values, rows) => {
                let texts: ArrayRef = Arc::new(values.finish());
                let values = match data_type {
                    // Cast with Arrow, since Delta's conversions lack nanoseconds. Only a guessed type has
                    // them.
                    DataType::Timestamp(TimeUnit::Nanosecond, zoned) => {
                        let assumed = zone.filter(|_| zoned.is_some()).map(|zone| zone.to_string().into());
                        cast(&cast(&texts, &DataType::Timestamp(TimeUnit::Nanosecond, assumed))?, data_type)?
                    }
                    _ => Conversion { zone: *zone, exact: *is_key }.apply(&texts, data_type)?.0,
                };
                if values.null_count() > texts.null_count() {
                    bad_rows.extend(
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
    if let Keyword::NotFinite(value) = Keyword::parse(text)? { Some(value) } else { None }
}

/// The time as written, and its offset from UTC.
#[inline]
fn time(text: &str, spec: &ScalarSpec) -> Option<(NaiveDateTime, Option<i32>)> {
    let Some(parsed) = ParsedDate::parse(text) else {
        // 20260301 is a number, unless a date is asked for.
        let digits: u32 = (text.len() == 8 && !text.starts_with(['+', '0'])).then(|| text.parse().ok())??;
        let date = NaiveDate::from_ymd_opt((digits / 10_000).cast_signed(), digits / 100 % 100, digits % 100);
        return Some((date.filter(|_| (19_000_000..22_000_000).contains(&digits))?.into(), None));
    };
    let date = parsed.date(spec.order)?;
    match parsed.time_of_day {
        Some(time_of_day) => Some((date.and_time(time_of_day.time?), time_of_day.offset)),
        None => Some((date.into(), None)),
    }
}

fn normalize<'a>(text: &'a str, mark: DecimalMark, spec: &ScalarSpec) -> Option<Cow<'a, str>> {
    if spec.data_type.is_temporal() {
        let (time, offset) = time(text, spec)?;
        let offset = offset.and_then(FixedOffset::east_opt).map(|offset| offset.to_string());
        return Some(format!("{time:?}{}", offset.unwrap_or_default()).into());
    }
    match Number::parse(text, mark) {
        Some(number) if number.is_shortened(text) && (spec.is_key || !spec.data_type.is_floating()) => None,
        Some(number) => Some(number.plain(text, mark)),
        None => {
            not_finite(text).filter(|_| spec.data_type.is_floating()).map(|value| value.to_string().into())
        }
    }
}
