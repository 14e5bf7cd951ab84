//! Results as one JSON array, or as a line of JSON for each row.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, JsonArray, JsonFormat, LineDelimited, NullableEncoder, Writer,
    WriterBuilder, make_encoder,
};
use insert_new_common::json::AsText;

use super::{Output, PrintError, Printer};

pub struct Json<F: JsonFormat> {
    writer: Writer<Vec<u8>, F>,
    ending: &'static [u8],
}

impl Json<JsonArray> {
    pub fn array() -> Self {
        Self::new(b"\n")
    }
}

impl Json<LineDelimited> {
    pub fn lines() -> Self {
        Self::new(b"")
    }
}

impl<F: JsonFormat> Json<F> {
    fn new(ending: &'static [u8]) -> Self {
        let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Values));
        Self { writer: builder.build(Vec::new()), ending }
    }
}

impl<F: JsonFormat> Printer for Json<F> {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Output<'_>) -> Result<(), PrintError> {
        self.writer.write(&with_distinct_names(batch)?)?;
        out.write_data(self.writer.get_ref())?;
        self.writer.get_mut().clear();
        Ok(())
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result<(), PrintError> {
        self.writer.finish()?;
        Ok(out.write_data(&[self.writer.get_ref(), self.ending].concat())?)
    }
}

/// Most readers keep only one member of a name, so a second `a` becomes `a_1`.
fn with_distinct_names(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (schema, mut taken) = (batch.schema(), HashSet::new());
    let mut distinct = |name: &String| {
        let others =
            (1..).map(|copy| format!("{name}_{copy}")).filter(|other| schema.index_of(other).is_err());
        [name.clone()].into_iter().chain(others).find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    RecordBatch::try_from_iter(
        schema.fields.iter().map(|field| distinct(field.name())).zip(batch.columns().to_vec()),
    )
}

/// JSON has no number for NaN or infinity, and Arrow would write `null`. They go as text, as does
/// whatever else Arrow has no valid JSON for.
#[derive(Debug)]
struct Values;

impl EncoderFactory for Values {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static STOCK: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
        if !array.data_type().is_floating() {
            return AsText.make_default_encoder(field, array, options);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive().clone();
        let encoder = Float { values, finite: make_encoder(field, array, &STOCK)? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

struct Float<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl Encoder for Float<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values.value(row) {
            value if value.is_nan() => out.extend(br#""NaN""#),
            f64::INFINITY => out.extend(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend(br#""-Infinity""#),
            _ => self.finite.encode(row, out),
        }
    }
}
