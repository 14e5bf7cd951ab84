//! Copies stored rows into new files of the same partition, with their row ids. Nothing is converted or checked.

use std::sync::Arc;

use insert_new_common::Result;
use insert_new_common::memory::MemoryShare;
use insert_new_common::rows::numbered;
use insert_new_common::spill::Batches;

use super::data_file::FileKind;
use super::staging::Staging;
use super::writer::Writer;
use crate::actions::Add;
use crate::log::{DataFile, Snapshot};
use crate::metadata::{PartitionValues, TableMetadata};
use crate::scan::{FileScan, RowColumn, ScanFile};

pub struct Copier {
    /// Reads the rows as [`write`](Self::write) takes them.
    pub scan: Arc<FileScan>,
    writer: Writer,
}

impl Copier {
    /// `memory` is for each call of `write`. The columns `with_stats` get statistics in any case.
    pub fn new(
        base: &Snapshot,
        with_stats: &[usize],
        staging: &Arc<Staging>,
        memory: &MemoryShare,
    ) -> Result<Self> {
        let metadata = &base.metadata;
        RowColumn::require_free(metadata)?;
        let scan = FileScan::with_schema(&staging.table, metadata, metadata.row_schema());
        Ok(Self {
            scan: scan.with_row_columns(&[RowColumn::Id, RowColumn::CommitVersion]),
            writer: Writer::of_kind(FileKind::Rewritten, metadata, Some(base), with_stats, staging, memory)?,
        })
    }

    /// The rows of `files`, one file after another.
    pub fn read(&self, files: Vec<ScanFile>) -> Batches {
        Arc::clone(&self.scan).read_in_order(files, &MemoryShare::for_scans(&self.writer.memory.runtime))
    }

    /// Writes `rows` in order into the partition of `like`. Gives each file with its number of rows.
    pub async fn write(&self, like: &DataFile, rows: Batches) -> Result<Vec<(Add, u64)>> {
        let rows = numbered(rows, self.scan.schema().fields.len());
        let partition = partition_of(like, &self.scan.metadata);
        let files = self.writer.write_partition(partition, rows, self.writer.memory.limit()).await?;
        Ok(files.into_iter().map(|file| (file.add, file.rows.len())).collect())
    }
}

/// The values as the file's writer spelt them, which no parsing and printing can then change.
pub fn partition_of(file: &DataFile, metadata: &TableMetadata) -> PartitionValues {
    let value = |&column: &usize| {
        file.add.partition_text(metadata.physical_name(column)).filter(|text| !text.is_empty())
    };
    metadata.partition_columns.iter().map(|column| value(column).map(str::to_owned)).collect()
}
