//! Cuts the rows that are needed of one Parquet file into parts, and decodes each. It knows nothing of
//! tables, so it also reads the Parquet files that a query names.

use std::fs::File;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderBuilder, ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
    RowSelection,
};
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::ChunkReader;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::divide::assign_whole;
use insert_new_common::memory::MemoryShare;
use insert_new_common::rows::MAX_BATCH_BYTES;
use itertools::Itertools;

use super::calendar::Calendar;
use super::column_tasks::{BATCHES_AHEAD, side_by_side};
use super::file_bytes::FileBytes;
use super::filter::ScanFilter;
use super::paged::PagedFile;
use super::prune::{Leaf, Pruner};
use crate::log::ValueRange;

const BATCH_ROWS: usize = 8192;
/// The size at which writers end a page.
const PAGE_BYTES: usize = 1 << 20;
/// Larger row groups are read in parts, where the file has a page index.
const PART_BYTES: usize = 32 << 20;
/// A task is worth starting for so many stored bytes of columns.
const BYTES_PER_TASK: usize = 256 << 10;
/// With more values than this, a false positive is all but certain.
const MAX_VALUES_FOR_BLOOM_FILTERS: usize = 1024;

#[derive(Debug)]
pub struct ParquetFile {
    bytes: FileBytes,
    pub metadata: ArrowReaderMetadata,
    /// The top-level fields that are read, ascending.
    roots: Vec<usize>,
}

/// Rows of one row group.
#[derive(Debug, Clone)]
pub struct RowGroupPart {
    group: usize,
    pub(super) rows: RowSelection,
    batch_rows: usize,
    /// About how many bytes its pages have in the file.
    stored_bytes: usize,
    /// About how many bytes the decoder holds: a page of each column, and a batch.
    decoding_bytes: usize,
}

/// A filter, and what it tests in one file.
pub struct Pruning<'a> {
    pub filter: &'a dyn ScanFilter,
    /// For each of the filter's columns, the file's top-level field and the type that it is compared in.
    pub columns: Vec<Option<(usize, &'a DataType)>>,
    /// For each of them, what is known of its values in the whole file.
    pub known: Vec<ValueRange<'a>>,
}

impl ParquetFile {
    pub fn new(
        bytes: FileBytes,
        metadata: ArrowReaderMetadata,
        roots: impl IntoIterator<Item = usize>,
    ) -> Self {
        Self { bytes, metadata, roots: roots.into_iter().sorted().dedup().collect() }
    }

    /// The top-level fields that a batch holds.
    pub fn roots(&self) -> &[usize] {
        &self.roots
    }

    pub fn count(&self) -> u64 {
        self.row_groups().map(|(_, rows)| rows.end - rows.start).sum()
    }

    /// Each row group's number, and the positions of its rows.
    fn row_groups(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        let rows = self.metadata.metadata().row_groups().iter().scan(0, |end, group| {
            let start = std::mem::replace(end, *end + group.num_rows() as u64);
            Some(start..*end)
        });
        rows.enumerate()
    }

    /// The row groups that start within `bytes`, taking all rows as equally large, less the `deleted` rows.
    pub async fn parts_within(
        &self,
        bytes: Range<u64>,
        pruning: Option<Pruning<'_>>,
        deleted: &[u64],
    ) -> Result<Vec<RowGroupPart>> {
        let all_rows = u128::from(self.count());
        let columns = pruning.iter().flat_map(|pruning| &pruning.columns);
        let leaves = columns.map(|column| column.and_then(|(root, of)| self.leaf(root, of))).collect_vec();
        let mut parts = Vec::new();
        for (group, rows) in self.row_groups().collect_vec() {
            let first_byte = || (u128::from(rows.start) * u128::from(self.bytes.size) / all_rows) as u64;
            if rows.is_empty() || !bytes.contains(&first_byte()) {
                continue;
            }
            let mut selection = live_rows(deleted, &rows);
            if let Some(Pruning { filter, known, .. }) = &pruning {
                let pruner = Pruner { metadata: self.metadata.metadata(), leaves: &leaves, filter: *filter };
                let needed = pruner.rows_to_read(group, known);
                if needed.is_empty() || !self.passes_bloom_filters(group, &leaves, *filter).await? {
                    continue;
                }
                let needed = RowSelection::from_consecutive_ranges(
                    needed.into_iter(),
                    (rows.end - rows.start) as usize,
                );
                selection = needed.intersection(&selection);
            }
            parts.extend(self.split(group, selection));
        }
        Ok(parts)
    }

