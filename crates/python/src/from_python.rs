//! Python's values as Arrow columns, for lists of dicts, pandas's columns of objects, and parameters.
//!
//! Every value has a say in its column's type, so none is rounded or dropped to fit an earlier one.

use std::sync::Arc;

use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, FixedSizeBinaryArray, Float64Array, Int64Array,
    LargeBinaryArray, LargeListArray, LargeStringArray, NullArray, StructArray, TimestampMicrosecondArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Date32Type, Field};
use datafusion::common::ScalarValue;
use indexmap::IndexMap;
use insert_new_delta::expression::Digits;
use itertools::Itertools;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    IntoPyDict, PyBool, PyByteArray, PyBytes, PyDate, PyDateTime, PyDict, PyFloat, PyInt, PyList, PyMapping,
    PyString, PyTuple, PyType,
};
use pyo3_arrow::PyArray;

use crate::{uuids, value_error};

/// Also stops a list or a dict that holds itself.
const MAX_DEPTH: usize = 32;
const MAX_DECIMAL_DIGITS: u8 = 38;
/// Spark's for Python's decimals. With only the first batch's places, a new table would round the later ones.
const COLUMN_SCALE: i8 = 18;

type Cell<'py> = Option<Bound<'py, PyAny>>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bool,
    Int,
    Float,
    Decimal,
    Text,
    Uuid,
    Bytes,
    Date,
    NaiveTime,
    AwareTime,
    List,
    Dict,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Bool => "a bool",
            Self::Int => "an int",
            Self::Float => "a float",
            Self::Decimal => "a Decimal",
            Self::Text => "a str",
            Self::Uuid => "a UUID",
            Self::Bytes => "bytes",
            Self::Date => "a date",
            Self::NaiveTime => "a datetime without a time zone",
            Self::AwareTime => "a datetime with a time zone",
            Self::List => "a list",
            Self::Dict => "a dict",
        }
    }
}

/// The rows of a list of dicts. A key that a row lacks is NULL there.
pub fn records(rows: &Bound<'_, PyList>) -> PyResult<StructArray> {
    if let Some((at, row)) = rows.iter().enumerate().find(|(_, row)| row.cast::<PyMapping>().is_err()) {
        let found = row.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "a list of rows must hold dicts, but item {at} is a {found}"
        )));
    }
    structs(&rows.iter().map(Some).collect_vec(), "", 0)
}

/// A column with Arrow's C interface.
#[pyfunction]
pub fn column_of(name: &str, values: Vec<Cell<'_>>) -> PyResult<PyArray> {
    let values = column(values, name, 1)?;
    let field = field_of(name, &values);
    Ok(PyArray::new(values, field.into()))
}

pub fn scalar(name: &str, value: Bound<'_, PyAny>) -> PyResult<ScalarValue> {
    ScalarValue::try_from_array(&column(vec![Some(value)], name, 0)?, 0).map_err(value_error)
}

fn field_of(name: &str, values: &ArrayRef) -> Field {
    let field = Field::new(name, values.data_type().clone(), true);
    if matches!(field.data_type(), DataType::FixedSizeBinary(_)) { uuids::marked(field) } else { field }
}

