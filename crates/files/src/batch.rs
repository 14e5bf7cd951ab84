//! The second pass: parses one chunk into a batch, and reports or quarantines its bad rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use datafusion_insert_new::Result;
use datafusion_insert_new::hooks::{Unread, UnreadRow};
use itertools::Itertools;

use crate::input::{Chunk, count_lines};
use crate::plan::{FilePlan, Fill};
use crate::problem::{Problem, quoted};
use crate::rows::{Flaw, Place, Rows};
use crate::values::ColumnBuilder;

/// Refused rows grow many times over as they are described.
const DESCRIBED_AT_ONCE: usize = 4096;

/// Without `unread` to take them, the first refused row is an error.
pub fn read_chunk(plan: &FilePlan, chunk: &Chunk, unread: Option<&Unread>) -> Result<RecordBatch> {
    let file = plan.input.name.as_str();
    let text = chunk.text().map_err(|problem| problem.of(file))?;
    // Blank lines and indentation make lines a poor count of rows, so this is only a start.
    let expected = (count_lines(text.as_bytes()) as usize + 1).min(text.len() / plan.fills.len().max(1) + 1);
    let builders = plan.fills.iter().filter_map(|fill| match fill {
        Fill::Own { column, reading, .. } => Some((*column, ColumnBuilder::new(reading, expected))),
        _ => None,
    });
    let mut rows =
        Rows { builders: builders.collect(), places: Vec::with_capacity(expected), refused: Vec::new() };
    plan.layout.read(chunk, &mut rows).map_err(|problem| problem.of(file))?;

    let Rows { builders, places, mut refused } = rows;
    let (mut builders, mut kept, mut arrays) =
        (builders.into_iter(), vec![true; places.len()], Vec::<ArrayRef>::new());
    for (index, fill) in plan.fills.iter().enumerate() {
        let mut unfit = Vec::new();
        match fill {
            Fill::Own { .. } => {
                arrays.extend(builders.next().map(|(_, builder)| builder.finish(&mut unfit)).transpose()?)
            }
            Fill::Constant(value) => {
                arrays.push(take(value, &UInt32Array::from_value(0, places.len()), None)?)
            }
            Fill::Line => arrays.push(Arc::new(Int64Array::from_iter_values(
                places.iter().map(|place| place.line.cast_signed()),
            ))),
        }
        for row in unfit.into_iter().filter(|&row| std::mem::take(&mut kept[row as usize])) {
            let Place { span, line } = &places[row as usize];
            refused.push((Place { span: span.clone(), line: *line }, Flaw::Value(index)));
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(places.len()));
    let batch = RecordBatch::try_new_with_options(Arc::clone(&plan.schema), arrays, &options)?;
    refused.sort_by_key(|(place, _)| place.span.start);
    match (refused.first(), unread) {
        (None, _) => Ok(batch),
        (Some((place, flaw)), None) => {
            Err(Problem::at(place.line, complaint(plan, &text[place.span.clone()], flaw)).of(file))
        }
        (_, Some(unread)) => {
            let describe = |(place, flaw): &(Place, Flaw)| UnreadRow {
                reason: reason(plan, flaw),
                json: match flaw {
                    Flaw::Value(_) | Flaw::Odd(_) => plan.layout.to_json(&text[place.span.clone()]),
                    _ => serde_json::json!({ "text": &text[place.span.clone()] }).to_string(),
                },
                line: place.line,
                offset: chunk.offset + place.span.start as u64,
            };
            for some in refused.chunks(DESCRIBED_AT_ONCE) {
                unread.take(file, some.iter().map(describe).collect_vec())?;
            }
            Ok(filter_record_batch(&batch, &BooleanArray::from(kept))?)
        }
    }
}

fn reason(plan: &FilePlan, flaw: &Flaw) -> String {
    match flaw {
        Flaw::Value(index) if let Fill::Own { rule, .. } = &plan.fills[*index] => rule.clone(),
        other => other.to_string(),
    }
}

fn complaint(plan: &FilePlan, record: &str, flaw: &Flaw) -> String {
    const QUARANTINE: &str = "have INSERT NEW set such rows aside with OPTIONS (invalid_rows = 'quarantine', quarantine_table = '<path>')";
    let (mut shown, function) = (record.to_owned(), plan.format.function());
    let way_out = match flaw {
        Flaw::Ragged { .. } => {
            format!("Correct it, give {function} the delimiter, skip, skip_last or pad_rows => true")
        }
        Flaw::Odd(_) => {
            format!(
                "Say what it is with {function}(..., odd_rows => 'skip') or odd_rows => 'keep', give skip if it is the real header"
            )
        }
        Flaw::Value(index) if let Fill::Own { column, .. } = &plan.fills[*index] => {
            shown = plan.layout.value(record, *column).unwrap_or_default();
            format!("Correct it, give {function} other types, a decimal mark or a date_order")
        }
        _ => "Correct it".to_owned(),
    };
    format!("{}: {}. {way_out}, or {QUARANTINE}", reason(plan, flaw), quoted(&shown))
}
