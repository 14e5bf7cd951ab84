//! The result of a statement that writes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion_insert_new::extension::CommandOutput;
use datafusion_insert_new::{Result, WriteOutcome};

/// One row of named counts and then the table's version, with the same counts in the outcome.
pub fn counts(counts: &[(&str, Option<usize>)], mut outcome: WriteOutcome) -> Result<CommandOutput> {
    let counts = counts.iter().map(|&(name, count)| (name, count.map(|count| count as u64)));
    outcome.counts.extend(counts.clone().filter_map(|(name, count)| Some((name.to_owned(), count?))));
    let column = |(name, value): (_, Option<u64>)| {
        (name, Arc::new(Int64Array::from(vec![value.map(u64::cast_signed)])) as ArrayRef)
    };
    let rows = RecordBatch::try_from_iter(counts.chain([("version", outcome.version)]).map(column))?;
    Ok(CommandOutput { rows: Some(rows), outcome: Some(outcome) })
}

/// For DDL, which gives no rows.
pub fn without_rows(outcome: WriteOutcome) -> CommandOutput {
    CommandOutput { rows: None, outcome: Some(outcome) }
}
