//! Describes the rows that broke a rule.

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
use super::offence::{Broken, EXAMPLES, Example, Offence, Values};
use crate::Result;
use crate::delta::DataFile;
use crate::exec::Load;
use crate::exec::rows::{RowSet, numbered_schema, positions, select};
use crate::exec::spool::Spool;
use crate::keys::{KeyFilter, Keys};
use crate::rejection::excerpt;

const LONGEST_VALUE: usize = 80;

/// One offence for each rule that was broken.
pub(super) async fn invalid_rows(load: &Load, held: &Spool, invalid: RowSet) -> Result<Vec<Offence>> {
    let mut by_rule = BTreeMap::<u32, RowSet>::new();
    let mut batches = select(held, invalid, vec![load.conformer.broken_at()]);
    while let Some(batch) = batches.try_next().await? {
        let rules = batch.column(0).as_primitive::<UInt32Type>().values();
        for (&rule, &row) in rules.iter().zip(positions(&batch).values()) {
            by_rule.entry(rule).or_default().insert(row);
        }
    }
    let mut offences = Vec::new();
    for (rule, rows) in by_rule {
        let columns = load.conformer.rules[rule as usize].columns.iter().copied();
        let shown = columns.filter(|column| !load.keys.contains(column)).collect_vec();
        let sample = sample(load, held, &rows).await?;
        let values = |columns: &[usize], row| {
            let as_given = |column| sample.column(load.conformer.as_given_at(column));
            columns.iter().map(|&column| value(load, column, as_given(column), row)).collect()
        };
        let example = |row| Example {
            key: values(&load.keys, row),
            incoming: values(&shown, row),
            ..example(load, &sample, row)
        };
        let examples = (0..sample.num_rows()).map(example).collect();
        offences.push(Offence { broken: Broken::Row(rule), rows: rows.len(), examples });
    }
    Ok(offences)
}

pub(super) async fn duplicates(load: &Load, held: &Spool, rows: RowSet) -> Result<Offence> {
    let sample = sample(load, held, &rows).await?;
    let examples = (0..sample.num_rows()).map(|row| example(load, &sample, row)).collect();
    Ok(Offence { broken: Broken::Duplicates, rows: rows.len(), examples })
}

pub(super) async fn conflicts(
    load: &Load,
    held: &Spool,
    rows: RowSet,
    stored: &Stored,
    files: &[Arc<DataFile>],
) -> Result<Offence> {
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
    if let Err(error) = stored.scan(files, &filter, look).await {
        log::debug!("cannot read the conflicting rows: {error}");
    }

    let mut examples = Vec::new();
    for row in 0..sample.num_rows() {
        let mut example = example(load, &sample, row);
        let stored = found.lock().get(&row).map(|stored| stored.columns()[key_count..].to_vec());
        for (&column, stored) in load.compared.iter().zip(stored.iter().flatten()) {
            if !Keys::new([stored])?.same(0, &Keys::new([sample.column(column)])?, row) {
                example.incoming.push(value(load, column, sample.column(column), row));
                example.stored.push(value(load, column, stored, 0));
            }
        }
        examples.push(example);
    }
    Ok(Offence { broken: Broken::Conflicts, rows: rows.len(), examples })
}

/// Every held column of the first few of `rows`.
async fn sample(load: &Load, held: &Spool, rows: &RowSet) -> Result<RecordBatch> {
    let columns = (0..load.conformer.schema.fields.len()).collect_vec();
    let schema = numbered_schema(&load.conformer.schema, &columns);
    let batches: Vec<_> = select(held, rows.iter().take(EXAMPLES).collect(), columns).try_collect().await?;
    Ok(concat_batches(&schema, &batches)?)
}

fn example(load: &Load, sample: &RecordBatch, row: usize) -> Example {
    let key: Values = load.keys.iter().map(|&key| value(load, key, sample.column(key), row)).collect();
    Example { place: positions(sample).value(row).into(), key, ..Example::default() }
}

fn value(load: &Load, column: usize, array: &ArrayRef, row: usize) -> (String, String) {
    let text = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))
        .map_or_else(|error| error.to_string(), |shown| shown.value(row).to_string());
    let shown = excerpt(&text, LONGEST_VALUE);
    let value = match array.data_type() {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "NULL".to_owned(),
        quoted if quoted.is_string() || quoted.is_temporal() => format!("'{}'", shown.replace('\'', "''")),
        _ => shown,
    };
    (load.definition.columns[column].name().clone(), value)
}
