//! Reads the keys of data files into a buffer, from which they can be grouped.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter_record_batch;
use datafusion::execution::TaskContext;
use insert_new_common::keys::{Keys, RepeatFilter};
use insert_new_common::memory::MemoryBudget;
use insert_new_common::nodes::Plan;
use insert_new_common::spill::{SpillBuffer, compact};
use insert_new_delta::log::{DataFile, Table};
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::scan::{DeltaScanExec, FileScan, ScanFile};

use super::groups::Groups;
use crate::Result;

/// The guess for a file whose rows the log does not count.
const BYTES_PER_ROW: u64 = 8;

#[derive(Clone)]
pub(super) struct KeyScan {
    /// Reads just the keys.
    pub keys: Arc<FileScan>,
    pub context: Arc<TaskContext>,
    pub budget: MemoryBudget,
}

impl KeyScan {
    pub fn new(
        table: &Arc<Table>,
        metadata: &Arc<TableMetadata>,
        keys: &[usize],
        context: &Arc<TaskContext>,
        budget: &MemoryBudget,
    ) -> Result<Self> {
        metadata.require_comparable(table, keys.iter())?;
        let keys = FileScan::for_comparing(table, metadata, keys);
        Ok(Self { keys, context: Arc::clone(context), budget: budget.clone() })
    }

    /// The positions of the keys in a buffer.
    pub fn columns(&self) -> Vec<usize> {
        (0..self.keys.schema().fields.len()).collect()
    }

    pub fn node(&self, scan: &Arc<FileScan>, files: &[Arc<DataFile>]) -> DeltaScanExec {
        let files = files.iter().cloned().map(ScanFile::whole).collect();
        let cores = self.context.session_config().target_partitions().clamp(1, self.budget.readers());
        DeltaScanExec::new(Arc::clone(scan), files, String::new(), cores)
    }

    pub async fn all(&self, files: &[Arc<DataFile>]) -> Result<SpillBuffer> {
        self.buffer(&self.keys, files, Ok).await
    }

    /// The rows whose key repeats or holds a NULL, and a few others. Reading the keys twice costs less than
    /// buffering them all. `scan` starts with the keys, and `extend` may add columns to the rows that are kept.
    pub async fn possible_repeats(
        &self,
        scan: &Arc<FileScan>,
        files: &[Arc<DataFile>],
        extend: impl Fn(RecordBatch) -> Result<RecordBatch> + Clone + Send + 'static,
    ) -> Result<SpillBuffer> {
        let rows: u64 =
            files.iter().map(|file| file.live_rows().unwrap_or(file.size() / BYTES_PER_ROW)).sum();
        let memory =
            self.budget.keys.reserve_up_to((rows as usize).saturating_mul(RepeatFilter::BYTES_PER_KEY));
        let filter = Arc::new(RepeatFilter::of_size(memory.size()));
        let filling = Arc::clone(&filter);
        let add = move |batch: RecordBatch| {
            filling.add(&Keys::new(batch.columns())?.hashes());
            Ok(batch.slice(0, 0))
        };
        self.buffer(&self.keys, files, add).await?;

        let key_count = self.columns().len();
        let keep = move |batch: RecordBatch| {
            let keys = &batch.columns()[..key_count];
            let hashes = Keys::new(keys)?.hashes();
            let mut kept = BooleanBuffer::collect_bool(hashes.len(), |row| filter.may_repeat(hashes[row]));
            for nulls in keys.iter().filter_map(|key| key.logical_nulls()).map(NullBuffer::into_inner) {
                kept = &kept | &!&nulls;
            }
            extend(compact(&filter_record_batch(&batch, &BooleanArray::from(kept))?)?)
        };
        self.buffer(scan, files, keep).await
    }

    pub async fn group(&self, held: &SpillBuffer, rank_at: Option<usize>) -> Result<Groups> {
        Groups::by_key(held, self.columns(), rank_at, &self.budget.keys).await
    }

    async fn buffer(
        &self,
        scan: &Arc<FileScan>,
        files: &[Arc<DataFile>],
        prepare: impl Fn(RecordBatch) -> Result<RecordBatch> + Clone + Send + 'static,
    ) -> Result<SpillBuffer> {
        let plan: Plan = Arc::new(self.node(scan, files));
        SpillBuffer::of_plan(&plan, &self.context, &self.budget.held, prepare).await
    }
}
