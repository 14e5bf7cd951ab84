//! A frame's columns as the engine takes them: plain Arrow types that mean what they say.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayData, ArrayRef, AsArray, Decimal128Array, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use itertools::Itertools;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::uuids::{self, EXTENSION as UUID};
use crate::value_error;

const BOOL: &str = "arrow.bool8";
/// Its storage is its text, so it needs no conversion, at any depth.
const JSON: &str = "arrow.json";

/// A library's metadata is left out, and so is its claim that a column holds no NULL: neither belongs in a new table.
pub fn schema_of(rows: &Field) -> PyResult<SchemaRef> {
    let DataType::Struct(fields) = rows.data_type() else {
        return Err(PyTypeError::new_err(format!(
            "a frame has named columns, but this is one column of {}; put it in a table first",
            rows.data_type()
        )));
    };
    let plain = |field: &Field| {
        let data_type = match field.extension_type_name() {
            Some(UUID) => DataType::Utf8View,
            Some(BOOL) => DataType::Boolean,
            _ if let Some(extension) = foreign_type(field) => {
                return Err(PyTypeError::new_err(format!(
                    "column '{}' holds the extension type {extension}, whose meaning a table would lose; \
                     convert it to text, numbers or bytes first",
                    field.name()
                )));
            }
            _ => field.data_type().clone(),
        };
        Ok(Field::new(field.name(), data_type, true))
    };
    Ok(Arc::new(Schema::new(kept(fields).map(|(_, field)| plain(field)).collect::<PyResult<Vec<_>>>()?)))
}

pub fn uuid_columns(rows: &Field) -> Vec<String> {
    let DataType::Struct(fields) = rows.data_type() else { return Vec::new() };
    let uuids = kept(fields).filter(|(_, field)| field.extension_type_name() == Some(UUID));
    uuids.map(|(_, field)| field.name().clone()).collect()
}

/// `schema` is the [`schema_of`] the rows' field.
pub fn batch_of(rows: &ArrayRef, schema: &SchemaRef) -> PyResult<RecordBatch> {
    if rows.null_count() > 0 {
        return Err(value_error("the frame is an array in which a whole row is null; drop those rows first"));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let rows = rows.as_struct();
    let columns =
        kept(rows.fields()).map(|(at, field)| plain_column(rows.column(at), field)).try_collect()?;
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options).map_err(value_error)
}

/// All but the columns in which pyarrow keeps a pandas index that has no name.
fn kept(fields: &Fields) -> impl Iterator<Item = (usize, &Field)> {
    let is_index = |name: &str| name.starts_with("__index_level_") && name.ends_with("__");
    fields.iter().map(AsRef::as_ref).enumerate().filter(move |(_, field)| !is_index(field.name()))
}

fn foreign_type(field: &Field) -> Option<String> {
    let schema = Schema::new(vec![field.clone()]);
    let names = schema.flattened_fields().into_iter().filter_map(Field::extension_type_name);
    names.filter(|name| *name != JSON).map(str::to_owned).next()
}

fn plain_column(column: &ArrayRef, field: &Field) -> PyResult<ArrayRef> {
    match (field.extension_type_name(), column.as_fixed_size_binary_opt()) {
        (Some(UUID), Some(bytes)) => uuids::as_text(bytes),
        (Some(BOOL), _) => cast(column, &DataType::Boolean).map_err(value_error),
        _ if decimals_fit(&column.to_data()) => Ok(Arc::clone(column)),
        _ => Err(value_error(format!(
            "column '{}' holds a number with more digits than its decimal type; convert it to text first",
            field.name()
        ))),
    }
}

/// DuckDB calls a HUGEINT a `DECIMAL(38, 0)`, though it may have 39 digits.
fn decimals_fit(data: &ArrayData) -> bool {
    match data.data_type() {
        DataType::Decimal128(digits, _) => {
            Decimal128Array::from(data.clone()).validate_decimal_precision(*digits).is_ok()
        }
        _ => data.child_data().iter().all(decimals_fit),
    }
}
