//! The rows that a statement gave, held in memory.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion_insert_new::{Error, Results};
use futures::TryStreamExt;
use insert_new_common::display::formatter;
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::ffi::{ArrayIterator, to_schema_pycapsule, to_stream_pycapsule};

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
        let field = Arc::new(Field::new_struct("", self.schema.fields().clone(), false));
        let arrays =
            self.batches.clone().into_iter().map(|batch| Ok(Arc::new(StructArray::from(batch)) as ArrayRef));
        Ok(to_stream_pycapsule(py, Box::new(ArrayIterator::new(arrays, field)), None)?)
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
