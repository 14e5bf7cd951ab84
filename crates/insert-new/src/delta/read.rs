//! Reads chosen columns of data files, as far as they could hold a key of the batch.

mod physical;
mod whole;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema};
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderBuilder, ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
    RowSelection,
};
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

pub(crate) use self::physical::PhysicalRows;
use super::adapt::Adapter;
use super::bounds::{StoredColumn, partition_text};
use super::file_bytes::FileBytes;
use super::partition::parse_value;
use super::prune::{Leaf, Pruner};
use super::schema::as_view;
use super::{DataFile, Definition, Table, working_type};
use crate::error::find_cause;
use crate::keys::KeyFilter;
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;
/// Larger row groups are read in parts, where the file has a page index.
const PIECE_BYTES: usize = 32 << 20;
/// With more keys than this, a false positive is all but certain.
const MOST_KEYS_FOR_BLOOM_FILTERS: usize = 1024;

/// Which columns to read. The first ones are the keys that files are filtered on.
#[derive(Debug)]
pub(crate) struct FileScan {
    table: Arc<Table>,
    columns: Vec<(StoredColumn, Field)>,
    keys: Arc<[StoredColumn]>,
    adapter: Adapter,
}

/// A file to read, and where in it.
#[derive(Debug)]
pub(crate) struct Choice {
    pub file: Arc<DataFile>,
    /// Ascending stretches of physical rows. `None` leaves it to the file's own statistics.
    pub rows: Option<Vec<Range<u64>>>,
}

/// Rows of one row group: the unit of parallel work.
#[derive(Debug)]
pub(crate) struct Piece {
    file: Arc<OpenFile>,
    group: usize,
    rows: RowSelection,
    batch_rows: usize,
    /// About how many bytes reading it holds in memory.
    pub bytes: usize,
}

#[derive(Debug)]
struct OpenFile {
    scan: Arc<FileScan>,
    file: Arc<DataFile>,
    bytes: FileBytes,
    metadata: ArrowReaderMetadata,
    /// For each column of the scan, its top-level field in this file.
    fields: Vec<Option<usize>>,
}

impl FileScan {
    pub fn new(
        table: &Arc<Table>,
        definition: &Definition,
        columns: &[usize],
        key_count: usize,
    ) -> Arc<Self> {
        let column = |&index: &usize| {
            let declared = &definition.columns[index];
            let is_partition = definition.partition_columns.contains(&index);
            let stored = StoredColumn { physical: Arc::clone(&definition.physical[index]), is_partition };
            (stored, Field::new(declared.name(), working_type(declared.data_type()), true))
        };
        let columns = columns.iter().map(column).collect_vec();
        let keys = columns[..key_count].iter().map(|(stored, _)| stored.clone()).collect();
        Arc::new(Self { table: Arc::clone(table), columns, keys, adapter: Adapter::for_files_of(definition) })
    }

    pub fn schema(&self) -> Arc<Schema> {
        Arc::new(Schema::new(self.columns.iter().map(|(_, field)| field.clone()).collect_vec()))
    }

    /// Judged by the log alone.
    pub fn needs(&self, file: &DataFile, filter: &KeyFilter) -> bool {
        file.may_hold(&self.keys, filter)
    }

    /// Reads a file's footer and gives the parts of it that are needed.
    pub async fn pieces(self: Arc<Self>, choice: Choice, filter: Arc<KeyFilter>) -> Result<Vec<Piece>> {
        let Choice { file, rows } = choice;
        if let Some(rows) = rows {
            return self.pieces_at(file, rows).await;
        }
        let (open, deleted) = self.open_live(&file).await?;
        open.pieces(&filter, &deleted).await.map_err(|error| self.blame(&file, error))
    }

