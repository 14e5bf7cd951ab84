//! Makes a table of a frame, without copying its Arrow buffers.

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use insert_new_common::divide::assign_whole;
use insert_new_common::rows::{MAX_BATCH_BYTES, MAX_BATCH_ROWS, slices};
use itertools::Itertools;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyList};
use pyo3_arrow::ffi::{ArrayIterator, ArrayReader};
use pyo3_arrow::input::AnyArray;

use crate::from_python::records;
use crate::streams::Streams;

pub fn value_error(cause: impl Display) -> PyErr {
    PyValueError::new_err(cause.to_string())
}

/// `Frame` of `_frames.py`.
#[derive(FromPyObject)]
pub struct Frame<'py> {
    /// A list of dicts, the bytes of an Arrow IPC stream, or something with Arrow's C interface.
    start: Bound<'py, PyAny>,
    /// Further parts of those kinds.
    rest: Option<Bound<'py, PyIterator>>,
    is_stream: bool,
}

impl Frame<'_> {
    /// A scan of the frame.
    pub fn plan(self, name: &str, streams: &mut Streams) -> PyResult<LogicalPlan> {
        let py = self.start.py();
        let mut reader = Reader::new(arrays(&self.start)?, self.rest.map(Bound::unbind))?;
        let table: Arc<dyn TableProvider> = if self.is_stream {
            streams.add(name, reader)?
        } else {
            let batches: Vec<_> = std::iter::from_fn(|| reader.next_batch(py).transpose()).try_collect()?;
            if reader.schema.fields().is_empty() && batches.iter().all(|batch| batch.num_rows() == 0) {
                return LogicalPlanBuilder::empty(false).build().map_err(value_error);
            }
            Arc::new(MemTable::try_new(reader.schema, partitions(batches)).map_err(value_error)?)
        };
        let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None);
        scan.and_then(LogicalPlanBuilder::build).map_err(value_error)
    }
}

/// One run of rows for each core. A load reads the partitions in order, so the first row of a key stays first.
fn partitions(batches: Vec<RecordBatch>) -> Vec<Vec<RecordBatch>> {
    let batches =
        batches.into_iter().flat_map(|batch| slices(batch, MAX_BATCH_ROWS, MAX_BATCH_BYTES)).collect_vec();
    let rows = batches.iter().map(|batch| batch.num_rows() as u64).collect_vec();
    let parts = assign_whole(&rows, insert_new::resources::cores().min(batches.len()).max(1));
    parts.into_iter().map(|part| part.into_iter().map(|at| batches[at].clone()).collect()).collect()
}

type Arrays = Box<dyn ArrayReader + Send>;

fn arrays(part: &Bound<'_, PyAny>) -> PyResult<Arrays> {
    let (fields, arrays) = if let Ok(rows) = part.cast::<PyList>() {
        let rows = records(rows)?;
        (rows.fields().clone(), vec![rows])
    } else if let Ok(bytes) = part.cast::<PyBytes>() {
        let batches = StreamReader::try_new(bytes.as_bytes(), None).map_err(value_error)?;
        (
            batches.schema().fields().clone(),
            batches.map_ok(StructArray::from).try_collect().map_err(value_error)?,
        )
    } else {
        return part.extract::<AnyArray>()?.into_reader();
    };
    let arrays = arrays.into_iter().map(|rows| Ok(Arc::new(rows) as ArrayRef));
    Ok(Box::new(ArrayIterator::new(arrays, Arc::new(Field::new_struct("", fields, false)))))
}

/// Gives a frame's rows as record batches.
pub struct Reader {
    pub schema: SchemaRef,
    current: Arrays,
    rest: Option<Py<PyIterator>>,
}

impl Reader {
    fn new(current: Arrays, rest: Option<Py<PyIterator>>) -> PyResult<Self> {
        Ok(Self { schema: schema_of(&current)?, current, rest })
    }

    pub fn next_batch(&mut self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        loop {
            // The producer may need the GIL on a thread of its own.
            if let Some(rows) = py.detach(|| self.current.next()) {
                let rows = rows.map_err(|cause| value_error(format!("the frame cannot be read: {cause}")))?;
                return self.batch(&rows).map(Some);
            }
            let Some(part) = self.rest.as_ref().and_then(|rest| rest.bind(py).clone().next()) else {
                return Ok(None);
            };
            self.current = arrays(&part?)?;
            let found = schema_of(&self.current)?;
            if found != self.schema {
                return Err(value_error(format!(
                    "a stream with the columns ({}) gave a batch with ({}); give every batch the same columns",
                    columns(&self.schema),
                    columns(&found)
                )));
            }
        }
    }

    fn batch(&self, rows: &ArrayRef) -> PyResult<RecordBatch> {
        if rows.null_count() > 0 {
            return Err(value_error(
                "the frame is an array in which a whole row is null; drop those rows first",
            ));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            rows.as_struct().columns().to_vec(),
            &options,
        )
        .map_err(value_error)
    }

    /// The producer may wait for threads of its own that need the GIL.
    pub fn close(self, py: Python<'_>) {
        py.detach(|| drop(self.current));
    }
}

/// A library's metadata is left out, and so is its claim that a column holds no NULL: neither belongs in a new table.
fn schema_of(arrays: &Arrays) -> PyResult<SchemaRef> {
    let field = arrays.field();
    let DataType::Struct(fields) = field.data_type() else {
        return Err(PyTypeError::new_err(format!(
            "a frame has named columns, but this is one column of {}; put it in a table first",
            field.data_type()
        )));
    };
    let plain = fields.iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Ok(Arc::new(Schema::new(plain.collect_vec())))
}

fn columns(schema: &Schema) -> String {
    schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).join(", ")
}
