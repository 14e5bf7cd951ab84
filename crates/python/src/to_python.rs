//! Arrow columns as Python's values.
//!
//! pyo3-arrow's own conversion panics on an interval, and gives `None` for a time beyond the calendar.

use chrono::{DateTime, Datelike, NaiveTime, TimeDelta, Utc};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, UInt64Type};
use insert_new_common::display::formatter;
use itertools::Itertools;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::value_error;

type Values<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

/// Each row as a dict.
pub fn dicts<'py>(py: Python<'py>, rows: &StructArray) -> Values<'py> {
    if let Some(name) = rows.column_names().into_iter().duplicates().next() {
        return Err(value_error(format!(
            "a dict cannot hold two columns named '{name}'; rename one with AS"
        )));
    }
    let names: Vec<_> =
        rows.column_names().into_iter().map(|name| name.into_bound_py_any(py)).try_collect()?;
    let columns: Vec<_> = rows.columns().iter().map(|column| values(py, column)).try_collect()?;
    each(py, rows, |row| {
        let dict = PyDict::new(py);
        names.iter().zip(&columns).try_for_each(|(name, column)| dict.set_item(name, &column[row]))?;
        Ok(dict)
    })
}

fn values<'py>(py: Python<'py>, array: &dyn Array) -> Values<'py> {
    use DataType::*;
    let of = array.data_type();
    match of {
        Null => Ok(vec![py.None().into_bound(py); array.len()]),
        Boolean => each(py, array, |row| Ok(array.as_boolean().value(row))),
        Int64 => each(py, array, |row| Ok(array.as_primitive::<Int64Type>().value(row))),
        UInt64 => each(py, array, |row| Ok(array.as_primitive::<UInt64Type>().value(row))),
        Float64 => each(py, array, |row| Ok(array.as_primitive::<Float64Type>().value(row))),
        Utf8View => each(py, array, |row| Ok(array.as_string_view().value(row))),
        LargeBinary => each(py, array, |row| Ok(array.as_binary::<i64>().value(row))),
        _ if of.is_integer() => values(py, &cast(array, &Int64)?),
        _ if of.is_floating() => values(py, &cast(array, &Float64)?),
        Utf8 | LargeUtf8 => values(py, &cast(array, &Utf8View)?),
        Binary | BinaryView | FixedSizeBinary(_) => values(py, &cast(array, &LargeBinary)?),
        Dictionary(_, inner) => values(py, &cast(array, inner)?),
        RunEndEncoded(_, inner) => values(py, &cast(array, inner.data_type())?),
        Timestamp(_, Some(_)) => times(py, array, |time| time),
        Timestamp(_, None) => times(py, array, |time| time.naive_utc()),
        Date32 | Date64 => times(py, array, |time| time.date_naive()),
        Time32(_) | Time64(_) => {
            spans(py, &cast(array, &Time64(TimeUnit::Microsecond))?, |span| NaiveTime::MIN + span)
        }
        Duration(_) => spans(py, &cast(array, &Duration(TimeUnit::Microsecond))?, |span| span),
        LargeList(_) => each(py, array, |row| values(py, &array.as_list::<i64>().value(row))),
        List(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            values(py, &cast(array, &LargeList(item.clone()))?)
        }
        Struct(_) => dicts(py, array.as_struct()),
        Map(..) => each(py, array, |row| {
            let entries = array.as_map().value(row);
            Ok(values(py, entries.column(0))?.into_iter().zip(values(py, entries.column(1))?).collect_vec())
        }),
        Union(..) => each(py, array, |row| Ok(values(py, &array.as_union().value(row))?.pop())),
        _ => {
            let text = formatter(array).map_err(value_error)?;
            let class = if of.is_numeric() { ("decimal", "Decimal") } else { ("builtins", "str") };
            let class = py.import(class.0)?.getattr(class.1)?;
            each(py, array, |row| class.call1((text.value(row).to_string(),)))
        }
    }
}

fn each<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    array: &dyn Array,
    value: impl Fn(usize) -> PyResult<T>,
) -> Values<'py> {
    (0..array.len())
        .map(|row| array.is_valid(row).then(|| value(row)).transpose()?.into_bound_py_any(py))
        .collect()
}

fn cast(array: &dyn Array, to: &DataType) -> PyResult<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(value_error)
}

/// `array` counts microseconds.
fn spans<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    array: &dyn Array,
    value: impl Fn(TimeDelta) -> T,
) -> Values<'py> {
    let counts = cast(array, &DataType::Int64)?;
    each(py, array, |row| Ok(value(TimeDelta::microseconds(counts.as_primitive::<Int64Type>().value(row)))))
}

fn times<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    array: &dyn Array,
    value: impl Fn(DateTime<Utc>) -> T,
) -> Values<'py> {
    let (up, down) = match array.data_type() {
        DataType::Date32 => (86_400_000_000, 1),
        DataType::Timestamp(TimeUnit::Second, _) => (1_000_000, 1),
        DataType::Timestamp(TimeUnit::Microsecond, _) => (1, 1),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (1, 1_000),
        _ => (1_000, 1),
    };
    let stored = cast(array, &DataType::Int64)?;
    each(py, array, |row| {
        let microseconds = stored.as_primitive::<Int64Type>().value(row).div_euclid(down).checked_mul(up);
        let time = microseconds.and_then(DateTime::from_timestamp_micros);
        let time = time.filter(|time| (1..=9999).contains(&time.year()));
        time.map(&value).ok_or_else(|| {
            value_error("a date lies outside Python's years 1 to 9999; cast it to text, or use to_arrow()")
        })
    })
}
