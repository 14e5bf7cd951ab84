//! Builds the error for a rejected batch, with a few of the offending rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt32Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;

use super::Stored;
use crate::delta::Snapshot;
use crate::exec::Load;
use crate::exec::rows::{RowSet, numbered_schema, positions, select};
use crate::exec::spool::Spool;
use crate::keys::{KeyFilter, Keys};
use crate::{ColumnValue, Duplicates, Error, RejectedRow, Rejection, Result, Rule};

const EXAMPLES: usize = 3;
const LONGEST_VALUE: usize = 80;

pub(in crate::exec) fn conflict_reason(load: &Load) -> String {
    format!(
        "conflict: the key is already stored with another value of {}",
        load.column_names(&load.compared).join(" or ")
    )
}

pub(super) fn empty_source(load: &Load) -> Error {
    rejected(load, Rule::EmptySource, "the query gave no rows, and empty_source = 'reject'", 0, Vec::new())
}

/// Reports the rule that the earliest invalid row broke.
pub(super) async fn invalid_rows(load: &Load, held: &Spool, invalid: RowSet) -> Result<Error> {
    let (mut first_rule, mut rows) = (None, RowSet::new());
    let mut batches = select(held, invalid, vec![load.conformer.broken_at()]);
    while let Some(batch) = batches.try_next().await? {
        let broken =
            batch.column(0).as_primitive::<UInt32Type>().values().iter().zip(positions(&batch).values());
        rows.extend(
            broken.filter(|(rule, _)| *first_rule.get_or_insert(**rule) == **rule).map(|(_, row)| *row),
        );
    }
    let rule = &load.conformer.rules[first_rule.unwrap_or_default() as usize];
    let shown = rule.columns.iter().copied().filter(|column| !load.keys.contains(column)).collect_vec();
    let sample = sample(load, held, &rows).await?;
    let values = |columns: &[usize], row| {
        columns
            .iter()
            .map(|&column| value(load, column, sample.column(load.conformer.as_given_at(column)), row))
            .collect()
    };
    let example =
        |row| RejectedRow { key: values(&load.keys, row), incoming: values(&shown, row), stored: Vec::new() };
    Ok(rejected(load, rule.rule, &rule.reason, rows.len(), (0..sample.num_rows()).map(example).collect()))
}

pub(super) async fn duplicates(load: &Load, held: &Spool, rows: RowSet) -> Result<Error> {
    let reason = match load.policy.duplicates {
        Duplicates::Distinct => {
            "a new key repeats within the batch with other values, and duplicates = 'distinct'"
        }
        _ => "a new key repeats within the batch, and duplicates = 'reject'",
    };
    let sample = sample(load, held, &rows).await?;
    let example =
        |row| RejectedRow { key: key(load, &sample, row), incoming: Vec::new(), stored: Vec::new() };
    Ok(rejected(
        load,
        Rule::Duplicates,
        reason,
        rows.len(),
        (0..sample.num_rows()).map(example).dedup().collect(),
    ))
}

pub(super) async fn conflicts(
    load: &Load,
    held: &Spool,
    rows: RowSet,
    stored: &Stored,
    snapshot: &Snapshot,
) -> Result<Error> {
    let sample = sample(load, held, &rows).await?;
    let wanted = Keys::new(load.keys.iter().map(|&key| sample.column(key)))?;
    let found = Arc::new(Mutex::new(BTreeMap::<usize, RecordBatch>::new()));
    let (filter, finding, key_count) =
        (Arc::new(KeyFilter::new(wanted.clone())), Arc::clone(&found), load.keys.len());
    let look = move |batch: RecordBatch| {
        let (keys, mut found) = (Keys::new(&batch.columns()[..key_count])?, finding.lock());
        for example in 0..wanted.len() {
            if let Some(row) = (0..keys.len()).find(|&row| wanted.same(example, &keys, row)) {
                found.entry(example).or_insert_with(|| batch.slice(row, 1));
            }
        }
        Ok(found.len() < wanted.len())
    };
    // The rejection stands even if the stored rows can no longer be shown.
    if let Err(error) = stored.scan(&snapshot.files, &filter, look).await {
        log::debug!("cannot read the conflicting rows: {error}");
    }

    let mut examples = Vec::new();
    for row in 0..sample.num_rows() {
        let mut example =
            RejectedRow { key: key(load, &sample, row), incoming: Vec::new(), stored: Vec::new() };
        let stored = found.lock().get(&row).map(|stored| stored.columns()[key_count..].to_vec());
        for (&column, stored) in load.compared.iter().zip(stored.iter().flatten()) {
            if !Keys::new([stored])?.same(0, &Keys::new([sample.column(column)])?, row) {
                example.incoming.push(value(load, column, sample.column(column), row));
                example.stored.push(value(load, column, stored, 0));
            }
        }
        examples.push(example);
    }
    Ok(rejected(load, Rule::Conflicts, &conflict_reason(load), rows.len(), examples))
}

fn rejected(load: &Load, rule: Rule, reason: &str, rows: u64, examples: Vec<RejectedRow>) -> Error {
    let table_property = load.policy.property_of(rule.option()).cloned();
    Error::Rejected(Box::new(Rejection { rule, reason: reason.to_owned(), rows, examples, table_property }))
}

/// Every held column of the first few of `rows`.
async fn sample(load: &Load, held: &Spool, rows: &RowSet) -> Result<RecordBatch> {
    let columns = (0..load.conformer.schema.fields.len()).collect_vec();
    let schema = numbered_schema(&load.conformer.schema, &columns);
    let batches: Vec<_> = select(held, rows.iter().take(EXAMPLES).collect(), columns).try_collect().await?;
    Ok(concat_batches(&schema, &batches)?)
}

fn key(load: &Load, sample: &RecordBatch, row: usize) -> Vec<ColumnValue> {
    load.keys.iter().map(|&key| value(load, key, sample.column(key), row)).collect()
}

fn value(load: &Load, column: usize, array: &ArrayRef, row: usize) -> ColumnValue {
    let text = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))
        .map_or_else(|error| error.to_string(), |shown| shown.value(row).to_string());
    let printable = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    let mut shown: String = text.chars().take(LONGEST_VALUE).map(printable).collect();
    if text.chars().nth(LONGEST_VALUE).is_some() {
        shown += "...";
    }
    let value = match array.data_type() {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "NULL".to_owned(),
        quoted if quoted.is_string() || quoted.is_temporal() => format!("'{}'", shown.replace('\'', "''")),
        _ => shown,
    };
    ColumnValue { column: load.definition.columns[column].name().clone(), value }
}
