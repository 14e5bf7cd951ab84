//! Sorts rows so that each file covers a narrow range of every one of several columns.
//!
//! Each value becomes its rank in a sample of its column, so that columns of any type and spread weigh alike. The
//! ranks' bits are interleaved, and rows are sorted by that. One column is simply sorted by its values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{concat, sort, take};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_insert_new::physical::stream_source;
use datafusion_insert_new::{Error, Result};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::keys::KeyColumn;
use insert_new_common::memory::MemoryShare;
use insert_new_common::spill::{Batches, compact};
use insert_new_delta::log::DataFile;
use insert_new_delta::metadata::fields_at;
use insert_new_delta::scan::{FileScan, ScanFile};
use itertools::Itertools;

const SAMPLE_ROWS: u64 = 1 << 14;
const MAX_RANK_BITS: usize = 16;

/// The rows that `scan` gives for `files`, followed by their sort key. `order` has the positions that lead to each column.
pub(super) async fn sorted(
    scan: &Arc<FileScan>,
    files: &[Arc<DataFile>],
    order: &[Vec<usize>],
    context: Arc<TaskContext>,
) -> Result<Batches> {
    let columns = scan.schema();
    let memory = MemoryShare::for_scans(&context.runtime_env());
    let mut samples = Vec::new();
    let mut key_type = DataType::UInt64;
    match order {
        [path] => fields_at(&columns.fields, path)
            .into_iter()
            .for_each(|field| key_type = field.data_type().clone()),
        _ => {
            for path in order {
                samples.push(sample(scan, files, path, &memory).await?);
            }
        }
    }
    let key = Arc::new(Field::new("(sort key)", key_type, true));
    let schema = Arc::new(Schema::new(columns.fields.iter().cloned().chain([key]).collect_vec()));
    let (keyed, order) = (Arc::clone(&schema), order.to_vec());
    let with_key = move |batch: Result<RecordBatch>| {
        // The sort counts all of a page that any row's text points into.
        let batch = compact(&batch?)?;
        let mut values = order.iter().map(|path| leaf(batch.column(path[0]), &path[1..])).collect_vec();
        let key = if samples.is_empty() { values.remove(0) } else { interleaved(&values, &samples)? };
        Ok(RecordBatch::try_new(Arc::clone(&keyed), [batch.columns(), &[key]].concat())?)
    };
    let rows = Arc::clone(scan)
        .read_in_order(files.iter().cloned().map(ScanFile::whole).collect(), &memory)
        .map(with_key);
    let by_key = PhysicalSortExpr::new_default(Arc::new(Column::new("(sort key)", columns.fields.len())));
    let ordering = LexOrdering::new([by_key]).ok_or_else(|| Error::internal("a sort has no key"))?;
    Ok(SortExec::new(ordering, stream_source(&schema, rows.boxed())?).execute(0, context)?.err_into().boxed())
}

fn leaf(column: &ArrayRef, fields: &[usize]) -> ArrayRef {
    fields.iter().fold(Arc::clone(column), |parent, &at| Arc::clone(parent.as_struct().column(at)))
}

/// Evenly spaced values of one column, sorted.
async fn sample(
    scan: &FileScan,
    files: &[Arc<DataFile>],
    path: &[usize],
    memory: &MemoryShare,
) -> Result<KeyColumn> {
    let rows: u64 = files.iter().map(|file| file.live_rows().unwrap_or(file.size() / 100)).sum();
    let step = rows.div_ceil(SAMPLE_ROWS).max(1) as usize;
    let column =
        FileScan::with_schema(&scan.table, &scan.metadata, Arc::new(scan.schema().project(&path[..1])?));
    let mut parts = vec![leaf(RecordBatch::new_empty(column.schema()).column(0), &path[1..])];
    let mut batches = column.read_in_order(files.iter().cloned().map(ScanFile::whole).collect(), memory);
    while let Some(batch) = batches.try_next().await? {
        let picked = UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(step));
        let picked = RecordBatch::try_new(batch.schema(), vec![take(batch.column(0), &picked, None)?])?;
        parts.push(leaf(compact(&picked)?.column(0), &path[1..]));
    }
    KeyColumn::new(&sort(&concat(&parts.iter().map(AsRef::as_ref).collect_vec())?, None)?)
}

fn interleaved(values: &[ArrayRef], samples: &[KeyColumn]) -> Result<ArrayRef> {
    let bits = (u64::BITS as usize / values.len()).clamp(1, MAX_RANK_BITS);
    let places = samples.iter().map(|sample| (0..sample.len()).collect_vec()).collect_vec();
    let columns: Vec<_> = values.iter().map(KeyColumn::new).try_collect()?;
    let key = |row| {
        let rank = |(column, sample, places): (&KeyColumn, &KeyColumn, &Vec<usize>)| {
            (places.partition_point(|&at| sample.value(at) < column.value(row)) << bits) / (sample.len() + 1)
        };
        let ranks = itertools::izip!(&columns, samples, &places).map(rank).collect_vec();
        (0..bits)
            .rev()
            .flat_map(|bit| ranks.iter().map(move |rank| (rank >> bit & 1) as u64))
            .fold(0, |key, bit| key << 1 | bit)
    };
    Ok(Arc::new(UInt64Array::from_iter_values((0..values[0].len()).map(key))))
}
