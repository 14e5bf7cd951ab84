//! Describes the rows that broke a rule.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt32Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use insert_new_common::excerpt;
use insert_new_common::keys::Keys;
use insert_new_common::rows::{RowSet, numbered_schema, positions, select};
use insert_new_common::spill::SpillBuffer;
use insert_new_delta::log::DataFile;
use itertools::Itertools;
use parking_lot::Mutex;

use super::filter::KeyFilter;
use super::snapshot_side::SnapshotSide;
use super::violation::{EXAMPLES, Example, Values, ViolatedRule, Violation};
use crate::Result;
use crate::resolved::ResolvedInsert;

const MAX_VALUE: usize = 80;

/// One violation for each rule that was broken.
pub async fn row_violations(
    insert: &ResolvedInsert,
    held: &SpillBuffer,
    invalid: RowSet,
) -> Result<Vec<Violation>> {
    let mut by_rule = BTreeMap::<u32, RowSet>::new();
    let mut batches = select(held, invalid, vec![insert.conformer.violation_at()]);
    while let Some(batch) = batches.try_next().await? {
        let rules = batch.column(0).as_primitive::<UInt32Type>().values();
        for (&rule, &row) in rules.iter().zip(positions(&batch).values()) {
            by_rule.entry(rule).or_default().insert(row);
        }
    }
    let mut violations = Vec::new();
    for (rule, rows) in by_rule {
        let columns = insert.conformer.rules[rule as usize].columns.iter().copied();
        let shown = columns.filter(|column| !insert.keys.contains(column)).collect_vec();
        let sample = sample(insert, held, &rows).await?;
        let values = |columns: &[usize], row| {
            let as_given = |column| sample.column(insert.conformer.as_given_at(column));
            columns.iter().map(|&column| value(insert, column, as_given(column), row)).collect()
        };
        let example = |row| Example {
            key: values(&insert.keys, row),
            incoming: values(&shown, row),
            ..example(insert, &sample, row)
        };
        let examples = (0..sample.num_rows()).map(example).collect();
        violations.push(Violation { broken: ViolatedRule::Row(rule), rows: rows.len(), examples });
    }
    Ok(violations)
}

pub async fn duplicate_violation(
    insert: &ResolvedInsert,
    held: &SpillBuffer,
    rows: RowSet,
) -> Result<Violation> {
    let sample = sample(insert, held, &rows).await?;
    let examples = (0..sample.num_rows()).map(|row| example(insert, &sample, row)).collect();
    Ok(Violation { broken: ViolatedRule::Duplicates, rows: rows.len(), examples })
}

pub async fn conflict_violation(
    insert: &ResolvedInsert,
    held: &SpillBuffer,
    rows: RowSet,
    stored: &SnapshotSide,
    files: &[Arc<DataFile>],
) -> Result<Violation> {
    let sample = sample(insert, held, &rows).await?;
    let as_compared = |column| sample.column(insert.conformer.compared_at(column));
    let wanted = Keys::new(insert.keys.iter().map(|&key| as_compared(key)))?;
    let found = Arc::new(Mutex::new(BTreeMap::<usize, RecordBatch>::new()));
    let filter = Arc::new(KeyFilter::new(wanted.clone()));
    let finding = Arc::clone(&found);
    let key_count = insert.keys.len();
    let find_examples = move |batch: RecordBatch| {
        let keys = Keys::new(&batch.columns()[..key_count])?;
        let mut found = finding.lock();
        for example in 0..wanted.len() {
            if let Some(row) = (0..keys.len()).find(|&row| wanted.same(example, &keys, row)) {
                found.entry(example).or_insert_with(|| batch.slice(row, 1));
            }
        }
        Ok(found.len() < wanted.len())
    };
    // The rejection stands even if the stored rows can no longer be shown.
    if let Err(error) = stored.scan(files, &filter, find_examples).await {
        log::debug!("cannot read the conflicting rows: {error}");
    }

    let mut examples = Vec::new();
    for row in 0..sample.num_rows() {
        let mut example = example(insert, &sample, row);
        let stored = found.lock().get(&row).map(|stored| stored.columns()[key_count..].to_vec());
        for (&column, stored) in insert.compared.iter().zip(stored.iter().flatten()) {
            if !Keys::new([stored])?.same(0, &Keys::new([as_compared(column)])?, row) {
                example.incoming.push(value(insert, column, sample.column(column), row));
                example.stored.push(value(insert, column, stored, 0));
            }
        }
        examples.push(example);
    }
    Ok(Violation { broken: ViolatedRule::Conflicts, rows: rows.len(), examples })
}

/// Every held column of the first few of `rows`.
async fn sample(insert: &ResolvedInsert, held: &SpillBuffer, rows: &RowSet) -> Result<RecordBatch> {
    let columns = (0..insert.conformer.schema.fields.len()).collect_vec();
    let schema = numbered_schema(&insert.conformer.schema, &columns);
    let batches: Vec<_> = select(held, rows.iter().take(EXAMPLES).collect(), columns).try_collect().await?;
    Ok(concat_batches(&schema, &batches)?)
}

fn example(insert: &ResolvedInsert, sample: &RecordBatch, row: usize) -> Example {
    let key: Values = insert.keys.iter().map(|&key| value(insert, key, sample.column(key), row)).collect();
    Example { place: positions(sample).value(row).into(), key, ..Example::default() }
}

fn value(insert: &ResolvedInsert, column: usize, array: &ArrayRef, row: usize) -> (String, String) {
    (insert.metadata.columns[column].name().clone(), as_sql(array, row))
}

/// The values in `columns` of the first few of `rows`.
pub(super) async fn first_values(
    held: &SpillBuffer,
    rows: &RowSet,
    columns: Vec<usize>,
) -> Result<Vec<Values>> {
    let count = columns.len();
    let batches: Vec<_> = select(held, rows.iter().take(EXAMPLES).collect(), columns).try_collect().await?;
    let values = |batch: &RecordBatch, row| {
        let fields = batch.schema_ref().fields.iter().zip(batch.columns()).take(count);
        fields.map(|(field, array)| (field.name().clone(), as_sql(array, row))).collect()
    };
    Ok(batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| values(batch, row))).collect())
}

fn as_sql(array: &ArrayRef, row: usize) -> String {
    let text = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))
        .map_or_else(|error| error.to_string(), |shown| shown.value(row).to_string());
    let shown = excerpt(&text, MAX_VALUE);
    match array.data_type() {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "NULL".to_owned(),
        quoted if quoted.is_string() || quoted.is_temporal() => format!("'{}'", shown.replace('\'', "''")),
        _ => shown,
    }
}
