//! Reads the rows of a lane.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Visit;
use super::route::place_field;
use crate::Result;
use crate::delta::{FileScan, Piece};
use crate::exec::memory::Share;
use crate::exec::rows::select;
use crate::exec::run::{attach, attached};
use crate::exec::spool::Batches;
use crate::exec::spread::{Rows, garbled};
use crate::exec::{Conformer, Load};
use crate::hooks::InstalledReaders;

/// Footers fetched ahead of a lane's reader.
const FILES_AHEAD: usize = 4;

/// The schema of [`Rows::New`].
pub(in crate::exec::spread) fn new_rows_schema(load: &Load) -> SchemaRef {
    let columns = Conformer::row_schema(&load.definition);
    Arc::new(Schema::new(columns.fields.iter().cloned().chain([place_field().into()]).collect_vec()))
}

impl Visit {
    pub(in crate::exec) fn read(
        self: Arc<Self>,
        lane: Vec<Rows>,
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Batches {
        let open = move |rows| Arc::clone(&self).open_rows(rows, Arc::clone(&schema), Arc::clone(&context));
        stream::iter(lane).map(open).buffered(FILES_AHEAD).try_flatten().boxed()
    }

    async fn open_rows(
        self: Arc<Self>,
        rows: Rows,
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let shard = self.shard()?;
        let (load, memory) = (&shard.load, shard.budget.files.clone());
        Ok(match rows {
            Rows::Delta { url, definition, columns, files } => {
                let url = url.parse().map_err(garbled)?;
                let table = self.site.lake.table(&url, &BTreeMap::new(), &context.runtime_env())?;
                let scan = FileScan::new(&table, definition.restore(&table)?.as_ref(), &columns, 0);
                let open = move |(file, bytes): (crate::delta::PortableFile, _)| {
                    Arc::clone(&scan).pieces_within(file.restore(), bytes)
                };
                let opened = stream::iter(files).map(open).buffered(FILES_AHEAD);
                let rows = opened.map_ok(move |pieces| read(pieces, memory.clone())).try_flatten();
                rows.map(move |batch| converted(&batch?, &schema)).boxed()
            }
            Rows::Text(work) => {
                let context =
                    shard.unread.clone().map_or(Arc::clone(&context), |unread| attach(&context, unread));
                attached::<InstalledReaders>(&context)?.0.read(&work.0, context)?
            }
            Rows::Stored { pass, file, rows } => {
                let mut rows = rows.rows()?.into_iter();
                let stretches = std::iter::from_fn(|| rows.next_range());
                let stretches =
                    stretches.map(|rows| u64::from(*rows.start())..u64::from(*rows.end()) + 1).collect();
                read(load.scan(&pass.columns(load)).pieces_at(file.restore(), stretches).await?, memory)
            }
            Rows::Received(number) => {
                let received = shard.received.lock().remove(&number);
                received
                    .ok_or_else(|| garbled("rows were sent to another worker, or read twice"))?
                    .finish()?
                    .read()
            }
            Rows::Unread => std::mem::take(&mut *shard.set_aside.lock()).read(),
            Rows::New => {
                let mut state = shard.state.lock().await;
                let (join, width) = (&state.part()?.join, schema.fields.len());
                let columns = (0..width - 1).chain([load.conformer.schema.fields.len()]).collect();
                let rows = select(&join.held, join.verdict.inserted.clone(), columns);
                rows.map(move |batch| Ok(batch?.project(&(0..width).collect_vec())?)).boxed()
            }
            Rows::Rejected { of } => self.site.shard(&of)?.state.lock().await.part()?.rejected_rows()?,
            Rows::Source { of } => self.site.shard(&of)?.state.lock().await.part()?.join.source_rows(),
        })
    }
}

fn read(pieces: Vec<Piece>, memory: Share) -> Batches {
    let read =
        move |piece: Piece| Ok::<_, crate::Error>(memory.require(piece.bytes)?.hold_for(piece.read()?));
    stream::iter(pieces).map(read).try_flatten().boxed()
}

/// From our reader's types to those that delta-rs would have given.
fn converted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(&schema.fields);
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.try_collect()?)?)
}
