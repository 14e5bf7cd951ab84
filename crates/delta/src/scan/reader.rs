//! Opens a data file, cuts the rows that are needed into splits, and reads each.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field, FieldRef};
use datafusion::object_store;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderBuilder, ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection,
};
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::MemoryShare;
use insert_new_common::spill::Batches;
use insert_new_common::{Error, Result, find_cause};
use itertools::{Itertools, izip};

use super::adapt::Adapter;
use super::file_bytes::FileBytes;
use super::file_scan::{FileRows, FileScan, ScanFile};
use super::filter::ScanFilter;
use super::prune::{Leaf, Pruner};
use crate::log::{DataFile, StoredColumn, reader_metadata};
use crate::metadata::{as_view, parse_partition_values};

const BATCH_ROWS: usize = 8192;
/// Larger row groups are read in parts, where the file has a page index.
const SPLIT_BYTES: usize = 32 << 20;
/// With more values than this, a false positive is all but certain.
const MAX_VALUES_FOR_BLOOM_FILTERS: usize = 1024;

/// A data file whose footer has been read.
#[derive(Debug)]
pub struct OpenFile {
    scan: Arc<FileScan>,
    file: Arc<DataFile>,
    bytes: FileBytes,
    parquet: ArrowReaderMetadata,
    adapter: Adapter,
    /// For each column of the scan, its top-level field in this file.
    fields: Vec<Option<usize>>,
}

/// Rows of one row group: the unit of parallel work.
#[derive(Debug)]
pub struct ScanSplit {
    file: Arc<OpenFile>,
    group: usize,
    rows: RowSelection,
    batch_rows: usize,
    /// About how many bytes reading it holds in memory.
    pub bytes: usize,
}

impl FileScan {
    /// Reads a file's footer and deletion vector, and gives the parts of it that are needed.
    pub async fn splits(
        self: Arc<Self>,
        part: ScanFile,
        filter: Option<Arc<dyn ScanFilter>>,
    ) -> Result<Vec<ScanSplit>> {
        let deleted = match part.file.add.deletion_vector.clone() {
            Some(vector) => self.table.deleted_rows(vector).await?,
            None => Vec::new(),
        };
        let open = self.open(&part.file).await?;
        match part.rows {
            FileRows::Within(bytes) => open
                .splits_within(bytes, filter.as_deref(), &deleted)
                .await
                .map_err(|error| self.read_error(&part.file, error)),
            FileRows::At(rows) => Ok(open.splits_at(&rows, &deleted)),
            FileRows::DeletedBy(vector) => {
                let rows = self.table.deleted_rows(vector).await?.into_iter().map(|row| row..row + 1);
                Ok(open.splits_at(&rows.collect_vec(), &deleted))
            }
        }
    }

    pub async fn open(self: &Arc<Self>, file: &Arc<DataFile>) -> Result<Arc<OpenFile>> {
        let path = self.table.file_path(&file.add.path)?;
        let opened = FileBytes::open(Arc::clone(&self.table.store.objects), path, file.add.size).await;
        let (bytes, footer) = opened.map_err(|error| self.read_error(file, error))?;
        let viewed =
            |field: &FieldRef| Field::clone(field).with_data_type(as_view(field.data_type().clone())).into();
        let parquet = reader_metadata(footer, viewed).map_err(|error| self.read_error(file, error))?;
        let adapter = Adapter::for_files_of(&self.metadata);
        let field = |column: &StoredColumn| {
            let is_constant =
                column.is_partition || file.add.partition_values.contains_key(column.physical.name());
            adapter.find(&parquet.schema().fields, &column.physical).filter(|_| !is_constant)
        };
        let fields = self.columns.iter().map(field).collect();
        Ok(Arc::new(OpenFile {
            scan: Arc::clone(self),
            file: Arc::clone(file),
            bytes,
            parquet,
            adapter,
            fields,
        }))
    }

    /// Reports a store's failure as a storage error, and a missing or unreadable file as table damage.
    fn read_error(&self, file: &DataFile, error: ParquetError) -> Error {
        let path = &file.add.path;
        match find_cause(&error) {
            Some(object_store::Error::NotFound { .. }) => {
                self.table.damaged(format!("its data file {path} is missing"))
            }
            Some(store) => self.table.failed("read", store),
            None => self.table.damaged(format!("its data file {path} cannot be read ({error})")),
        }
    }
}

impl OpenFile {
    /// All rows, even those that a deletion vector hides.
    pub fn count(&self) -> u64 {
        self.row_groups().map(|(_, rows)| rows.end - rows.start).sum()
    }

    /// The error for a file that gave fewer rows than [`count`](Self::count).
    pub fn miscounted(&self) -> Error {
        self.scan
            .table
            .damaged(format!("its data file {} lacks rows that its footer counts", self.file.add.path))
    }

