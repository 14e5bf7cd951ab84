//! The second pass over Parquet and Arrow: converts one batch to the query's types, and reports or
//! quarantines its bad rows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion_insert_new::Result;
use datafusion_insert_new::malformed::{MalformedRow, MalformedRows};
use insert_new_common::json::json_members;
use insert_new_delta::write::{Conversion, conversion_reason};
use itertools::Itertools;
use uuid::Uuid;

use crate::batch::{QUARANTINE_HINT, repeated};
use crate::columnar::StoredRows;
use crate::error::{FileError, quoted};
use crate::plan::{ColumnPlan, FilePlan, TypedColumn};

/// The file's columns that are to be read, ascending. A row that is set aside must be whole.
pub fn columns_to_read(plan: &FilePlan, malformed: Option<&MalformedRows>) -> Vec<usize> {
    if malformed.is_some() && plan.may_reject() {
        return (0..plan.width).collect();
    }
    typed_columns(plan).map(|typed| typed.column).sorted().collect()
}

pub fn typed_columns(plan: &FilePlan) -> impl Iterator<Item = &TypedColumn> {
    plan.columns
        .iter()
        .filter_map(|column| if let ColumnPlan::Typed(typed) = column { Some(typed) } else { None })
}

/// `rows` has the file's columns `read`. Bad rows go to `malformed`. Without it, the first one is an error.
pub fn convert_rows(
    plan: &FilePlan,
    read: &[usize],
    rows: StoredRows,
    malformed: Option<&MalformedRows>,
) -> Result<RecordBatch> {
    let StoredRows { batch, positions, rounded } = rows;
    let len = batch.num_rows();
    let numbers = || positions.iter().cloned().flatten().map(|position| position + 1);
    let mut arrays = Vec::new();
    // For each row, the first column that refuses it, and that column's value.
    let mut rejected = Vec::new();
    for (column, field) in plan.columns.iter().zip(&plan.schema.fields) {
        arrays.push(match column {
            ColumnPlan::Typed(typed) => {
                let stored = batch.column(read.partition_point(|&at| at < typed.column));
                let (converted, unfit) = convert(typed, stored, field.data_type())?;
                let rounded =
                    rounded.iter().filter(|(column, _)| *column == typed.column).map(|(_, rows)| rows);
                let bad_rows = unfit.iter().chain(rounded).flat_map(BooleanBuffer::set_indices);
                rejected.extend(bad_rows.map(|row| (row, field, typed.is_key, stored)));
                converted
            }
            ColumnPlan::Constant(value) => repeated(value, len)?,
            ColumnPlan::Line | ColumnPlan::Text { .. } => {
                Arc::new(Int64Array::from_iter_values(numbers().map(u64::cast_signed)))
            }
        });
    }
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    let converted = RecordBatch::try_new_with_options(Arc::clone(&plan.schema), arrays, &options)?;
    rejected.sort_by_key(|(row, ..)| *row);
    rejected.dedup_by_key(|(row, ..)| *row);
    let Some(&(first, field, is_key, stored)) = rejected.first() else { return Ok(converted) };
    let (file, numbers) = (&plan.input.name, numbers().collect_vec());
    let Some(malformed) = malformed else {
        let (number, reason) = (numbers[first], conversion_reason(field, is_key));
        let (value, function) = (quoted(&array_value_to_string(stored, first)?), plan.format.function());
        let message = format!(
            "in row {number}, {reason}: {value}. Correct it, give {function} other types, or {QUARANTINE_HINT}"
        );
        return Err(FileError::new(message).in_file(file));
    };
    let mut members_of = json_members(&batch.schema_ref().fields, batch.columns())?;
    let mut kept = vec![true; len];
    let mut set_aside = Vec::new();
    for (row, field, is_key, _) in rejected {
        kept[row] = false;
        set_aside.push(MalformedRow {
            reason: conversion_reason(field, is_key),
            json: format!("{{{}}}", members_of(row).join(",")),
            line: numbers[row],
            offset: numbers[row],
        });
    }
    malformed.take(file, set_aside)?;
    Ok(filter_record_batch(&converted, &BooleanArray::from(kept))?)
}

/// The column in the type `to`, and the rows that did not fit.
fn convert(
    column: &TypedColumn,
    array: &ArrayRef,
    to: &DataType,
) -> Result<(ArrayRef, Option<BooleanBuffer>)> {
    if array.data_type() == to {
        return Ok((Arc::clone(array), None));
    }
    if column.stored.is_all_null {
        // A value that the footer did not own up to must not vanish.
        let values =
            array.logical_nulls().map_or_else(|| BooleanBuffer::new_set(array.len()), NullBuffer::into_inner);
        return Ok((new_null_array(to, array.len()), Some(values)));
    }
    if let Some(uuids) = array.as_fixed_size_binary_opt().filter(|_| column.stored.is_uuid && to.is_string())
    {
        let texts = uuids.iter().map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string()));
        return Ok((cast(&texts.collect::<StringViewArray>(), to)?, None));
    }
    let (converted, unfit) = Conversion { zone: column.zone, exact: column.is_exact }.apply(array, to)?;
    Ok((converted, Some(unfit)))
}
