//! Makes a table of a frame, without copying its Arrow buffers.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StructArray};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use insert_new_common::divide::assign_whole;
use insert_new_common::rows::{MAX_BATCH_BYTES, MAX_BATCH_ROWS, slices};
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyList};

use crate::c_interface::{Arrays, arrays_of, import};
use crate::columns::{batch_of, schema_of, uuid_columns};
use crate::from_python::records;
use crate::streams::Streams;
use crate::{unreadable, value_error};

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
    /// A scan of the frame, and the names of its columns of UUIDs.
    pub fn plan(self, name: &str, streams: &mut Streams) -> PyResult<(LogicalPlan, Vec<String>)> {
        let py = self.start.py();
        let mut reader = Reader::new(arrays(&self.start)?, self.rest.map(Bound::unbind))?;
        let uuids = uuid_columns(&reader.current.field());
        let table: Arc<dyn TableProvider> = if self.is_stream {
            streams.add(name, reader)?
        } else {
            let batches: Vec<_> = std::iter::from_fn(|| reader.next_batch(py).transpose()).try_collect()?;
            if reader.schema.fields().is_empty() && batches.iter().all(|batch| batch.num_rows() == 0) {
                return Ok((LogicalPlanBuilder::empty(false).build().map_err(value_error)?, uuids));
            }
            Arc::new(MemTable::try_new(reader.schema, partitions(batches)).map_err(value_error)?)
        };
        let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None);
        Ok((scan.and_then(LogicalPlanBuilder::build).map_err(value_error)?, uuids))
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

fn arrays(part: &Bound<'_, PyAny>) -> PyResult<Arrays> {
    if let Ok(rows) = part.cast::<PyList>() {
        let rows = records(rows)?;
        Ok(arrays_of(rows.fields().clone(), vec![rows]))
    } else if let Ok(bytes) = part.cast::<PyBytes>() {
        let batches = StreamReader::try_new(bytes.as_bytes(), None).map_err(value_error)?;
        let fields = batches.schema().fields().clone();
        Ok(arrays_of(fields, batches.map_ok(StructArray::from).try_collect().map_err(value_error)?))
    } else {
        import(part)
    }
}

/// Gives a frame's rows as record batches.
pub struct Reader {
    pub schema: SchemaRef,
    current: Arrays,
    rest: Option<Py<PyIterator>>,
}

impl Reader {
    fn new(current: Arrays, rest: Option<Py<PyIterator>>) -> PyResult<Self> {
        Ok(Self { schema: schema_of(&current.field())?, current, rest })
    }

    pub fn next_batch(&mut self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        loop {
            // The producer may need the GIL on a thread of its own.
            if let Some(rows) = py.detach(|| self.current.next()) {
                return batch_of(&rows.map_err(unreadable)?, &self.schema).map(Some);
            }
            let Some(part) = self.rest.as_ref().and_then(|rest| rest.bind(py).clone().next()) else {
                return Ok(None);
            };
            self.current = arrays(&part?)?;
            let found = schema_of(&self.current.field())?;
            if found != self.schema {
                return Err(value_error(format!(
                    "a stream with the columns ({}) gave a batch with ({}); give every batch the same columns",
                    columns(&self.schema),
                    columns(&found)
                )));
            }
        }
    }

    /// The producer may wait for threads of its own that need the GIL.
    pub fn close(self, py: Python<'_>) {
        py.detach(|| drop(self.current));
    }
}

fn columns(schema: &Schema) -> String {
    schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).join(", ")
}
