//! Opens a data file, cuts the rows that are needed into splits, and reads each as the table's columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::object_store;
use datafusion::object_store::path::Path;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::PageIndexPolicy;
use futures::stream;
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::MemoryShare;
use insert_new_common::spill::Batches;
use insert_new_common::{Error, Result, find_cause, tasks};
use itertools::{Itertools, izip};

use super::adapt::Adapter;
use super::file_bytes::FileBytes;
use super::file_scan::{FileRows, FileScan, ScanFile};
use super::filter::ScanFilter;
use super::padding::{UnpaddedFilter, unpadded};
use super::parquet_file::{ParquetFile, Pruning, RowGroupPart};
use crate::log::{DataFile, StoredColumn, reader_metadata};
use crate::metadata::{FEED_COLUMNS, all_fields, as_view, parse_partition_values};

/// Footers that are fetched ahead of the reader.
const FILES_AHEAD: usize = 8;

/// A data file whose footer has been read.
#[derive(Debug)]
pub struct OpenFile {
    scan: Arc<FileScan>,
    file: Arc<DataFile>,
    path: Path,
    parquet: ParquetFile,
    adapter: Adapter,
    /// For each column of the scan, its top-level field in this file.
    fields: Vec<Option<usize>>,
}

/// Rows of one row group: the unit of parallel work.
#[derive(Debug)]
pub struct ScanSplit {
    file: Arc<OpenFile>,
    part: RowGroupPart,
}

impl FileScan {
    /// Reads a file's footer and deletion vector, and gives the parts of it that are needed.
    pub async fn splits(
        self: Arc<Self>,
        part: ScanFile,
        filter: Option<Arc<dyn ScanFilter>>,
    ) -> Result<Vec<ScanSplit>> {
        let deleted = match part.file.add.deletion_vector.as_deref().cloned() {
            Some(vector) => self.table.deleted_rows(vector).await?,
            None => Vec::new(),
        };
        let open = self.open(&part.file).await?;
        match part.rows {
            FileRows::Within(bytes) => {
                let filter = filter.as_deref().map(|inner| UnpaddedFilter { inner, padded: &self.padded });
                let splits =
                    open.splits_within(bytes, filter.as_ref().map(|filter| filter as _), &deleted).await;
                splits.map_err(|error| self.read_error(&part.file, error))
            }
            FileRows::At(rows) => Ok(open.splits_at(&rows, &deleted)),
            FileRows::DeletedBy(vector) => {
                let rows = self.table.deleted_rows(vector).await?.into_iter().map(|row| row..row + 1);
                Ok(open.splits_at(&rows.collect_vec(), &deleted))
            }
        }
    }

    /// The rows of `files`, one file after another.
    pub fn read_in_order(self: Arc<Self>, files: Vec<ScanFile>, memory: &MemoryShare) -> Batches {
        let splits = stream::iter(files)
            .map(move |part| tasks::join(SpawnedTask::spawn(Arc::clone(&self).splits(part, None))));
        let splits = splits.buffered(FILES_AHEAD);
        let memory = memory.clone();
        let splits = splits.map_ok(|splits| stream::iter(splits).map(Ok::<_, Error>)).try_flatten();
        splits.map(move |split| split?.read(&memory)).try_flatten().boxed()
    }

    pub async fn open(self: &Arc<Self>, file: &Arc<DataFile>) -> Result<Arc<OpenFile>> {
        let path = self.table.file_path(&file.add.path)?;
        let opened = async {
            let store = Arc::clone(&self.table.store.objects);
            let mut bytes = FileBytes::open_logged(store, path.clone(), file.add.size).await?;
            bytes.footer(PageIndexPolicy::Optional).await.map(|footer| (bytes, footer))
        };
        let (bytes, footer) = opened.await.map_err(|error| self.read_error(file, error))?;
        let viewed =
            |field: &FieldRef| Field::clone(field).with_data_type(as_view(field.data_type().clone())).into();
        let parquet = reader_metadata(footer, viewed).map_err(|error| self.read_error(file, error))?;
        let adapter = Adapter::for_file(&self.metadata, parquet.metadata().file_metadata());
        let field = |column: &StoredColumn| {
            let is_constant =
                column.is_partition || file.add.partition_values.contains_key(column.physical.name());
            adapter.find(&parquet.schema().fields, &column.physical).filter(|_| !is_constant)
        };
        let fields = self.columns.iter().map(field).collect_vec();
        let parquet = ParquetFile::new(bytes, parquet, fields.iter().flatten().copied());
        Ok(Arc::new(OpenFile {
            scan: Arc::clone(self),
            file: Arc::clone(file),
            path,
            parquet,
            adapter,
            fields,
        }))
    }

    /// Reports a store's failure as a storage error, and a missing or unreadable file as table damage.
    fn read_error(&self, file: &DataFile, error: ParquetError) -> Error {
        let path = &file.add.path;
        if let Some(ours) = find_cause::<Error>(&error) {
            return ours.clone();
        }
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
        self.parquet.count()
    }

