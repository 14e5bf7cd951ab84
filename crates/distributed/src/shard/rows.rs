//! Reads the rows of a split.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion_insert_new::Result;
use datafusion_insert_new::physical::LocalWrite;
use datafusion_insert_new::resolved::ResolvedInsert;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::memory::MemoryShare;
use insert_new_common::nodes::with_extension;
use insert_new_common::rows::select;
use insert_new_common::spill::Batches;
use insert_new_delta::log::DataFile;
use insert_new_delta::scan::{FileRows, FileScan, ScanFile, ScanSplit};
use itertools::Itertools;

use super::route::place_field;
use super::task::WorkerTask;
use crate::protocol::{RowSource, invalid_message, unpack_expression};
use crate::same_files::require_listed;

/// How many files' footers are fetched ahead of a split's reader.
const FILES_AHEAD: usize = 4;

/// The schema of [`RowSource::New`].
pub fn new_rows_schema(insert: &ResolvedInsert) -> SchemaRef {
    let columns = insert.metadata.row_schema();
    Arc::new(Schema::new(columns.fields.iter().cloned().chain([place_field().into()]).collect_vec()))
}

impl WorkerTask {
    pub fn read(
        self: Arc<Self>,
        split: Vec<RowSource>,
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Batches {
        let open = move |rows| Arc::clone(&self).open_rows(rows, Arc::clone(&schema), Arc::clone(&context));
        stream::iter(split).map(open).buffered(FILES_AHEAD).try_flatten().boxed()
    }

    async fn open_rows(
        self: Arc<Self>,
        rows: RowSource,
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let shard = self.shard()?;
        let insert = &shard.insert;
        let memory = shard.budget.files.clone();
        Ok(match rows {
            RowSource::Delta { url, metadata, files } => {
                let url = url.parse().map_err(invalid_message)?;
                let table = self.worker_state.tables.table(&url, &BTreeMap::new(), &context.runtime_env())?;
                let scan = FileScan::with_schema(&table, &metadata.restore(&table)?, schema);
                let open = move |(add, rows)| {
                    Arc::clone(&scan).splits(ScanFile { file: DataFile::new(add), rows }, None)
                };
                let opened = stream::iter(files).map(open).buffered(FILES_AHEAD);
                opened.map_ok(move |splits| read(splits, memory.clone())).try_flatten().boxed()
            }
            RowSource::Files { work, filter } => {
                require_listed(
                    datafusion_file_readers::workers::columnar_files(&work.0)?,
                    context.runtime_env(),
                )
                .await?;
                let context = shard
                    .malformed
                    .clone()
                    .map_or(Arc::clone(&context), |malformed| with_extension(&context, malformed));
                let filter = |columns: &_| {
                    Ok(filter.map(|sent| unpack_expression(&sent.0, columns, &context)).transpose()?)
                };
                datafusion_file_readers::workers::read(&work.0, filter, Arc::clone(&context))?
            }
            RowSource::Stored { pass, file, rows } => {
                let mut rows = rows.rows()?.into_iter();
                let ranges = std::iter::from_fn(|| rows.next_range());
                let ranges =
                    ranges.map(|rows| u64::from(*rows.start())..u64::from(*rows.end()) + 1).collect();
                let part = ScanFile { file: DataFile::new(file), rows: FileRows::At(ranges) };
                read(insert.scan(pass).splits(part, None).await?, memory)
            }
            RowSource::Received(number) => {
                let received = shard.received.lock().remove(&number);
                received
                    .ok_or_else(|| invalid_message("rows were sent to another worker, or read twice"))?
                    .finish()?
                    .read()
            }
            RowSource::MalformedRows => std::mem::take(&mut *shard.set_aside.lock()).read(),
            RowSource::New => {
                let mut state = shard.state.lock().await;
                let LocalWrite { join, identities, .. } = state.local_write()?;
                let width = schema.fields.len();
                let columns = (0..width - 1).chain([insert.conformer.schema.fields.len()]).collect();
                let rows = select(&join.held, join.classification.inserted.clone(), columns);
                let rows = insert.conformer.with_identities(rows, identities);
                rows.map(move |batch| Ok(batch?.project(&(0..width).collect_vec())?)).boxed()
            }
            RowSource::Rejected { of, hashed_nulls } => self
                .worker_state
                .shard(&of)?
                .state
                .lock()
                .await
                .local_write()?
                .quarantine_batches(hashed_nulls)?,
            RowSource::Source { of } => {
                self.worker_state.shard(&of)?.state.lock().await.local_write()?.join.source_rows()
            }
        })
    }
}

fn read(splits: Vec<ScanSplit>, memory: MemoryShare) -> Batches {
    stream::iter(splits).map(move |split| split.read(&memory)).try_flatten().boxed()
}
