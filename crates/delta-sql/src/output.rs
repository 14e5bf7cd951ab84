//! The result of a statement that writes, or of its `EXPLAIN`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::physical_plan::displayable;
use datafusion_insert_new::extension::CommandOutput;
use datafusion_insert_new::{Result, WriteOutcome};
use insert_new_common::nodes::Plan;

use crate::table::Version;

/// One row of named counts and then the table's version, with the same counts in the outcome.
pub fn counts(counts: &[(&str, u64)], mut outcome: WriteOutcome) -> Result<CommandOutput> {
    outcome.counts.extend(counts.iter().map(|&(name, count)| (name.to_owned(), count)));
    let column = |(name, value): (_, Option<u64>)| {
        (name, Arc::new(Int64Array::from(vec![value.map(u64::cast_signed)])) as ArrayRef)
    };
    let counts = counts.iter().map(|&(name, count)| (name, Some(count)));
    let rows = RecordBatch::try_from_iter(counts.chain([("version", outcome.version)]).map(column))?;
    Ok(CommandOutput { rows: Some(rows), outcome: Some(outcome) })
}

/// For DDL, which gives no rows.
pub fn without_rows(outcome: WriteOutcome) -> CommandOutput {
    CommandOutput { rows: None, outcome: Some(outcome) }
}

/// Rows of text, under these column `names`.
pub fn texts<const N: usize>(names: [&str; N], rows: &[[String; N]]) -> Result<CommandOutput> {
    let column = |(at, name)| {
        (
            name,
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row: &[String; N]| &row[at])))
                as ArrayRef,
        )
    };
    Ok(RecordBatch::try_from_iter(names.into_iter().enumerate().map(column))?.into())
}

pub fn plan_text(plan: &Plan) -> String {
    displayable(plan.as_ref()).indent(false).to_string()
}

/// In the columns of DataFusion's `EXPLAIN`: the commit, and then each of `steps` with its name.
pub fn explanation(
    operation: &str,
    version: &Version,
    details: &str,
    steps: Vec<(String, String)>,
) -> Result<CommandOutput> {
    let commit = format!("{operation}: table={}, version={}, {details}", version.table(), version.number());
    let rows: Vec<_> =
        [("commit".to_owned(), commit)].into_iter().chain(steps).map(<[String; 2]>::from).collect();
    texts(["plan_type", "plan"], &rows)
}
