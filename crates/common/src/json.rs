//! Rows as JSON, for the quarantine table.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, Int64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use serde_json::Value;

use crate::Result;

static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(AsText))
});

/// A function from a row's number to its members, such as `"id":1`, one for each of `fields`.
pub fn json_members<'a>(
    fields: &'a Fields,
    columns: &'a [ArrayRef],
) -> Result<impl FnMut(usize) -> Vec<String>> {
    let encoders = fields.iter().zip(columns).map(|(field, column)| make_encoder(field, column, &OPTIONS));
    let mut encoders: Vec<_> = encoders.try_collect()?;
    let names = fields.iter().map(|field| Value::from(field.name().as_str()).to_string()).collect_vec();
    Ok(move |row| {
        let member = |(name, encoder): (&String, &mut NullableEncoder<'_>)| {
            let mut json = format!("{name}:").into_bytes();
            if encoder.is_null(row) {
                json.extend(b"null")
            } else {
                encoder.encode(row, &mut json)
            }
            String::from_utf8_lossy(&json).into_owned()
        };
        names.iter().zip(&mut encoders).map(member).collect()
    })
}

/// Writes what Arrow's JSON would lose: NaN, infinity, times beyond the calendar, and maps whose
/// keys are not text.
#[derive(Debug)]
struct AsText;

struct TextEncoder<'a> {
    formatter: ArrayFormatter<'a>,
    is_float: bool,
    /// The integers behind a date or a timestamp, written if it cannot be formatted.
    counts: Option<ArrayRef>,
}

impl EncoderFactory for AsText {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_float = array.data_type().is_floating();
        let is_time =
            matches!(array.data_type(), DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
        if !is_float && !is_time && array.as_map_opt().is_none_or(|map| map.key_type().is_string()) {
            return Ok(None);
        }
        const FORMAT: FormatOptions<'static> = FormatOptions::new().with_null("NULL");
        let counts = is_time.then(|| cast(array, &DataType::Int64)).transpose()?;
        let encoder = TextEncoder { formatter: ArrayFormatter::try_new(array, &FORMAT)?, is_float, counts };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.logical_nulls())))
    }
}

impl Encoder for TextEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.formatter.value(row).try_to_string().unwrap_or_else(|error| match &self.counts {
            Some(counts) => counts.as_primitive::<Int64Type>().value(row).to_string(),
            None => error.to_string(),
        });
        let is_number = self.is_float && text.parse().is_ok_and(f64::is_finite);
        out.extend(if is_number { text } else { Value::from(text).to_string() }.bytes());
    }
}
