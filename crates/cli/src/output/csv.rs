//! Results as CSV.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::csv;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Output, PrintError, Printer};

#[derive(Default)]
pub struct Csv {
    has_begun: bool,
}

impl Printer for Csv {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Output<'_>) -> Result<(), PrintError> {
        let header = !std::mem::replace(&mut self.has_begun, true);
        Ok(out.write_data(&to_csv(batch, header)?)?)
    }
}

/// CSV has no nesting, so lists, structs and maps go as they would be shown.
fn to_csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>, ArrowError> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        let mut column = Arc::clone(column);
        if column.data_type().is_nested() {
            let shown = ArrayFormatter::try_new(&column, &FormatOptions::new().with_null("NULL"))?;
            let texts =
                (0..column.len()).map(|row| column.is_valid(row).then(|| shown.value(row).to_string()));
            let texts = Arc::new(texts.collect::<StringArray>()) as ArrayRef;
            drop(shown);
            column = texts;
        }
        columns.push((field.name().clone(), column));
    }
    let mut bytes = Vec::new();
    csv::WriterBuilder::new()
        .with_header(header)
        .build(&mut bytes)
        .write(&RecordBatch::try_from_iter(columns)?)?;
    Ok(bytes)
}
