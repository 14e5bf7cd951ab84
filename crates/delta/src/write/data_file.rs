//! Writes Parquet data files, encoding the columns of each row group in parallel.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::SerializedFileWriter;
use insert_new_common::{Error, Result, invalid, tasks};
use itertools::Itertools;

use super::encoding::{codec, writer_properties};
use super::staging::Staging;
use super::statistics::{Tracked, stats_json, tracked_columns};
use crate::actions::Add;
use crate::log::Snapshot;
use crate::metadata::{
    FEED_COLUMNS, PartitionValues, TableMetadata, partition_folder, to_uri, without_voids,
};
use crate::scan::{Adapter, RowColumn};
use crate::store::Upload;

/// What a file holds besides the table's columns. A batch has those values right after the table's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileKind {
    Data,
    /// Rows that were in the table before, with their row ids and row commit versions.
    Rewritten,
    /// A change file, with `_change_type`.
    Changes,
}

impl FileKind {
    pub fn extra_fields(self) -> Vec<FieldRef> {
        match self {
            Self::Data => Vec::new(),
            Self::Rewritten => vec![RowColumn::Id.field(), RowColumn::CommitVersion.field()],
            Self::Changes => vec![Arc::new(Field::new(FEED_COLUMNS[0], DataType::Utf8View, true))],
        }
    }
}

/// What all files of one statement have in common.
#[derive(Debug)]
pub struct FileLayout {
    metadata: Arc<TableMetadata>,
    /// The table's columns that files hold, and the type of each in a batch, less its void parts.
    columns: Vec<(usize, DataType)>,
    schema: SchemaRef,
    tracked: Vec<Tracked>,
    kind: FileKind,
}

impl FileLayout {
    pub fn new(
        metadata: &Arc<TableMetadata>,
        base: Option<&Snapshot>,
        with_stats: &[usize],
        kind: FileKind,
    ) -> Result<Arc<Self>> {
        let partitions = &metadata.partition_columns;
        let data = (0..metadata.columns.len()).filter(|column| !partitions.contains(column));
        let rows = metadata.row_schema();
        let mut columns = Vec::new();
        let mut fields = Vec::new();
        for column in data.chain(partitions.iter().copied().filter(|_| metadata.materializes_partitions())) {
            let held = without_voids(&rows.fields[column]).map_err(|part| void_refusal(part.name()))?;
            columns.extend(held.map(|held| (column, held.data_type().clone())));
            fields.extend(without_voids(&metadata.physical[column]).ok().flatten());
        }
        if columns.is_empty() {
            return Err(void_refusal(metadata.columns[0].name()));
        }
        for (at, field) in (rows.fields.len()..).zip(kind.extra_fields()) {
            let name = match RowColumn::named(field.name()) {
                Some(column) => column.materialized(metadata).filter(|_| metadata.preserves_row_ids()),
                None => Some(field.name()),
            };
            columns.extend(name.map(|_| (at, field.data_type().clone())));
            fields.extend(name.map(|name| Arc::new(Field::clone(&field).with_name(name))));
        }
        let tracked = tracked_columns(metadata, base, with_stats);
        Ok(Arc::new(Self {
            metadata: Arc::clone(metadata),
            columns,
            schema: Arc::new(Schema::new(fields)),
            tracked,
            kind,
        }))
    }

    /// The size at which a file is ended.
    pub fn file_bytes(&self) -> usize {
        self.metadata.properties.target_file_bytes as usize
    }

    fn properties(&self, sample: &RecordBatch) -> Result<WriterProperties> {
        let values = self.columns.iter().map(|&(column, _)| sample.column(column));
        writer_properties(&self.metadata.properties, self.schema.fields.iter().zip(values))
    }
}

fn void_refusal(name: &str) -> Error {
    invalid!(
        "no data file can hold {name}, which is all void or has void elements; give it a type with Spark"
    )
}

/// The chunks of one top-level column.
type Encoding = SpawnedTask<Result<Vec<ArrowColumnChunk>>>;

/// One data file. Its batches have the table's columns first, in the working layout.
pub struct FileWriter {
    layout: Arc<FileLayout>,
    partition: Vec<(String, Option<String>)>,
    file: SerializedFileWriter<Vec<u8>>,
    encoders: ArrowRowGroupWriterFactory,
    upload: Upload,
    /// Row groups being encoded, oldest first.
    in_flight: VecDeque<Vec<Encoding>>,
}

