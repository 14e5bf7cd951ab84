//! The second pass over text: parses one chunk into a batch, and reports or quarantines its bad rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use datafusion_insert_new::Result;
use datafusion_insert_new::malformed::{MalformedRow, MalformedRows};
use itertools::Itertools;

use crate::error::{FileError, quoted};
use crate::input::Chunk;
use crate::layout::Layout;
use crate::plan::{ColumnPlan, FilePlan};
use crate::rows::{RowError, RowPosition, RowsBuilder};
use crate::values::ColumnBuilder;

pub const QUARANTINE_HINT: &str = "have INSERT NEW set such rows aside with OPTIONS (invalid_rows = 'quarantine', quarantine_table = '<path>')";

/// Bad rows are quarantined in batches, because their JSON can be many times their size.
const QUARANTINE_BATCH_ROWS: usize = 4096;

/// Bad rows go to `malformed`. Without it, the first one is an error.
pub fn read_chunk(
    plan: &FilePlan,
    layout: &Layout,
    chunk: &Chunk,
    malformed: Option<&MalformedRows>,
) -> Result<RecordBatch> {
    let file = plan.input.name.as_str();
    let text = chunk.text().map_err(|error| error.in_file(file))?;
    // Only a capacity hint: blank lines and indented JSON make the line count too high.
    let expected = (chunk.line_ends as usize + 1).min(text.len() / plan.columns.len().max(1) + 1);
    let builders = plan.columns.iter().filter_map(|column| match column {
        ColumnPlan::Text { column, spec, .. } => Some((*column, ColumnBuilder::new(spec, expected))),
        _ => None,
    });
    let mut rows = RowsBuilder {
        builders: builders.collect(),
        positions: Vec::with_capacity(expected),
        rejected: Vec::new(),
    };
    layout.read(chunk, &mut rows).map_err(|error| error.in_file(file))?;

    let RowsBuilder { builders, positions, mut rejected } = rows;
    let mut builders = builders.into_iter();
    let mut kept = vec![true; positions.len()];
    let mut arrays = Vec::<ArrayRef>::new();
    for (index, column) in plan.columns.iter().enumerate() {
        let mut bad_rows = Vec::new();
        match column {
            ColumnPlan::Text { .. } | ColumnPlan::Typed(_) => {
                arrays.extend(builders.next().map(|(_, builder)| builder.finish(&mut bad_rows)).transpose()?)
            }
            ColumnPlan::Constant(value) => arrays.push(repeated(value, positions.len())?),
            ColumnPlan::Line => arrays.push(Arc::new(Int64Array::from_iter_values(
                positions.iter().map(|position| position.line.cast_signed()),
            ))),
        }
        for row in bad_rows.into_iter().filter(|&row| std::mem::take(&mut kept[row as usize])) {
            let RowPosition { span, line } = &positions[row as usize];
            rejected.push((RowPosition { span: span.clone(), line: *line }, RowError::Value(index)));
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(positions.len()));
    let batch = RecordBatch::try_new_with_options(Arc::clone(&plan.schema), arrays, &options)?;
    rejected.sort_by_key(|(position, _)| position.span.start);
    match (rejected.first(), malformed) {
        (None, _) => Ok(batch),
        (Some((position, error)), None) => Err(FileError::at(
            position.line,
            error_message(plan, layout, &text[position.span.clone()], error),
        )
        .in_file(file)),
        (_, Some(malformed)) => {
            let describe = |(position, error): &(RowPosition, RowError)| MalformedRow {
                reason: reason(plan, error),
                json: match error {
                    RowError::Value(_) | RowError::NonData(_) => layout.to_json(&text[position.span.clone()]),
                    _ => serde_json::json!({ "text": &text[position.span.clone()] }).to_string(),
                },
                line: position.line,
                offset: chunk.offset + position.span.start as u64,
            };
            for some in rejected.chunks(QUARANTINE_BATCH_ROWS) {
                malformed.take(file, some.iter().map(describe).collect_vec())?;
            }
            Ok(filter_record_batch(&batch, &BooleanArray::from(kept))?)
        }
    }
}

pub fn repeated(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from_value(0, rows), None)?)
}

fn reason(plan: &FilePlan, error: &RowError) -> String {
    match error {
        RowError::Value(index) if let ColumnPlan::Text { rule, .. } = &plan.columns[*index] => rule.clone(),
        other => other.to_string(),
    }
}

fn error_message(plan: &FilePlan, layout: &Layout, record: &str, error: &RowError) -> String {
    let mut shown = record.to_owned();
    let function = plan.format.function();
    let fix = match error {
        RowError::Ragged { .. } => {
            format!("Correct it, give {function} the delimiter, skip, skip_last or pad_rows => true")
        }
        RowError::NonData(_) => {
            format!(
                "Say what it is with {function}(..., odd_rows => 'skip') or odd_rows => 'keep', give skip if it is the real header"
            )
        }
        RowError::Value(index) if let ColumnPlan::Text { column, .. } = &plan.columns[*index] => {
            shown = layout.value(record, *column).unwrap_or_default();
            format!("Correct it, give {function} other types, a decimal mark or a date_order")
        }
        _ => "Correct it".to_owned(),
    };
    format!("{}: {}. {fix}, or {QUARANTINE_HINT}", reason(plan, error), quoted(&shown))
}
