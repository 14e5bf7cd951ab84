//! Which columns a scan reads, and which rows of which files.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::filter::ScanFilter;
use super::padding::UnpaddedFilter;
use super::positions::RowColumn;
use crate::actions::DeletionVector;
use crate::log::{DataFile, FileBounds, FilteredColumns, StoredColumn, Table};
use crate::metadata::{TableMetadata, is_padded, physical_field, working_type};

/// A filter is given the ranges of so many files at once, which bounds their memory.
const FILES_PER_TEST: usize = 4096;

#[derive(Debug)]
pub struct FileScan {
    pub table: Arc<Table>,
    pub metadata: Arc<TableMetadata>,
    schema: SchemaRef,
    /// Where each field of `schema` is stored.
    pub(crate) columns: Vec<StoredColumn>,
    /// The fields of `schema` whose values lose the blanks that they end in.
    pub(super) padded: Vec<usize>,
    /// The fields of `schema` that the reader works out.
    pub(super) row_columns: Vec<(usize, RowColumn)>,
}

/// A file to read, and where in it. Rows that its deletion vector hides are never read.
#[derive(Debug, Clone)]
pub struct ScanFile {
    pub file: Arc<DataFile>,
    pub rows: FileRows,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FileRows {
    /// The row groups that start within these bytes, taking all rows as equally large. A filter prunes them.
    Within(Range<u64>),
    /// Ascending ranges of row positions.
    At(Vec<Range<u64>>),
    /// The rows that another deletion vector of the same file hides.
    DeletedBy(DeletionVector),
}

impl ScanFile {
    pub fn whole(file: Arc<DataFile>) -> Self {
        Self { file, rows: FileRows::Within(0..u64::MAX) }
    }
}

impl FileScan {
    /// Reads the table's `columns` to compare them: in their [`working_type`], and `CHAR(n)` without its padding.
    pub fn for_comparing(table: &Arc<Table>, metadata: &Arc<TableMetadata>, columns: &[usize]) -> Arc<Self> {
        let field = |&column: &usize| {
            let declared = &metadata.columns[column];
            Field::new(declared.name(), working_type(declared.data_type()), true)
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect_vec()));
        let padded = columns.iter().positions(|&column| is_padded(&metadata.columns[column])).collect();
        Arc::new(Self { padded, ..Self::new(table, metadata, schema) })
    }

    /// This scan, followed by `columns`.
    pub fn with_row_columns(&self, columns: &[RowColumn]) -> Arc<Self> {
        let fields = self.schema.fields.iter().cloned().chain(columns.iter().map(|column| column.field()));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        Arc::new(Self { padded: self.padded.clone(), ..Self::new(&self.table, &self.metadata, schema) })
    }

    /// Reads the columns that `schema` names, in its types. A column that the table lacks, as the
    /// change feed has, comes from a file's partition values or else from the file.
    pub fn with_schema(table: &Arc<Table>, metadata: &Arc<TableMetadata>, schema: SchemaRef) -> Arc<Self> {
        Arc::new(Self::new(table, metadata, schema))
    }

    fn new(table: &Arc<Table>, metadata: &Arc<TableMetadata>, schema: SchemaRef) -> Self {
        let positions: HashMap<&String, usize> = metadata.names().zip(0..).collect();
        let column = |field: &FieldRef| match positions.get(field.name()) {
            Some(at) => StoredColumn {
                physical: Arc::clone(&metadata.physical[*at]),
                is_partition: metadata.partition_columns.contains(at),
            },
            None => {
                let stored = RowColumn::named(field.name()).and_then(|column| column.materialized(metadata));
                let physical = physical_field(field, false).with_name(stored.unwrap_or(field.name()));
                StoredColumn { physical: physical.into(), is_partition: false }
            }
        };
        let columns = schema.fields.iter().map(column).collect();
        let others =
            schema.fields.iter().enumerate().filter(|(_, field)| !positions.contains_key(field.name()));
        let row_columns =
            others.filter_map(|(at, field)| Some((at, RowColumn::named(field.name())?))).collect();
        Self {
            table: Arc::clone(table),
            metadata: Arc::clone(metadata),
            schema,
            columns,
            row_columns,
            padded: Vec::new(),
        }
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    pub(crate) fn stored_column(&self, column: usize) -> &StoredColumn {
        &self.columns[column]
    }

    pub(crate) fn filtered_columns(&self, filter: &dyn ScanFilter) -> Arc<FilteredColumns> {
        FilteredColumns::new(filter.columns().iter().map(|&column| self.columns[column].clone()).collect())
    }

    /// For each of `files`, whether its logged statistics allow a matching row. Opens no file.
    pub fn may_match<'a>(
        &self,
        files: impl IntoIterator<Item = &'a Arc<DataFile>>,
        filter: &dyn ScanFilter,
    ) -> Vec<bool> {
        let columns = self.filtered_columns(filter);
        let filter = UnpaddedFilter { inner: filter, padded: &self.padded };
        let bounds = files.into_iter().map(|file| file.bounds(&columns)).collect_vec();
        let test =
            |some: &[Arc<FileBounds>]| filter.may_match(&some.iter().map(|it| it.ranges()).collect_vec());
        bounds.chunks(FILES_PER_TEST).flat_map(test).collect()
    }
}