/// `depth` is 0 for a parameter, and 1 for a column of a frame.
fn column(mut cells: Vec<Cell<'_>>, name: &str, depth: usize) -> PyResult<ArrayRef> {
    if depth > MAX_DEPTH {
        return Err(value_error(format!("'{name}' is nested more than {MAX_DEPTH} deep; flatten it")));
    }
    let mut common = None;
    for cell in &mut cells {
        let Some((kind, value)) = cell.take().map(|value| classify(value, name)).transpose()?.flatten()
        else {
            continue;
        };
        *cell = Some(value);
        common = Some(match (common.unwrap_or(kind), kind) {
            (earlier, _) if earlier == kind => kind,
            (Kind::Int, wider @ (Kind::Float | Kind::Decimal))
            | (wider @ (Kind::Float | Kind::Decimal), Kind::Int) => wider,
            (Kind::Uuid, Kind::Text) | (Kind::Text, Kind::Uuid) => Kind::Text,
            (earlier, _) => {
                let (earlier, later) = (earlier.name(), kind.name());
                return Err(PyTypeError::new_err(format!(
                    "'{name}' holds both {earlier} and {later}; give all its values one type"
                )));
            }
        });
    }
    Ok(match common {
        None => Arc::new(NullArray::new(cells.len())),
        Some(Kind::Bool) => Arc::new(BooleanArray::from(each(&cells, |value| value.extract::<bool>())?)),
        Some(Kind::Int) => match each(&cells, |value| value.extract::<i64>()) {
            Ok(integers) => Arc::new(Int64Array::from(integers)),
            Err(_) => decimals(&cells, name, 0)?,
        },
        Some(Kind::Float) => Arc::new(Float64Array::from(each(&cells, |value| float(value, name))?)),
        // A parameter keeps its own scale, as a literal does.
        Some(Kind::Decimal) if depth == 0 => decimals(&cells, name, 0)?,
        Some(Kind::Decimal) => decimals(&cells, name, COLUMN_SCALE).or_else(|_| decimals(&cells, name, 0))?,
        Some(Kind::Uuid) if depth == 1 => {
            let bytes = each(&cells, |value| value.getattr("bytes")?.extract::<[u8; 16]>())?;
            Arc::new(
                FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes.into_iter(), 16)
                    .map_err(value_error)?,
            )
        }
        Some(Kind::Text | Kind::Uuid) => {
            let text = |value: &Bound<'_, PyAny>| match value.is_instance_of::<PyString>() {
                true => value.extract::<PyBackedStr>(),
                false => value.str()?.extract(),
            };
            Arc::new(LargeStringArray::from_iter(each(&cells, text)?))
        }
        Some(Kind::Bytes) => {
            let bytes = each(&cells, |value| Ok(value.extract::<PyBackedBytes>()?))?;
            Arc::new(LargeBinaryArray::from_iter(bytes))
        }
        Some(Kind::Date) => {
            let days = each(&cells, |value| value.extract::<NaiveDate>().map(Date32Type::from_naive_date))?;
            Arc::new(Date32Array::from(days))
        }
        Some(kind @ (Kind::NaiveTime | Kind::AwareTime)) => {
            let times = TimestampMicrosecondArray::from(each(&cells, |value| microseconds(value, name))?);
            Arc::new(times.with_timezone_opt((kind == Kind::AwareTime).then_some("UTC")))
        }
        Some(Kind::List) => Arc::new(lists(&cells, name, depth)?),
        Some(Kind::Dict) => Arc::new(structs(&cells, &format!("{name}."), depth)?),
    })
}

/// A value's kind, and the value as a plain one of that kind. `None` for NULL.
fn classify<'py>(value: Bound<'py, PyAny>, name: &str) -> PyResult<Option<(Kind, Bound<'py, PyAny>)>> {
    static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    static UUID: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = value.py();
    let kind = if value.is_none() {
        return Ok(None);
    } else if value.is_instance_of::<PyBool>() {
        Kind::Bool
    } else if value.is_instance_of::<PyInt>() {
        Kind::Int
    } else if value.is_instance_of::<PyString>() {
        Kind::Text
    } else if value.is_instance_of::<PyFloat>() {
        Kind::Float
    } else if value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>() {
        Kind::Bytes
    } else if value.is_instance_of::<PyDateTime>() {
        // pandas's NaT is a datetime that differs from itself.
        if value.ne(&value)? {
            return Ok(None);
        }
        if value.call_method0("utcoffset")?.is_none() { Kind::NaiveTime } else { Kind::AwareTime }
    } else if value.is_instance_of::<PyDate>() {
        Kind::Date
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        Kind::List
    } else if value.is_instance(DECIMAL.import(py, "decimal", "Decimal")?)? {
        Kind::Decimal
    } else if value.is_instance(UUID.import(py, "uuid", "UUID")?)? {
        Kind::Uuid
    } else if value.cast::<PyMapping>().is_ok() {
        Kind::Dict
    } else {
        let found = value.get_type().fully_qualified_name()?.to_string();
        let numbers = ["numpy.int", "numpy.uint", "numpy.float16", "numpy.float32", "numpy.bool"];
        if numbers.iter().any(|start| found.starts_with(start)) {
            return classify(value.call_method0("item")?, name);
        }
        // pandas reads Parquet's lists as arrays.
        if found == "numpy.ndarray" {
            return Ok(Some((Kind::List, value)));
        }
        if found.starts_with("pandas") && found.ends_with("NAType") {
            return Ok(None);
        }
        return Err(PyTypeError::new_err(format!(
            "'{name}' holds a {found}, which has no column type; convert it to a str or a number first"
        )));
    };
    Ok(Some((kind, value)))
}

