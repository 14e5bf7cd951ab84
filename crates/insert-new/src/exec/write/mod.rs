//! Writes new rows as few, large files.

mod partitions;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};

use super::Load;
use super::memory::{Lease, Share, own_bytes};
use super::rows::{RowSet, positions};
use super::spool::Batches;
use crate::Result;
use crate::delta::{Add, FileLayout, FileWriter, PartitionValues, Staging};

/// Small enough that a later load skips most of a file, and large enough to compress well.
const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;

/// A written file, and which rows of the batch it holds.
#[derive(Debug)]
pub(super) struct StagedFile {
    pub add: Add,
    pub rows: RowSet,
}

#[derive(Clone)]
pub(super) struct Writer {
    layout: Arc<FileLayout>,
    partition_columns: Vec<usize>,
    staging: Arc<Staging>,
    memory: Share,
}

impl Writer {
    pub fn new(load: &Load, staging: &Arc<Staging>, memory: &Share) -> Self {
        Self {
            layout: FileLayout::new(&load.definition, load.base.as_deref(), &load.keys),
            partition_columns: load.definition.partition_columns.clone(),
            staging: Arc::clone(staging),
            memory: memory.clone(),
        }
    }

    /// `rows` are numbered batches of the table's columns.
    pub async fn write(&self, rows: Batches) -> Result<Vec<StagedFile>> {
        match self.partition_columns.is_empty() {
            true => self.write_partition(Vec::new(), rows, self.memory.limit).await,
            false => partitions::write(self, rows).await,
        }
    }

    /// Writes one partition's rows in order, in about `memory` bytes.
    async fn write_partition(
        &self,
        partition: PartitionValues,
        rows: Batches,
        memory: usize,
    ) -> Result<Vec<StagedFile>> {
        // Two row groups are in flight, and each is held both as rows and encoded.
        let group_bytes = (memory / 4).min(ROW_GROUP_BYTES).min(self.layout.file_bytes());
        let mut files = Vec::new();
        let mut open: Option<(FileWriter, RowSet)> = None;
        let mut rows = rows.fuse().boxed();
        let mut _in_flight;
        while let Some((group, lease)) = self.next_row_group(&mut rows, group_bytes).await? {
            let (mut file, mut held) = match open.take() {
                Some(open) => open,
                None => (
                    FileWriter::new(&self.layout, &self.staging, &partition, &group[0]).await?,
                    RowSet::new(),
                ),
            };
            held.extend(group.iter().flat_map(|batch| positions(batch).values()));
            file.write_row_group(&group).await?;
            _in_flight = lease;
            match file.is_full() {
                true => files.push(StagedFile { add: file.finish().await?, rows: held }),
                false => open = Some((file, held)),
            }
        }
        if let Some((file, held)) = open {
            files.push(StagedFile { add: file.finish().await?, rows: held });
        }
        Ok(files)
    }

    async fn next_row_group(
        &self,
        rows: &mut Batches,
        most_bytes: usize,
    ) -> Result<Option<(Vec<RecordBatch>, Lease)>> {
        let (mut group, mut count, lease) = (Vec::new(), 0, self.memory.lease());
        while count < ROW_GROUP_ROWS
            && lease.size() <= 2 * most_bytes
            && let Some(batch) = rows.try_next().await?
        {
            lease.require(2 * own_bytes(&batch))?;
            count += batch.num_rows();
            group.push(batch);
        }
        Ok((count > 0).then_some((group, lease)))
    }
}