    /// Each row group's number, and the positions of its rows.
    fn row_groups(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        let rows = self.parquet.metadata().row_groups().iter().scan(0, |end, group| {
            let start = std::mem::replace(end, *end + group.num_rows() as u64);
            Some(start..*end)
        });
        rows.enumerate()
    }

    async fn splits_within(
        self: &Arc<Self>,
        bytes: Range<u64>,
        filter: Option<&dyn ScanFilter>,
        deleted: &[u64],
    ) -> ParquetResult<Vec<ScanSplit>> {
        let all_rows = u128::from(self.count());
        let leaves = filter.map(|filter| self.leaves(filter)).unwrap_or_default();
        let pruning = filter.map(|filter| {
            let pruner = Pruner { metadata: self.parquet.metadata(), leaves: &leaves, filter };
            (pruner, self.file.bounds(&self.scan.filtered_columns(filter)))
        });
        let mut splits = Vec::new();
        for (group, rows) in self.row_groups().collect_vec() {
            let first_byte = || (u128::from(rows.start) * u128::from(self.file.size()) / all_rows) as u64;
            if rows.is_empty() || !bytes.contains(&first_byte()) {
                continue;
            }
            let mut selection = live_rows(deleted, &rows);
            if let Some((pruner, logged)) = &pruning {
                let needed = pruner.rows_to_read(group, &logged.ranges());
                if needed.is_empty() || !self.passes_bloom_filters(group, &leaves, pruner.filter).await? {
                    continue;
                }
                let needed = RowSelection::from_consecutive_ranges(
                    needed.into_iter(),
                    (rows.end - rows.start) as usize,
                );
                selection = needed.intersection(&selection);
            }
            splits.extend(self.split(group, selection));
        }
        Ok(splits)
    }

    /// The splits that give the `wanted` row positions less the `deleted` ones, in order. Both are ascending.
    pub fn splits_at(self: &Arc<Self>, wanted: &[Range<u64>], deleted: &[u64]) -> Vec<ScanSplit> {
        let mut splits = Vec::new();
        for (group, rows) in self.row_groups() {
            let from_first = &wanted[wanted.partition_point(|range| range.end <= rows.start)..];
            let within = from_first.iter().take_while(|range| range.start < rows.end).map(|range| {
                range.start.saturating_sub(rows.start) as usize
                    ..(range.end.min(rows.end) - rows.start) as usize
            });
            let selection = RowSelection::from_consecutive_ranges(within, (rows.end - rows.start) as usize);
            if selection.selects_any() {
                splits.extend(self.split(group, selection.intersection(&live_rows(deleted, &rows))));
            }
        }
        // String views keep their pages in memory, so use smaller batches where the rows are scattered.
        for split in &mut splits {
            let from_first = split.rows.iter().skip_while(|selector| selector.skip).collect_vec();
            let spanned = from_first.iter().rev().skip_while(|selector| selector.skip).map(|s| s.row_count);
            split.batch_rows = (BATCH_ROWS * split.rows.row_count()).div_ceil(spanned.sum());
        }
        splits
    }