impl FileWriter {
    pub async fn new(
        layout: &Arc<FileLayout>,
        staging: &Arc<Staging>,
        partition: &PartitionValues,
        sample: &RecordBatch,
    ) -> Result<Self> {
        let metadata = &layout.metadata;
        let names = metadata.partition_columns.iter().map(|&column| metadata.physical[column].name().clone());
        let partition = names.zip(partition.iter().cloned()).collect_vec();
        let folder = partition.iter().map(|(name, value)| partition_folder(name, value.as_deref())).join("");
        let folder = if layout.kind == FileKind::Changes { format!("_change_data/{folder}") } else { folder };
        // Readers take types from the log; an Arrow schema would only force our views on them.
        let options = ArrowWriterOptions::new()
            .with_skip_arrow_metadata(true)
            .with_properties(layout.properties(sample)?);
        let (file, encoders) =
            ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&layout.schema), options)?
                .into_serialized_writer()?;
        let upload = staging.upload(&folder, codec(&metadata.properties).1).await?;

        Ok(Self { layout: Arc::clone(layout), partition, file, encoders, upload, in_flight: VecDeque::new() })
    }

    pub fn is_full(&self) -> bool {
        self.file.bytes_written() >= self.layout.file_bytes()
    }

    /// Starts encoding a row group, and writes out all but the last `ahead` of those that are being encoded.
    pub async fn write_row_group(&mut self, batches: &[RecordBatch], ahead: usize) -> Result<()> {
        let number = self.file.flushed_row_groups().len() + self.in_flight.len();
        let mut encoders = self.encoders.create_column_writers(number)?.into_iter();
        let schema = self.file.schema_descr();
        let encode = |(root, ((column, held), field)): (usize, (&(usize, DataType), &FieldRef))| {
            let leaves =
                (0..schema.num_columns()).filter(|&leaf| schema.get_column_root_idx(leaf) == root).count();
            let field = Arc::clone(field);
            let encoders = encoders.by_ref().take(leaves).collect();
            let arrays = batches.iter().map(|batch| Arc::clone(batch.column(*column))).collect();
            let held = held.clone();
            SpawnedTask::spawn(async move { encode_column(&field, &held, arrays, encoders) })
        };
        let encodings =
            self.layout.columns.iter().zip(&self.layout.schema.fields).enumerate().map(encode).collect();
        self.in_flight.push_back(encodings);
        self.write_out(ahead).await
    }

    async fn write_out(&mut self, leaving: usize) -> Result<()> {
        while self.in_flight.len() > leaving {
            let mut chunks = Vec::new();
            for encoding in self.in_flight.pop_front().into_iter().flatten() {
                chunks.extend(tasks::join(encoding).await?);
            }
            self.file
                .inner_mut()
                .reserve(chunks.iter().map(|chunk| chunk.close().bytes_written as usize).sum());
            let mut group = self.file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
            self.upload.write(std::mem::take(self.file.inner_mut()).into()).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Add> {
        self.write_out(0).await?;
        let footer = self.file.finish()?;
        self.upload.write(std::mem::take(self.file.inner_mut()).into()).await?;
        let path = to_uri(&self.upload.name);
        self.upload.finish().await?;
        Ok(Add {
            path,
            partition_values: self.partition.into_iter().collect(),
            size: self.file.bytes_written() as u64,
            stats: Some(stats_json(&self.layout.tracked, &footer)),
            data_change: true,
            ..Add::default()
        })
    }
}

fn encode_column(
    field: &FieldRef,
    held: &DataType,
    arrays: Vec<ArrayRef>,
    mut encoders: Vec<ArrowColumnWriter>,
) -> Result<Vec<ArrowColumnChunk>> {
    let mut holds_nan = false;
    for array in arrays {
        holds_nan |= has_nan(&array);
        let array = Adapter::default().adapt(&array, held, field.data_type())?;
        for (encoder, leaf) in encoders.iter_mut().zip(compute_leaves(field, &array)?) {
            encoder.write(&leaf)?;
        }
    }
    let mut chunks: Vec<_> = encoders.into_iter().map(ArrowColumnWriter::close).try_collect()?;
    // Parquet's bounds leave NaN out, while SQL takes it for the greatest value. A reader that
    // trusted them would skip such rows.
    for chunk in chunks.iter_mut().map(ArrowColumnChunk::close_mut).filter(|_| holds_nan) {
        if matches!(chunk.metadata.column_type(), PhysicalType::FLOAT | PhysicalType::DOUBLE) {
            chunk.metadata = chunk.metadata.clone().into_builder().clear_statistics().build()?;
            chunk.column_index = None;
        }
    }
    Ok(chunks)
}

fn has_nan(array: &dyn Array) -> bool {
    match array.data_type() {
        DataType::Float32 => array.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan()),
        DataType::Float64 => array.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan()),
        DataType::Struct(_) => array.as_struct().columns().iter().any(|column| has_nan(column)),
        _ => false,
    }
}
