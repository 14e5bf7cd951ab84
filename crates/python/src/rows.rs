//! The rows that a statement gave, held in memory.

use datafusion::arrow::array::{RecordBatch, StructArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion_insert_new::{Error, Results};
use futures::TryStreamExt;
use insert_new_common::display::formatter;
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::ffi::{to_schema_pycapsule, to_stream_pycapsule};

use crate::c_interface::arrays_of;
use crate::to_python::dicts;
use crate::value_error;

#[pyclass(module = "insert_new._native", frozen)]
pub struct Rows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl Rows {
    pub async fn collect(results: &mut Results) -> Result<Self, Error> {
        Ok(Self { schema: results.schema(), batches: results.try_collect().await? })
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn schema_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, self.schema.as_ref())?)
    }

    fn stream_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let parts = self.batches.iter().cloned().map(StructArray::from).collect();
        Ok(to_stream_pycapsule(py, arrays_of(self.schema.fields().clone(), parts), None)?)
    }

    fn dicts<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.batches.iter().map(|batch| dicts(py, &batch.clone().into())).flatten_ok().collect()
    }

    /// The first `limit` rows, spelt as the command spells them.
    fn cells(&self, limit: usize) -> PyResult<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for batch in &self.batches {
            let batch = batch.slice(0, batch.num_rows().min(limit - rows.len()));
            let columns: Vec<_> =
                batch.columns().iter().map(|column| formatter(column)).try_collect().map_err(value_error)?;
            let spell = |row| columns.iter().map(|column| column.value(row).to_string()).collect_vec();
            rows.extend((0..batch.num_rows()).map(spell));
        }
        Ok(rows)
    }
}