    fn leaves(&self, filter: &dyn ScanFilter) -> Vec<Option<Leaf<'_>>> {
        let schema = self.parquet.parquet_schema();
        let leaf = |&column: &usize| {
            let root = self.fields[column]?;
            let field = self.parquet.schema().field(root);
            let index = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == root)?;
            let table_type = self.scan.columns[column].physical.data_type();
            (!field.data_type().is_nested()).then_some(Leaf { index, field, table_type })
        };
        filter.columns().iter().map(leaf).collect()
    }

    async fn passes_bloom_filters(
        &self,
        group: usize,
        leaves: &[Option<Leaf<'_>>],
        filter: &dyn ScanFilter,
    ) -> ParquetResult<bool> {
        for (first, values) in filter.required_values() {
            if values.len() > MAX_VALUES_FOR_BLOOM_FILTERS {
                continue;
            }
            let mut rows = (0..values.len()).collect_vec();
            for (leaf, values) in leaves[first..].iter().zip(&values.columns) {
                if let Some(leaf) = leaf.as_ref().filter(|leaf| leaf.suits_bloom_filter())
                    && let Some(bloom) =
                        self.builder().get_row_group_column_bloom_filter(group, leaf.index).await?
                {
                    rows.retain(|&row| leaf.passes(&bloom, values.value(row)));
                }
            }
            if rows.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn split(self: &Arc<Self>, group: usize, mut selection: RowSelection) -> Vec<ScanSplit> {
        let footer = self.parquet.metadata();
        let mask = self.mask();
        let chunks = footer.row_group(group).columns().iter().enumerate();
        let bytes: usize = chunks
            .filter(|(leaf, _)| mask.leaf_included(*leaf))
            .map(|(_, chunk)| chunk.compressed_size() as usize)
            .sum();
        let rows = footer.row_group(group).num_rows() as usize;
        let parts = if footer.offset_index().is_some() { bytes.div_ceil(SPLIT_BYTES).max(1) } else { 1 };
        let split = |start: usize| {
            let before = RowSelection::from_consecutive_ranges(std::iter::empty::<Range<usize>>(), start);
            let part = selection.split_off(rows.div_ceil(parts));
            let rows = before.iter().chain(part.iter()).copied().collect();
            ScanSplit { file: Arc::clone(self), group, rows, batch_rows: BATCH_ROWS, bytes: bytes / parts }
        };
        (0..rows).step_by(rows.div_ceil(parts)).map(split).filter(|split| split.rows.selects_any()).collect()
    }

    fn builder(&self) -> ParquetRecordBatchStreamBuilder<FileBytes> {
        ParquetRecordBatchStreamBuilder::new_with_metadata(self.bytes.clone(), self.parquet.clone())
    }

    fn mask(&self) -> ProjectionMask {
        ProjectionMask::roots(self.parquet.parquet_schema(), self.fields.iter().flatten().copied())
    }

    /// The scan's columns, in its types, from what the file gave.
    fn assemble(&self, read: &RecordBatch) -> ParquetResult<RecordBatch> {
        let rows = read.num_rows();
        let schema = self.scan.schema();
        let roots = self.fields.iter().flatten().sorted().collect_vec();
        let column = |(stored, field, root): (&StoredColumn, &FieldRef, &Option<usize>)| match root {
            Some(root) => {
                let array = read.column(roots.partition_point(|other| *other < root));
                self.adapter.adapt(array, stored.physical.data_type(), field.data_type())
            }
            None => match self.file.add.partition_text(stored.physical.name()) {
                Some(text) => take(
                    &parse_partition_values([Some(text)], field.data_type())?,
                    &UInt32Array::from_value(0, rows),
                    None,
                ),
                // A null partition value, or a column that was added after the file was written.
                None => Ok(new_null_array(field.data_type(), rows)),
            },
        };
        let columns = izip!(&self.scan.columns, &schema.fields, &self.fields).map(column).try_collect()?;
        Ok(RecordBatch::try_new_with_options(
            schema,
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}

impl ScanSplit {
    pub fn path(&self) -> &str {
        &self.file.file.add.path
    }

    pub fn rows(&self) -> usize {
        self.rows.row_count()
    }

    /// The row positions that it reads.
    pub fn positions(&self) -> impl Iterator<Item = Range<u64>> {
        let mut next = self.file.row_groups().nth(self.group).map_or(0, |(_, rows)| rows.start);
        self.rows.iter().filter_map(move |selector| {
            next += selector.row_count as u64;
            (!selector.skip).then(|| next - selector.row_count as u64..next)
        })
    }

    /// These rows' proportional share of the file's size.
    pub fn stored_bytes(&self) -> u64 {
        let all = self.file.parquet.metadata().file_metadata().num_rows().max(1);
        (self.file.file.size() as f64 * self.rows() as f64 / all as f64) as u64
    }

    pub fn read(self) -> Result<Batches> {
        let open = Arc::clone(&self.file);
        let batches = self.batches().map_err(|error| open.scan.read_error(&open.file, error))?;
        let assemble = move |read: ParquetResult<RecordBatch>| {
            read.and_then(|read| open.assemble(&read))
                .map_err(|error| open.scan.read_error(&open.file, error))
        };
        Ok(batches.map(assemble).boxed())
    }

    /// Like [`read`](Self::read), with its memory reserved for as long as the stream lives.
    pub fn read_within(self, memory: &MemoryShare) -> Result<Batches> {
        Ok(memory.require(self.bytes)?.hold_for(self.read()?))
    }

    fn batches(self) -> ParquetResult<BoxStream<'static, ParquetResult<RecordBatch>>> {
        let open = Arc::clone(&self.file);
        // From a local disk, decode each page as it is read, while it is in the CPU cache. Otherwise
        // fetch all pages first, also if a local file fails to open, to get the store's error.
        match open.scan.table.store.open_on_disk(open.bytes.path()) {
            Some(file) => {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, open.parquet.clone());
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
fn live_rows(deleted: &[u64], group: &Range<u64>) -> RowSelection {
    let rows = (group.end - group.start) as usize;
    let from_first = &deleted[deleted.partition_point(|&row| row < group.start)..];
    let deleted = from_first.iter().map(|row| (row - group.start) as usize).take_while(|&row| row < rows);
    let mut next = 0;
    let gaps = deleted.chain([rows]).map(|row| std::mem::replace(&mut next, row + 1)..row);
    RowSelection::from_consecutive_ranges(gaps, rows)
}