    async fn open(self: &Arc<Self>, file: &Arc<DataFile>) -> ParquetResult<Arc<OpenFile>> {
        let path = self.table.file_path(&file.add.path).map_err(|e| ParquetError::External(e.into()))?;
        let (bytes, footer) =
            FileBytes::open(Arc::clone(&self.table.store.objects), path, file.add.size).await?;
        // An Arrow schema in the file would bring back its writer's dictionaries and time zones.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), options.clone())?;
        // As nanoseconds, an INT96 timestamp overflows outside the years 1677 to 2262.
        let micros = arrow::datatypes::TimeUnit::Microsecond;
        let schema = Int96Coercer::new(plain.parquet_schema(), plain.schema(), &micros).coerce();
        let viewed =
            |field: &Arc<Field>| Field::clone(field).with_data_type(as_view(field.data_type().clone()));
        let schema =
            Schema::new(schema.as_ref().unwrap_or(plain.schema()).fields.iter().map(viewed).collect_vec());
        let field = |(column, _): &(StoredColumn, Field)| {
            self.adapter.find(&plain.schema().fields, &column.physical).filter(|_| !column.is_partition)
        };
        let fields = self.columns.iter().map(field).collect();
        let metadata = ArrowReaderMetadata::try_new(footer, options.with_schema(Arc::new(schema)))?;
        Ok(Arc::new(OpenFile { scan: Arc::clone(self), file: Arc::clone(file), bytes, metadata, fields }))
    }

    /// An outage is the store's fault; anything else is the file's.
    fn blame(&self, file: &DataFile, error: ParquetError) -> Error {
        use datafusion::object_store::Error::NotFound;
        let path = &file.add.path;
        match (find_cause::<Error>(&error), find_cause(&error)) {
            (Some(ours), _) => ours.clone(),
            (_, Some(NotFound { .. })) => self.table.damaged(format!("its data file {path} is missing")),
            (_, Some(store)) => self.table.failed("read", store),
            _ => self.table.damaged(format!("its data file {path} cannot be read ({error})")),
        }
    }
}

impl OpenFile {
    async fn pieces(self: &Arc<Self>, filter: &KeyFilter, deleted: &[u64]) -> ParquetResult<Vec<Piece>> {
        let (metadata, leaves) = (self.metadata.metadata(), self.key_leaves());
        let pruner = Pruner { metadata, leaves: &leaves, filter };
        let mut pieces = Vec::new();
        let mut first_row = 0;
        for (group, description) in metadata.row_groups().iter().enumerate() {
            let rows = description.num_rows() as usize;
            let needed = self.file.with_ranges(&self.scan.keys, |logged| pruner.rows_to_read(group, logged));
            if !needed.is_empty() && self.passes_bloom_filters(group, &leaves, filter).await? {
                let needed = RowSelection::from_consecutive_ranges(needed.into_iter(), rows);
                pieces.extend(self.split(group, needed.intersection(&live_rows(deleted, first_row, rows))));
            }
            first_row += rows as u64;
        }
        Ok(pieces)
    }

    fn key_leaves(&self) -> Vec<Option<Leaf<'_>>> {
        let schema = self.metadata.parquet_schema();
        let leaves = self.fields.iter().zip(self.scan.keys.iter()).map(|(root, key)| {
            let field = self.metadata.schema().field((*root)?);
            let index =
                (0..schema.num_columns()).find(|&leaf| Some(schema.get_column_root_idx(leaf)) == *root)?;
            (!field.data_type().is_nested()).then_some(Leaf {
                index,
                field,
                table_type: key.physical.data_type(),
            })
        });
        leaves.collect()
    }

    async fn passes_bloom_filters(
        &self,
        group: usize,
        leaves: &[Option<Leaf<'_>>],
        filter: &KeyFilter,
    ) -> ParquetResult<bool> {
        if filter.keys().len() > MOST_KEYS_FOR_BLOOM_FILTERS {
            return Ok(true);
        }
        let mut rows = (0..filter.keys().len()).collect_vec();
        for (leaf, keys) in leaves.iter().zip(&filter.keys().columns) {
            if let Some(leaf) = leaf.as_ref().filter(|leaf| leaf.suits_bloom_filter())
                && let Some(bloom) =
                    self.builder().get_row_group_column_bloom_filter(group, leaf.index).await?
            {
                rows.retain(|&row| leaf.passes(&bloom, keys.value(row)));
            }
        }
        Ok(!rows.is_empty())
    }

    fn split(self: &Arc<Self>, group: usize, mut selection: RowSelection) -> Vec<Piece> {
        let (metadata, mask) = (self.metadata.metadata(), self.mask());
        let chunks = metadata.row_group(group).columns().iter().enumerate();
        let bytes =
            chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, c)| c.compressed_size() as usize);
        let bytes: usize = bytes.sum();
        let rows = metadata.row_group(group).num_rows() as usize;
        let parts = if metadata.offset_index().is_some() { bytes.div_ceil(PIECE_BYTES).max(1) } else { 1 };
        let piece = |start: usize| {
            let before = RowSelection::from_consecutive_ranges(std::iter::empty::<Range<usize>>(), start);
            let part = selection.split_off(rows.div_ceil(parts));
            let rows = before.iter().chain(part.iter()).copied().collect();
            Piece { file: Arc::clone(self), group, rows, batch_rows: BATCH_ROWS, bytes: bytes / parts }
        };
        (0..rows).step_by(rows.div_ceil(parts)).map(piece).filter(|piece| piece.rows.selects_any()).collect()
    }

    fn builder(&self) -> ParquetRecordBatchStreamBuilder<FileBytes> {
        ParquetRecordBatchStreamBuilder::new_with_metadata(self.bytes.clone(), self.metadata.clone())
    }

    fn mask(&self) -> ProjectionMask {
        ProjectionMask::roots(self.metadata.parquet_schema(), self.fields.iter().flatten().copied())
    }

    /// The scan's columns, in the table's types, from what the file gave.
    fn assemble(&self, read: &RecordBatch) -> ParquetResult<RecordBatch> {
        let rows = read.num_rows();
        let column = |((stored, field), root): (&(StoredColumn, Field), &Option<usize>)| match root {
            Some(root) => {
                let position = self.fields.iter().flatten().filter(|other| *other < root).count();
                self.scan.adapter.adapt(read.column(position), stored.physical.data_type(), field.data_type())
            }
            None if stored.is_partition => {
                let value =
                    parse_value(partition_text(&self.file.add, stored.physical.name()), field.data_type())?;
                take(&value, &UInt32Array::from_value(0, rows), None)
            }
            None => Ok(new_null_array(field.data_type(), rows)),
        };
        let columns: Vec<ArrayRef> = self.scan.columns.iter().zip(&self.fields).map(column).try_collect()?;
        Ok(RecordBatch::try_new(self.scan.schema(), columns)?)
    }
}