    /// The parts that give the `wanted` row positions less the `deleted` ones, in order. Both are ascending.
    pub(super) fn parts_at(&self, wanted: &[Range<u64>], deleted: &[u64]) -> Vec<RowGroupPart> {
        let mut parts = Vec::new();
        for (group, rows) in self.row_groups() {
            let from_first = &wanted[wanted.partition_point(|range| range.end <= rows.start)..];
            let within = from_first.iter().take_while(|range| range.start < rows.end).map(|range| {
                range.start.saturating_sub(rows.start) as usize
                    ..(range.end.min(rows.end) - rows.start) as usize
            });
            let selection = RowSelection::from_consecutive_ranges(within, (rows.end - rows.start) as usize);
            if selection.selects_any() {
                parts.extend(self.split(group, selection.intersection(&live_rows(deleted, &rows))));
            }
        }
        // String views keep their pages in memory, so use smaller batches where the rows are scattered.
        for part in &mut parts {
            let from_first = part.rows.iter().skip_while(|selector| selector.skip).collect_vec();
            let spanned = from_first.iter().rev().skip_while(|selector| selector.skip).map(|s| s.row_count);
            part.batch_rows = (part.batch_rows * part.rows.row_count()).div_ceil(spanned.sum());
        }
        parts
    }

    fn leaf<'a>(&'a self, root: usize, table_type: &'a DataType) -> Option<Leaf<'a>> {
        let schema = self.metadata.parquet_schema();
        let field = self.metadata.schema().field(root);
        let index = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == root)?;
        let is_legacy =
            table_type.is_temporal() && Calendar::of(self.metadata.metadata().file_metadata()).is_legacy();
        (!field.data_type().is_nested()).then_some(Leaf { index, field, table_type, is_legacy })
    }

    async fn passes_bloom_filters(
        &self,
        group: usize,
        leaves: &[Option<Leaf<'_>>],
        filter: &dyn ScanFilter,
    ) -> Result<bool> {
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

    fn split(&self, group: usize, mut selection: RowSelection) -> Vec<RowGroupPart> {
        let footer = self.metadata.metadata();
        let mask = self.mask();
        let chunks = footer.row_group(group).columns().iter().enumerate();
        let chunks =
            chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk).collect_vec();
        let total = |size: fn(&ColumnChunkMetaData) -> i64| {
            chunks.iter().map(|chunk| size(chunk).max(0) as usize).fold(0, usize::saturating_add)
        };
        let stored_bytes = total(ColumnChunkMetaData::compressed_size);
        // A dictionary makes text look smaller than it is once decoded. Newer writers record that size too.
        let decoded_bytes = total(|chunk| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size())
        });
        let rows = footer.row_group(group).num_rows() as usize;
        let row_bytes = decoded_bytes.div_ceil(rows).max(1);
        let batch_rows = (MAX_BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS);
        let page_bytes = total(|chunk| chunk.uncompressed_size().min(PAGE_BYTES as i64));
        let decoding_bytes = page_bytes.saturating_add(row_bytes * batch_rows.min(rows));
        let parts =
            if footer.offset_index().is_some() { stored_bytes.div_ceil(PART_BYTES).max(1) } else { 1 };
        let part = |start: usize| {
            let before = RowSelection::from_consecutive_ranges(std::iter::empty::<Range<usize>>(), start);
            let part = selection.split_off(rows.div_ceil(parts));
            let rows = before.iter().chain(part.iter()).copied().collect();
            RowGroupPart { group, rows, batch_rows, stored_bytes: stored_bytes / parts, decoding_bytes }
        };
        (0..rows).step_by(rows.div_ceil(parts)).map(part).filter(|part| part.rows.selects_any()).collect()
    }

    /// The row positions that `part` reads.
    pub fn positions(&self, part: &RowGroupPart) -> impl Iterator<Item = Range<u64>> {
        let mut next = self.row_groups().nth(part.group).map_or(0, |(_, rows)| rows.start);
        part.rows.iter().filter_map(move |selector| {
            next += selector.row_count as u64;
            (!selector.skip).then(|| next - selector.row_count as u64..next)
        })
    }

    /// Decodes `part`, with its buffers counted in `memory`.
    ///
    /// From `on_disk`, each page is decoded as it is read, while it is in the CPU cache. Otherwise all of
    /// the part's pages are fetched first, in few requests, unless they are too many for `memory`.
    pub fn batches(
        &self,
        part: RowGroupPart,
        on_disk: Option<File>,
        memory: &MemoryShare,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let decoding = memory.reserve_up_to(part.decoding_bytes);
        let batches = match on_disk {
            Some(file) => stream::iter(self.blocking_reader(file, part)?).err_into().boxed(),
            None if decoding.try_grow(part.stored_bytes) || part.stored_bytes <= MAX_BATCH_BYTES => {
                self.narrow(self.builder(), part).build()?.boxed()
            }
            None => {
                let file = PagedFile::new(self.bytes.clone());
                file.clone().batches(self.blocking_reader(file, part)?)
            }
        };
        Ok(decoding.hold_for(batches))
    }

    /// Like [`batches`](Self::batches) from a store, with the columns divided among at most `tasks`.
    pub fn batches_in_tasks(
        &self,
        part: RowGroupPart,
        tasks: usize,
        memory: &MemoryShare,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let tasks = tasks.min(self.roots.len()).min(part.stored_bytes / BYTES_PER_TASK);
        let decoding = memory.reservation();
        let bytes = part.decoding_bytes.saturating_mul(1 + BATCHES_AHEAD).saturating_add(part.stored_bytes);
        if tasks < 2 || !decoding.try_grow(bytes) {
            return self.batches(part, None, memory);
        }
        let schema = self.metadata.parquet_schema();
        let mut sizes = vec![0_u64; schema.root_schema().get_fields().len()];
        for (leaf, chunk) in self.metadata.metadata().row_group(part.group).columns().iter().enumerate() {
            let size = &mut sizes[schema.get_column_root_idx(leaf)];
            *size = size.saturating_add(chunk.uncompressed_size().max(0).cast_unsigned());
        }
        let read = |columns: Vec<usize>| {
            let mask = ProjectionMask::roots(schema, columns.into_iter().map(|at| self.roots[at]));
            Ok(self.narrow(self.builder(), part.clone()).with_projection(mask).build()?.boxed())
        };
        let divided = assign_whole(&self.roots.iter().map(|&root| sizes[root]).collect_vec(), tasks);
        let parts =
            divided.into_iter().filter(|columns| !columns.is_empty()).map(read).collect::<Result<_>>()?;
        Ok(decoding.hold_for(side_by_side(parts)))
    }

    fn blocking_reader(
        &self,
        file: impl ChunkReader + 'static,
        part: RowGroupPart,
    ) -> Result<ParquetRecordBatchReader> {
        self.narrow(ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone()), part)
            .build()
    }

    fn narrow<T>(&self, builder: ArrowReaderBuilder<T>, part: RowGroupPart) -> ArrowReaderBuilder<T> {
        builder
            .with_projection(self.mask())
            .with_batch_size(part.batch_rows)
            .with_row_groups(vec![part.group])
            .with_row_selection(part.rows)
    }

    fn builder(&self) -> ParquetRecordBatchStreamBuilder<FileBytes> {
        ParquetRecordBatchStreamBuilder::new_with_metadata(self.bytes.clone(), self.metadata.clone())
    }

    fn mask(&self) -> ProjectionMask {
        ProjectionMask::roots(self.metadata.parquet_schema(), self.roots.iter().copied())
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
