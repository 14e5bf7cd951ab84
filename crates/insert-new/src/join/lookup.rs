//! Finds the stored rows that have some keys, with the anti-join's own pruning and index. MERGE uses it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::execution::TaskContext;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::keys::{KeyTable, Keys};
use insert_new_common::memory::MemoryBudget;
use insert_new_delta::log::{DataFile, Snapshot, Table};
use insert_new_delta::scan::{DeltaScanExec, FileScan, RowColumn, RowsByFile};
use parking_lot::Mutex;

use super::filter::KeyFilter;
use super::snapshot_side::SnapshotSide;
use crate::Result;
use crate::index::Index;

pub struct KeyLookup {
    table: Arc<Table>,
    base: Arc<Snapshot>,
    index: Arc<Index>,
    stored: SnapshotSide,
    budget: MemoryBudget,
}

impl KeyLookup {
    /// `keys` are positions among the columns of `base`.
    pub async fn open(
        table: &Arc<Table>,
        base: &Arc<Snapshot>,
        keys: &[usize],
        context: &TaskContext,
        budget: &MemoryBudget,
    ) -> Self {
        let index = Index::new(table, base, (&base.metadata, keys), context, budget);
        index.open().await;
        let scan = FileScan::for_comparing(table, &base.metadata, keys)
            .with_row_columns(&[RowColumn::File, RowColumn::Position]);
        let node =
            DeltaScanExec::new(scan, Vec::new(), String::new(), context.session_config().target_partitions());
        let stored = SnapshotSide::new(node, Some(Arc::clone(&index)), budget);
        Self { table: Arc::clone(table), base: Arc::clone(base), index, stored, budget: budget.clone() }
    }

    /// The rows of `files` that have one of `keys`. NULL equals NULL.
    pub async fn find(&self, files: &[Arc<DataFile>], keys: Keys) -> Result<RowsByFile> {
        let count = keys.columns.len();
        let _memory = self
            .budget
            .keys
            .require(keys.len() * (KeyTable::BYTES_PER_ROW + count * KeyFilter::BYTES_PER_VALUE))?;
        let filter = Arc::new(KeyFilter::new(keys.clone()));
        let wanted = KeyTable::new(keys, None);
        let found = Arc::new(Mutex::new(RowsByFile::default()));
        let finding = Arc::clone(&found);
        let note_matches = move |batch: RecordBatch| {
            let keys = Keys::new(&batch.columns()[..count])?;
            let [files, positions] =
                [count, count + 1].map(|at| batch.column(at).as_primitive::<Int64Type>());
            let rows: Vec<_> = wanted.matching_rows(&keys).collect();
            let mut found = finding.lock();
            rows.into_iter().for_each(|row| _ = found.insert(files.value(row), positions.value(row)));
            Ok(true)
        };
        self.stored.scan(files, &filter, note_matches).await?;
        Ok(std::mem::take(&mut *found.lock()))
    }

    /// Brings the index, if there is one, up to the table's latest version. Gives its warnings.
    pub async fn update_index(&self, cancellation: &Cancellation) -> Vec<String> {
        // With other metadata, the table's files could be misread.
        if self.index.exists()
            && let Ok(Some(latest)) = self.table.refresh().await.map(|latest| latest.snapshot)
            && latest.metadata.has_definition_of(&self.base.metadata)
        {
            self.index.update_after_commit(&latest, &[], cancellation).await;
        }
        self.index.take_warnings()
    }
}