impl Piece {
    pub fn path(&self) -> &str {
        &self.file.file.add.path
    }

    pub fn rows(&self) -> usize {
        self.rows.row_count()
    }

    /// The physical rows that it reads.
    pub fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        let earlier = &self.file.metadata.metadata().row_groups()[..self.group];
        let mut next: u64 = earlier.iter().map(|group| group.num_rows() as u64).sum();
        self.rows.iter().filter_map(move |selector| {
            next += selector.row_count as u64;
            (!selector.skip).then(|| next - selector.row_count as u64..next)
        })
    }

    /// The part of the file's size that falls to these rows.
    pub fn stored_bytes(&self) -> u64 {
        let all = self.file.metadata.metadata().file_metadata().num_rows().max(1);
        (self.file.file.size() as f64 * self.rows() as f64 / all as f64) as u64
    }

    pub fn read(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let file = Arc::clone(&self.file);
        let batches = self.batches().map_err(|error| file.scan.blame(&file.file, error))?;
        let assemble = move |read: ParquetResult<RecordBatch>| {
            read.and_then(|read| file.assemble(&read)).map_err(|error| file.scan.blame(&file.file, error))
        };
        Ok(batches.map(assemble).boxed())
    }

    fn batches(self) -> ParquetResult<BoxStream<'static, ParquetResult<RecordBatch>>> {
        let open = Arc::clone(&self.file);
        // From a disk, each page is decoded as it is read, and stays in cache. Otherwise, or to get
        // the store's own error, all pages are fetched first.
        match open.scan.table.store.open_on_disk(open.bytes.path()) {
            Some(file) => {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, open.metadata.clone());
                Ok(stream::iter(self.narrow(builder).build()?).err_into().boxed())
            }
            None => Ok(self.narrow(open.builder()).build()?.boxed()),
        }
    }

    fn narrow<T>(self, builder: ArrowReaderBuilder<T>) -> ArrowReaderBuilder<T> {
        builder
            .with_projection(self.file.mask())
            .with_batch_size(self.batch_rows)
            .with_row_groups(vec![self.group])
            .with_row_selection(self.rows)
    }
}

/// The rows of a row group that no deletion vector hides.
fn live_rows(deleted: &[u64], first_row: u64, rows: usize) -> RowSelection {
    let from_first = &deleted[deleted.partition_point(|&row| row < first_row)..];
    let deleted = from_first.iter().map(|row| (row - first_row) as usize).take_while(|&row| row < rows);
    let mut next = 0;
    let gaps = deleted.chain([rows]).map(|row| std::mem::replace(&mut next, row + 1)..row);
    RowSelection::from_consecutive_ranges(gaps, rows)
}
