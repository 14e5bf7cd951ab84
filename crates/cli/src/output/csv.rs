//! Results as CSV: exact, or for a spreadsheet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::csv;
use datafusion::arrow::error::ArrowError;
use insert_new_common::display::formatter;

use super::{Output, PrintError, Printer};

/// Without it, Excel takes a file for the system's legacy encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";
/// A spreadsheet runs a cell that starts with one of these as a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

pub struct Csv {
    is_for_spreadsheet: bool,
    has_begun: bool,
}

impl Printer for Csv {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Output<'_>) -> Result<(), PrintError> {
        // Several results may follow one another in one file.
        static IS_MARKED: AtomicBool = AtomicBool::new(false);
        let header = !std::mem::replace(&mut self.has_begun, true);
        let mut bytes = Vec::new();
        if self.is_for_spreadsheet && !out.is_terminal && !IS_MARKED.swap(true, Ordering::Relaxed) {
            bytes.extend(BYTE_ORDER_MARK.as_bytes());
        }
        csv::WriterBuilder::new().with_header(header).build(&mut bytes).write(&self.cells(batch)?)?;
        Ok(out.write_data(&bytes)?)
    }
}

impl Csv {
    pub fn exact() -> Self {
        Self { is_for_spreadsheet: false, has_begun: false }
    }

    pub fn for_spreadsheet() -> Self {
        Self { is_for_spreadsheet: true, has_begun: false }
    }

    /// CSV has no nesting, so lists, structs and maps go as they would be shown.
    fn cells(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let mut columns = Vec::new();
        for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
            let of = column.data_type();
            let is_plain =
                of.is_integer() || (!self.is_for_spreadsheet && (of.is_numeric() || of.is_string()));
            let cells = if is_plain { Arc::clone(column) } else { self.texts(column)? };
            columns.push((self.escaped(field.name().clone()), cells));
        }
        RecordBatch::try_from_iter(columns)
    }

    fn texts(&self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let shown = formatter(column)?;
        let nulls = column.logical_nulls();
        let text = |row| {
            let text = shown.value(row).to_string();
            // Unlike -1.5, -inf is no number to a spreadsheet.
            let is_number = column.data_type().is_numeric() && text.ends_with(|c: char| c.is_ascii_digit());
            if is_number { text } else { self.escaped(text) }
        };
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        Ok(Arc::new((0..column.len()).map(|row| is_valid(row).then(|| text(row))).collect::<StringArray>()))
    }

    fn escaped(&self, text: String) -> String {
        if self.is_for_spreadsheet && text.starts_with(FORMULA_STARTS) { format!("'{text}") } else { text }
    }
}
