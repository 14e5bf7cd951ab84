//! Sets of the batch's rows. A row is known by its position in the held batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use futures::{StreamExt, TryStreamExt, future};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::spool::{Batches, Spool};
use crate::Result;

pub(super) type RowSet = RoaringBitmap;

/// `columns` of `held`, followed by each row's position.
pub(super) fn numbered_schema(held: &Schema, columns: &[usize]) -> SchemaRef {
    let fields = columns.iter().map(|&column| held.field(column).clone());
    Arc::new(Schema::new(fields.chain([Field::new("position", DataType::UInt32, false)]).collect_vec()))
}

/// The positions that end a numbered batch.
pub(super) fn positions(batch: &RecordBatch) -> &UInt32Array {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt32Type>()
}

/// Reads `columns` of `rows`, as numbered batches in their held order.
pub(super) fn select(held: &Spool, rows: RowSet, columns: Vec<usize>) -> Batches {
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
