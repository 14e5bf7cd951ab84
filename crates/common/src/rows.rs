//! Sets of buffered rows. A row is known by its position in the buffer, and a "numbered" record
//! batch carries those positions in its last column.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::memory::own_bytes;
use crate::spill::{Batches, SpillBuffer};
use crate::{Result, invalid};

pub type RowSet = RoaringBitmap;

/// A larger record batch is sliced, so that it can be spilled and split into row groups.
pub const MAX_BATCH_ROWS: usize = 32 << 10;

/// Readers and writers keep a batch to about this size, however wide its rows are.
pub const MAX_BATCH_BYTES: usize = 8 << 20;

/// The same rows, in batches of at most [`MAX_BATCH_ROWS`] and [`MAX_BATCH_BYTES`].
pub fn sliced(batches: Batches) -> Batches {
    sliced_to(batches, MAX_BATCH_BYTES)
}

/// Like [`sliced`], for another size.
pub fn sliced_to(batches: Batches, max_bytes: usize) -> Batches {
    batches
        .map_ok(move |batch| stream::iter(slices(batch, MAX_BATCH_ROWS, max_bytes)).map(Ok))
        .try_flatten()
        .boxed()
}

/// Cuts a batch into parts within both limits. One row alone may be larger.
pub fn slices(batch: RecordBatch, max_rows: usize, max_bytes: usize) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    let step = rows.div_ceil(own_bytes(&batch).div_ceil(max_bytes).max(1)).min(max_rows);
    match rows {
        0 => Vec::new(),
        _ if step == rows => vec![batch],
        // The wide rows may all be in one part, so each is measured again.
        _ => (0..rows)
            .step_by(step)
            .flat_map(|start| slices(batch.slice(start, step.min(rows - start)), max_rows, max_bytes))
            .collect(),
    }
}

/// The same rows, with small batches merged up to about `bytes`. All must have the same column types.
pub fn coalesced(batches: Batches, bytes: usize) -> Batches {
    let next = move |mut batches: stream::Fuse<Batches>| async move {
        let mut parts = Vec::new();
        let mut size = 0;
        while size < bytes
            && let Some(part) = batches.try_next().await?
        {
            size += own_bytes(&part);
            parts.push(part);
        }
        let Some(first) = parts.first() else { return Ok(None) };
        Ok(Some((concat_batches(first.schema_ref(), &parts)?, batches)))
    };
    sliced(stream::try_unfold(batches.fuse(), next).boxed())
}

/// The first `width` columns of `batches`, as numbered batches that count from zero.
pub fn numbered(batches: Batches, width: usize) -> Batches {
    let kept = (0..width).collect_vec();
    let mut next = 0_u32;
    let number = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let first = next;
        next = first
            .checked_add(batch.num_rows() as u32)
            .ok_or_else(|| invalid!("a statement takes {} rows at most; load them in parts", u32::MAX))?;
        let mut columns = batch.columns()[..width].to_vec();
        columns.push(Arc::new(UInt32Array::from_iter_values(first..next)));
        Ok(RecordBatch::try_new(numbered_schema(&batch.schema(), &kept), columns)?)
    };
    batches.map(number).boxed()
}

pub fn all_rows(held: &SpillBuffer) -> Result<RowSet> {
    let rows = u32::try_from(held.rows).map_err(|_| {
        invalid!("the statement has {} rows, and one machine takes {}; run it in parts", held.rows, u32::MAX)
    })?;
    let mut all = RowSet::new();
    all.insert_range(0..rows);
    Ok(all)
}

/// The schema of a numbered batch: `columns` of `held`, and then the row's position.
pub fn numbered_schema(held: &Schema, columns: &[usize]) -> SchemaRef {
    let fields = columns.iter().map(|&column| held.field(column).clone());
    Arc::new(Schema::new(fields.chain([Field::new("position", DataType::UInt32, false)]).collect_vec()))
}

/// The last column of a numbered batch.
pub fn positions(batch: &RecordBatch) -> &UInt32Array {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt32Type>()
}

/// Reads `columns` of `rows` from the buffer, as numbered batches in the buffer's order.
pub fn select(held: &SpillBuffer, rows: RowSet, columns: Vec<usize>) -> Batches {
    let last = rows.max();
    let mut next = 0;
    let placed = held.read().map_ok(move |batch| {
        let first = next;
        next += batch.num_rows() as u32;
        (first, batch)
    });
    let needed = placed.try_take_while(move |(first, _)| future::ok(Some(*first) <= last));
    needed.try_filter_map(move |(first, batch)| future::ready(pick(&batch, first, &rows, &columns))).boxed()
}

fn pick(batch: &RecordBatch, first: u32, rows: &RowSet, columns: &[usize]) -> Result<Option<RecordBatch>> {
    let span = first..first + batch.num_rows() as u32;
    let columns_of = columns.iter().map(|&column| batch.column(column));
    let (mut picked, positions): (Vec<ArrayRef>, _) = match rows.range_cardinality(span.clone()) as usize {
        0 => return Ok(None),
        count if count == batch.num_rows() => {
            (columns_of.cloned().collect(), UInt32Array::from_iter_values(span))
        }
        _ => {
            let positions = UInt32Array::from(rows.range(span).collect_vec());
            let offsets = positions.unary::<_, UInt32Type>(|position| position - first);
            (columns_of.map(|column| take(column, &offsets, None)).try_collect()?, positions)
        }
    };
    picked.push(Arc::new(positions));
    Ok(Some(RecordBatch::try_new(numbered_schema(&batch.schema(), columns), picked)?))
}
