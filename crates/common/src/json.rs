//! Rows as JSON that is valid whatever they hold.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::ArrayFormatter;
use itertools::Itertools;
use serde_json::Value;

use crate::Result;
use crate::display::formatter;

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

/// Writes as text what Arrow's JSON would lose or garble: NaN, infinity, times beyond the calendar,
/// unions, and maps whose keys are not text.
#[derive(Debug)]
pub struct AsText;

struct TextEncoder<'a> {
    formatter: ArrayFormatter<'a>,
    is_float: bool,
}

impl EncoderFactory for AsText {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_float = array.data_type().is_floating();
        let is_text = match array.data_type() {
            DataType::Map(..) => !array.as_map().key_type().is_string(),
            DataType::Union(..) => true,
            other => is_float || other.is_temporal(),
        };
        if !is_text {
            return Ok(None);
        }
        let encoder = TextEncoder { formatter: formatter(array)?, is_float };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.logical_nulls())))
    }
}

impl Encoder for TextEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.formatter.value(row).to_string();
        let is_number = self.is_float && text.parse().is_ok_and(f64::is_finite);
        out.extend(if is_number { text } else { Value::from(text).to_string() }.bytes());
    }
}
