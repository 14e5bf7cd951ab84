//! Writes new rows as few, large files.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use insert_new_common::Result;
use insert_new_common::memory::{MemoryShare, Reservation, own_bytes};
use insert_new_common::rows::{MAX_BATCH_BYTES, RowSet, positions, sliced_to};
use insert_new_common::spill::Batches;

use super::data_file::{FileKind, FileLayout, FileWriter};
use super::staging::Staging;
use crate::actions::Add;
use crate::log::Snapshot;
use crate::metadata::{PartitionValues, TableMetadata};

/// Small enough that a later load skips most of a file, and large enough to compress well.
const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;
const MAX_ROW_GROUPS_AHEAD: usize = 3;
/// A row group holds whole batches, so with little memory they are cut, but no smaller than this.
const MIN_BATCH_BYTES: usize = 512 << 10;

/// A written file, and which rows of the batch it holds.
#[derive(Debug)]
pub struct StagedFile {
    pub add: Add,
    pub rows: RowSet,
}

#[derive(Clone)]
pub struct Writer {
    layout: Arc<FileLayout>,
    pub(crate) partition_columns: Vec<usize>,
    staging: Arc<Staging>,
    pub(crate) memory: MemoryShare,
}

impl Writer {
    /// The columns `with_stats` get statistics even if the table asks for none.
    pub fn new(
        metadata: &Arc<TableMetadata>,
        base: Option<&Snapshot>,
        with_stats: &[usize],
        staging: &Arc<Staging>,
        memory: &MemoryShare,
    ) -> Result<Self> {
        Self::of_kind(FileKind::Data, metadata, base, with_stats, staging, memory)
    }

    pub fn of_kind(
        kind: FileKind,
        metadata: &Arc<TableMetadata>,
        base: Option<&Snapshot>,
        with_stats: &[usize],
        staging: &Arc<Staging>,
        memory: &MemoryShare,
    ) -> Result<Self> {
        Ok(Self {
            layout: FileLayout::new(metadata, base, with_stats, kind)?,
            partition_columns: metadata.partition_columns.clone(),
            staging: Arc::clone(staging),
            memory: memory.clone(),
        })
    }

    /// Writes one partition's rows in order, in about `memory` bytes.
    pub(crate) async fn write_partition(
        &self,
        partition: PartitionValues,
        rows: Batches,
        memory: usize,
    ) -> Result<Vec<StagedFile>> {
        // One row group is gathered while another is encoded, and each is reserved twice: as rows, and encoded.
        let group_bytes = (memory / 4).min(ROW_GROUP_BYTES).min(self.layout.file_bytes());
        let mut files = Vec::new();
        let mut open: Option<(FileWriter, RowSet)> = None;
        let mut rows = sliced_to(rows, (memory / 8).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES)).fuse().boxed();
        let mut in_flight = VecDeque::new();
        while let Some((group, reservation)) = self.next_row_group(&mut rows, group_bytes).await? {
            let (mut file, mut held) = match open.take() {
                Some(open) => open,
                None => (
                    FileWriter::new(&self.layout, &self.staging, &partition, &group[0]).await?,
                    RowSet::new(),
                ),
            };
            held.extend(group.iter().flat_map(|batch| positions(batch).values()));
            // Several small row groups take the place of a large one, which keeps the cores busy.
            in_flight.push_back(reservation);
            let newest = in_flight.iter().rev().scan(0, |total, reserved: &Reservation| {
                *total += reserved.size();
                Some(*total)
            });
            let ahead =
                newest.take_while(|&total| total <= group_bytes).count().clamp(1, MAX_ROW_GROUPS_AHEAD);
            file.write_row_group(&group, ahead).await?;
            in_flight.drain(..in_flight.len() - ahead);
            match file.is_full() {
                true => {
                    files.push(StagedFile { add: file.finish().await?, rows: held });
                    in_flight.clear();
                }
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
        max_bytes: usize,
    ) -> Result<Option<(Vec<RecordBatch>, Reservation)>> {
        let mut group = Vec::new();
        let mut count = 0;
        let reservation = self.memory.reservation();
        while count < ROW_GROUP_ROWS
            && reservation.size() <= 2 * max_bytes
            && let Some(batch) = rows.try_next().await?
        {
            reservation.require(2 * own_bytes(&batch))?;
            count += batch.num_rows();
            group.push(batch);
        }
        Ok((count > 0).then_some((group, reservation)))
    }
}