fn each<'py, T>(
    cells: &[Cell<'py>],
    convert: impl Fn(&Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<Option<T>>> {
    cells.iter().map(|cell| cell.as_ref().map(&convert).transpose()).collect()
}

fn nulls(cells: &[Cell<'_>]) -> Option<NullBuffer> {
    Some(cells.iter().map(Option::is_some).collect())
}

fn float(value: &Bound<'_, PyAny>, name: &str) -> PyResult<f64> {
    let float: f64 = value.extract()?;
    if value.is_instance_of::<PyInt>() && value.ne(float)? {
        return Err(value_error(format!(
            "'{name}' holds floats, and {value} would lose digits as one; use None for a missing int, or Decimal"
        )));
    }
    Ok(float)
}

fn decimals(cells: &[Cell<'_>], name: &str, least_scale: i8) -> PyResult<ArrayRef> {
    let unfit = |value: &Bound<'_, PyAny>| {
        value_error(format!(
            "'{name}' holds {value}, which does not fit a decimal column of {MAX_DECIMAL_DIGITS} digits; pass it as a str"
        ))
    };
    let digits = |value: &Bound<'_, PyAny>| Digits::parse(value.str()?.to_str()?).ok_or_else(|| unfit(value));
    let places = |value: &Bound<'_, PyAny>| match value.is_instance_of::<PyInt>() {
        true => Ok(0),
        false => {
            value.call_method0("as_tuple")?.getattr("exponent")?.extract::<i64>().map_err(|_| unfit(value))
        }
    };
    let least_exponent = each(cells, places)?.into_iter().flatten().min().unwrap_or(0);
    let scale = (-least_exponent).clamp(least_scale.into(), MAX_DECIMAL_DIGITS.into()) as i8;
    let unscaled = each(cells, |value| match digits(value)?.to_decimal(MAX_DECIMAL_DIGITS, scale) {
        Some((unscaled, true)) => Ok(unscaled),
        _ => Err(unfit(value)),
    })?;
    let decimals = Decimal128Array::from(unscaled).with_precision_and_scale(MAX_DECIMAL_DIGITS, scale);
    Ok(Arc::new(decimals.map_err(value_error)?))
}

fn microseconds(value: &Bound<'_, PyAny>, name: &str) -> PyResult<i64> {
    if let Some(nanoseconds) = value.getattr_opt("nanosecond")?
        && nanoseconds.is_truthy()?
    {
        return Err(value_error(format!(
            "'{name}' holds {value}, but Delta keeps microseconds; round it first"
        )));
    }
    let offset: Option<TimeDelta> = value.call_method0("utcoffset")?.extract()?;
    let without_zone = [("tzinfo", value.py().None())].into_py_dict(value.py())?;
    let local: NaiveDateTime = value.call_method("replace", (), Some(&without_zone))?.extract()?;
    Ok((local - offset.unwrap_or_default()).and_utc().timestamp_micros())
}

fn lists(cells: &[Cell<'_>], name: &str, depth: usize) -> PyResult<LargeListArray> {
    let lists = each(cells, |list| list.try_iter()?.map_ok(Some).collect::<PyResult<Vec<_>>>())?;
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let items = column(lists.into_iter().flatten().flatten().collect(), &format!("{name}[]"), depth + 1)?;
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    LargeListArray::try_new(field, offsets, items, nulls(cells)).map_err(value_error)
}

fn structs(cells: &[Cell<'_>], prefix: &str, depth: usize) -> PyResult<StructArray> {
    let mut members = IndexMap::<PyBackedStr, Vec<Cell<'_>>>::new();
    for (row, cell) in cells.iter().enumerate() {
        let Some(mapping) = cell else { continue };
        // A copy, since a dict that another thread changes cannot be iterated.
        let entries = PyDict::new(mapping.py());
        entries.update(mapping.cast::<PyMapping>()?)?;
        for (key, value) in entries {
            let key = key.extract().map_err(|_: PyErr| {
                PyTypeError::new_err(format!("the key {prefix}{key:?} cannot name a column; make it a str"))
            })?;
            members.entry(key).or_insert_with(|| vec![None; cells.len()])[row] = Some(value);
        }
    }
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (key, values) in members {
        let values = column(values, &format!("{prefix}{key}"), depth + 1)?;
        fields.push(field_of(&key, &values));
        columns.push(values);
    }
    StructArray::try_new_with_length(fields.into(), columns, nulls(cells), cells.len()).map_err(value_error)
}