    /// Whether it holds a column or a field that has been dropped. Only a table that maps its columns can drop one.
    pub fn has_dropped_columns(&self) -> bool {
        let metadata = &self.scan.metadata;
        let known = all_fields(&metadata.physical).into_iter().map(Field::name);
        let known = known.chain(metadata.properties.row_id_columns.iter().flatten()).collect_vec();
        // Writers name the parts of arrays and maps as they like.
        let is_dropped = |field: &FieldRef| !known.contains(&field.name()) && field.name() != FEED_COLUMNS[0];
        let fields = &self.parquet.metadata.schema().fields;
        let structs = all_fields(fields)
            .into_iter()
            .filter(|field| field.metadata().contains_key(PARQUET_FIELD_ID_META_KEY));
        let nested = structs.filter_map(|field| {
            if let DataType::Struct(nested) = field.data_type() { Some(nested) } else { None }
        });
        metadata.maps_columns() && nested.chain([fields]).flatten().any(is_dropped)
    }

    /// The error for a file that gave fewer rows than [`count`](Self::count).
    pub fn miscounted(&self) -> Error {
        self.scan
            .table
            .damaged(format!("its data file {} lacks rows that its footer counts", self.file.add.path))
    }

    async fn splits_within(
        self: &Arc<Self>,
        bytes: Range<u64>,
        filter: Option<&dyn ScanFilter>,
        deleted: &[u64],
    ) -> ParquetResult<Vec<ScanSplit>> {
        let logged = filter.map(|filter| self.file.bounds(&self.scan.filtered_columns(filter)));
        let column =
            |&column: &usize| Some((self.fields[column]?, self.scan.columns[column].physical.data_type()));
        let pruning = filter.zip(logged.as_ref()).map(|(filter, logged)| Pruning {
            filter,
            columns: filter.columns().iter().map(column).collect(),
            known: logged.ranges(),
        });
        Ok(self.splits(self.parquet.parts_within(bytes, pruning, deleted).await?))
    }

    /// The splits that give the `wanted` row positions less the `deleted` ones, in order. Both are ascending.
    pub fn splits_at(self: &Arc<Self>, wanted: &[Range<u64>], deleted: &[u64]) -> Vec<ScanSplit> {
        self.splits(self.parquet.parts_at(wanted, deleted))
    }

    fn splits(self: &Arc<Self>, parts: Vec<RowGroupPart>) -> Vec<ScanSplit> {
        parts.into_iter().map(|part| ScanSplit { file: Arc::clone(self), part }).collect()
    }

    /// The scan's columns, in its types, from what the file gave. Only a scan with row columns needs `positions`.
    fn assemble(&self, read: &RecordBatch, positions: &[i64]) -> ParquetResult<RecordBatch> {
        let rows = read.num_rows();
        let schema = self.scan.schema();
        let roots = self.parquet.roots();
        let column = |(stored, field, root): (&StoredColumn, &FieldRef, &Option<usize>)| match root {
            Some(root) => {
                let array = read.column(roots.partition_point(|other| other < root));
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
        let mut columns: Vec<_> =
            izip!(&self.scan.columns, &schema.fields, &self.fields).map(column).try_collect()?;
        for &(at, column) in &self.scan.row_columns {
            columns[at] = column.values(&self.file, positions, &columns[at]);
        }
        self.scan.padded.iter().for_each(|&at| columns[at] = unpadded(&columns[at]));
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
        self.part.rows.row_count()
    }

    /// The row positions that it reads.
    pub fn positions(&self) -> impl Iterator<Item = Range<u64>> {
        self.file.parquet.positions(&self.part)
    }

    /// These rows' proportional share of the file's size.
    pub fn stored_bytes(&self) -> u64 {
        let all = self.file.parquet.metadata.metadata().file_metadata().num_rows().max(1);
        (self.file.file.size() as f64 * self.rows() as f64 / all as f64) as u64
    }

    /// Its buffers count in `memory` for as long as the stream lives.
    pub fn read(self, memory: &MemoryShare) -> Result<Batches> {
        let open = Arc::clone(&self.file);
        let ranges =
            if open.scan.row_columns.is_empty() { Vec::new() } else { self.positions().collect_vec() };
        let mut positions = ranges.into_iter().flatten().map(u64::cast_signed);
        // A local file that fails to open is fetched like any other, to get the store's error.
        let on_disk = open.scan.table.store.open_on_disk(&open.path);
        let batches = open
            .parquet
            .batches(self.part, on_disk, memory)
            .map_err(|error| open.scan.read_error(&open.file, error))?;
        let assemble = move |read: ParquetResult<RecordBatch>| {
            read.and_then(|read| {
                open.assemble(&read, &positions.by_ref().take(read.num_rows()).collect_vec())
            })
            .map_err(|error| open.scan.read_error(&open.file, error))
        };
        Ok(batches.map(assemble).boxed())
    }
}
