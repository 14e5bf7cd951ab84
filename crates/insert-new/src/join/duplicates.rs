//! Finds the stored rows that share a key, for `SHOW DUPLICATES` and `DEDUPLICATE`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, Int64Array, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::{MemoryBudget, MemoryShare};
use insert_new_common::rows::{RowSet, positions, select};
use insert_new_common::spill::{Batches, SpillBuffer};
use insert_new_delta::expression::RowExpressions;
use insert_new_delta::log::{Snapshot, Table};
use insert_new_delta::scan::{FileScan, RowColumn, RowsByFile};
use itertools::Itertools;

use super::examples::first_values;
use super::groups::Groups;
use super::key_scan::KeyScan;
use crate::{RejectedRow, Result};

#[derive(Clone)]
pub struct DuplicateSearch {
    table: Arc<Table>,
    snapshot: Arc<Snapshot>,
    keys: Vec<usize>,
}

/// An expression over the table's columns that orders the rows of a key.
pub struct RowOrder {
    pub expr: Expr,
    pub is_descending: bool,
}

#[derive(Default)]
pub struct Losers {
    /// Every row but the first of each key.
    pub rows: RowsByFile,
    /// The numbers of the files that hold those rows, or the rows that they lose to.
    pub files: HashSet<i64>,
}

impl DuplicateSearch {
    pub fn new(table: &Arc<Table>, snapshot: &Arc<Snapshot>, keys: Vec<usize>) -> Self {
        Self { table: Arc::clone(table), snapshot: Arc::clone(snapshot), keys }
    }

    /// The keys, and then the count.
    pub fn counts_schema(&self) -> SchemaRef {
        let keys = FileScan::for_comparing(&self.table, &self.snapshot.metadata, &self.keys).schema();
        let mut name = "count".to_owned();
        while keys.fields.find(&name).is_some() {
            name.push('_');
        }
        let count = Arc::new(Field::new(name, DataType::Int64, false));
        Arc::new(Schema::new(keys.fields.iter().cloned().chain([count]).collect_vec()))
    }

    /// Each key that has several rows, with their number.
    pub async fn counts(self, context: Arc<TaskContext>) -> Result<Batches> {
        let scan = self.scan(&context, &MemoryBudget::new(&context))?;
        let held = scan.possible_repeats(&scan.keys, &self.snapshot.files, Ok).await?;
        let memory = scan.budget.files.require(held.rows * size_of::<u32>())?;
        let sizes = scan.group(&held, None).await?.sizes(held.rows).await?;
        let leaders: RowSet = sizes.iter().positions(|&size| size > 1).map(|row| row as u32).collect();
        let schema = self.counts_schema();
        let count = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let counts = positions(&batch).unary::<_, Int64Type>(|row| sizes[row as usize].into());
            let keys = &batch.columns()[..batch.num_columns() - 1];
            Ok(RecordBatch::try_new(Arc::clone(&schema), [keys, &[Arc::new(counts)]].concat())?)
        };
        Ok(memory.hold_for(select(&held, leaders, scan.columns()).map(count)))
    }

    /// The rows of a key go by `order`, in which NULLs come last, and then by when they were written.
    pub async fn losers(
        &self,
        order: &[RowOrder],
        state: &SessionState,
        budget: &MemoryBudget,
    ) -> Result<Losers> {
        let metadata = &self.snapshot.metadata;
        let keys = self.scan(&state.task_ctx(), budget)?;
        let ordering = order.iter().flat_map(|by| by.expr.column_refs());
        let ordering = ordering.filter_map(|column| Some(metadata.columns.find(&column.name)?.0));
        let columns = self.keys.iter().copied().chain(ordering).unique().collect_vec();
        let places = [RowColumn::File, RowColumn::Position, RowColumn::Id];
        let scan = FileScan::for_comparing(&self.table, metadata, &columns).with_row_columns(&places);
        let [file_at, position_at, id_at, rank_at] = [0, 1, 2, 3].map(|after| columns.len() + after);

        let expressions = RowExpressions::new(state, scan.schema())?;
        let order = order.iter().map(|by| Ok((expressions.physical(by.expr.clone())?, by.is_descending)));
        let order: Arc<[_]> = order.collect::<Result<_>>()?;
        let files = self.table.files_by_age(&self.snapshot).await?;
        let ages: Arc<HashMap<i64, i64>> = Arc::new(files.iter().map(|file| file.number).zip(0..).collect());
        let has_row_ids = metadata.preserves_row_ids();
        let with_rank = move |batch: RecordBatch| {
            let mut values = Vec::new();
            for (expr, is_descending) in order.iter() {
                values.push((expr.evaluate(&batch)?.into_array(batch.num_rows())?, *is_descending));
            }
            let age: Int64Array = batch.column(file_at).as_primitive::<Int64Type>().unary(|file| ages[&file]);
            let row_id = has_row_ids.then(|| Arc::clone(batch.column(id_at)));
            let written =
                row_id.into_iter().chain([Arc::new(age) as _, Arc::clone(batch.column(position_at))]);
            values.extend(written.map(|values| (values, false)));
            let columns = batch.columns().iter().cloned().chain([rank(values)?]);
            Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?)
        };
        let held = keys.possible_repeats(&scan, &files, with_rank).await?;
        let groups = keys.group(&held, Some(rank_at)).await?;

        let mut losers = Losers::default();
        let mut batches =
            select(&held, groups.spread(groups.repeats.clone()).await?, vec![file_at, position_at]);
        while let Some(batch) = batches.try_next().await? {
            let [files, in_file] = [0, 1].map(|at| batch.column(at).as_primitive::<Int64Type>().values());
            losers.files.extend(files.iter().dedup());
            for (row, &held_at) in positions(&batch).values().iter().enumerate() {
                if groups.repeats.contains(held_at) {
                    losers.rows.insert(files[row], in_file[row]);
                }
            }
        }
        Ok(losers)
    }

    fn scan(&self, context: &Arc<TaskContext>, budget: &MemoryBudget) -> Result<KeyScan> {
        KeyScan::new(&self.table, &self.snapshot.metadata, &self.keys, context, budget)
    }
}

/// Bytes that sort as the rows do by `values`, each of which says whether it descends.
fn rank(values: Vec<(ArrayRef, bool)>) -> Result<ArrayRef> {
    let field = |(values, descending): &(ArrayRef, bool)| {
        SortField::new_with_options(values.data_type().clone(), SortOptions::new(*descending, false))
    };
    let converter = RowConverter::new(values.iter().map(field).collect())?;
    let ranks = converter.convert_columns(&values.into_iter().map(|(values, _)| values).collect_vec())?;
    Ok(Arc::new(BinaryViewArray::from_iter_values(ranks.iter())))
}

/// A row of `held` whose values in `columns` an earlier row has too, if there is one.
pub async fn repeated_key(
    held: &SpillBuffer,
    columns: &[usize],
    memory: &MemoryShare,
) -> Result<Option<RejectedRow>> {
    let groups = Groups::by_key(held, columns.to_vec(), None, memory).await?;
    let keys = first_values(held, &groups.repeats, columns.to_vec()).await?;
    Ok(keys.into_iter().next().map(|key| RejectedRow::new([key, Vec::new(), Vec::new()])))
}
