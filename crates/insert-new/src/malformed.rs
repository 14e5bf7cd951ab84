//! Rows that a file reader could not make sense of, on their way to the quarantine table.
//!
//! They bypass the query, which could filter or join them away, through an extension of the task context.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::execution::TaskContext;
use insert_new_common::memory::MemoryShare;
use insert_new_common::spill::{SpillBuffer, SpillBufferWriter};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::Result;

/// A row of a file that is ragged or has a bad value.
#[derive(Debug)]
pub struct MalformedRow {
    /// The rule and the column, the same for every row that breaks it.
    pub reason: String,
    /// The row as JSON.
    pub json: String,
    /// Counted from 1.
    pub line: u64,
    /// Tells it from the other rows of its file.
    pub offset: u64,
}

/// Collects malformed rows while a statement runs under `invalid_rows = 'quarantine'`.
pub struct MalformedRows(Mutex<Collected>);

struct Collected {
    writer: Option<SpillBufferWriter>,
    /// The rows already collected from each file, since a query may read one file twice.
    offsets: HashMap<String, RoaringTreemap>,
}

impl MalformedRows {
    pub fn new(memory: &MemoryShare) -> Self {
        Self(Mutex::new(Collected { writer: Some(SpillBufferWriter::new(memory)), offsets: HashMap::new() }))
    }

    /// `None` if a bad row must fail the statement.
    pub fn of(context: &TaskContext) -> Option<Arc<Self>> {
        context.session_config().get_extension()
    }

    /// Sets `rows` of `file` aside.
    pub fn take(&self, file: &str, mut rows: Vec<MalformedRow>) -> Result<()> {
        let Collected { writer, offsets } = &mut *self.0.lock();
        // Beyond a LIMIT, a reader may still be at work when the query has ended.
        let Some(writer) = writer else { return Ok(()) };
        let offsets = offsets.entry(file.to_owned()).or_default();
        rows.retain(|row| offsets.insert(row.offset));
        let columns: [ArrayRef; 5] = [
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.reason))),
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.json))),
            Arc::new(StringArray::new_repeated(file, rows.len())),
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.line.cast_signed()))),
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| row.offset))),
        ];
        writer.push(RecordBatch::try_new(Self::schema(), columns.into())?)
    }

    /// Adds rows that another machine collected.
    pub fn merge(&self, batch: &RecordBatch) -> Result<()> {
        let Collected { writer, offsets } = &mut *self.0.lock();
        let files = batch.column(2).as_string::<i32>();
        let places = batch.column(4).as_primitive::<UInt64Type>();
        let is_new = |row| offsets.entry(files.value(row).to_owned()).or_default().insert(places.value(row));
        let new = BooleanBuffer::collect_bool(batch.num_rows(), is_new).into();
        let rows = filter_record_batch(&batch.project(&[0, 1, 2, 3, 4])?, &new)?;
        writer.as_mut().map_or(Ok(()), |writer| writer.push(rows))
    }

    pub fn schema() -> SchemaRef {
        let texts = ["reason", "row", "file"].map(|name| (name, DataType::Utf8));
        let fields = texts.into_iter().chain([("line", DataType::Int64), ("offset", DataType::UInt64)]);
        Arc::new(Schema::new(fields.map(|(name, of)| Field::new(name, of, false)).collect::<Vec<_>>()))
    }

    /// Batches of [`Self::schema`].
    pub fn finish(&self) -> Result<SpillBuffer> {
        self.0.lock().writer.take().map_or_else(|| Ok(SpillBuffer::default()), SpillBufferWriter::finish)
    }
}
