//! What a statement has decided for the files that it has searched.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use futures::StreamExt;
use insert_new_common::spill::{Batches, SpillBuffer};
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::scan::{RowColumn, RowsByFile};
use itertools::Itertools;
use roaring::RoaringTreemap;

/// All of it is kept by file, so that a lost race costs only the files that changed.
#[derive(Default)]
pub(super) struct Edits {
    pub deleted: RowsByFile,
    pub updated: RowsByFile,
    /// The updated rows, in [`Edits::updated_schema`]. Some may belong to files that have been forgotten.
    pub new_versions: SpillBuffer,
    /// The source rows that match a row of each file.
    pub matched: BTreeMap<i64, RoaringTreemap>,
    /// The files without which the edits of other files could be wrong.
    pub depends_on: HashSet<i64>,
}

impl Edits {
    /// The table's columns, the row's id, and the file that holds its earlier version.
    pub fn updated_schema(metadata: &TableMetadata) -> SchemaRef {
        let columns = metadata
            .row_schema()
            .fields
            .iter()
            .cloned()
            .chain([RowColumn::Id.field(), RowColumn::File.field()])
            .collect_vec();
        Arc::new(Schema::new(columns))
    }

    pub fn add(&mut self, other: Self) {
        self.deleted.add(&other.deleted);
        self.updated.add(&other.updated);
        self.matched.extend(other.matched);
        self.depends_on.extend(other.depends_on);
        self.new_versions = SpillBuffer::concat([std::mem::take(&mut self.new_versions), other.new_versions]);
    }

    /// Forgets a file that the table no longer has. True if any of its rows were to change.
    pub fn forget(&mut self, file: i64) -> bool {
        self.matched.remove(&file);
        self.deleted.0.remove(&file).is_some() | self.updated.0.remove(&file).is_some()
    }

    /// The rows that leave their files.
    pub fn removed(&self) -> RowsByFile {
        let mut removed = self.deleted.clone();
        removed.add(&self.updated);
        removed
    }

    pub fn matched_source_rows(&self) -> RoaringTreemap {
        self.matched.values().fold(RoaringTreemap::new(), |all, rows| all | rows)
    }

    /// The updated rows of the files that have not been forgotten.
    pub fn updated_rows(&self) -> Batches {
        let files: Vec<i64> = self.updated.0.keys().copied().collect();
        let live = move |batch: datafusion_insert_new::Result<RecordBatch>| {
            let batch = batch?;
            let file: &ArrayRef = batch.column(batch.num_columns() - 1);
            let is_live = BooleanArray::from_unary(file.as_primitive::<Int64Type>(), |file| {
                files.binary_search(&file).is_ok()
            });
            Ok(filter_record_batch(&batch, &is_live)?)
        };
        self.new_versions.read().map(live).boxed()
    }
}
