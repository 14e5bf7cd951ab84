//! Chooses files by their partition values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use insert_new_common::Result;
use insert_new_common::rows::MAX_BATCH_ROWS;
use itertools::Itertools;

use super::file_scan::{FileScan, ScanFile};
use super::positions::RowColumn;
use crate::log::{DataFile, Table};
use crate::metadata::{TableMetadata, parse_partition_values};

/// Whether `filter` can be evaluated from partition values alone.
pub(super) fn is_partition_filter(filter: &Expr, metadata: &TableMetadata) -> bool {
    let needs_more = |expr: &Expr| {
        Ok(match expr {
            Expr::Column(column) => !metadata.partition_names().contains(&&column.name),
            Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::Placeholder(_)
            | Expr::ScalarVariable(..) => true,
            other => other.is_volatile_node(),
        })
    };
    filter.any_column_refs() && matches!(filter.exists(needs_more), Ok(false))
}

/// For each of `files`, whether its partition values pass `filter`.
pub(super) fn in_partitions(
    columns: &FileScan,
    files: &[ScanFile],
    filter: Expr,
    session: &dyn Session,
) -> Result<Vec<bool>> {
    let schema = columns.schema();
    let partitions =
        (0..schema.fields.len()).filter(|&at| columns.stored_column(at).is_partition).collect_vec();
    let schema = Arc::new(schema.project(&partitions)?);
    let filter = session.create_physical_expr(filter, &Arc::clone(&schema).try_into()?)?;
    let mut passes = Vec::new();
    // In chunks, since a partition column's dictionary holds only so many values.
    for files in files.chunks(MAX_BATCH_ROWS) {
        let values = |(&at, field): (&usize, &FieldRef)| {
            let name = columns.stored_column(at).physical.name();
            partition_values(&columns.table, files.iter().map(|part| &part.file), name, field)
        };
        let values = RecordBatch::try_new(
            Arc::clone(&schema),
            partitions.iter().zip(&schema.fields).map(values).try_collect()?,
        )?;
        let result = cast(&filter.evaluate(&values)?.into_array(files.len())?, &DataType::Boolean)?;
        passes.extend(result.as_boolean().iter().map(|passes| passes == Some(true)));
    }
    Ok(passes)
}

/// The values of the partition column that the log calls `name`.
fn partition_values<'a>(
    table: &Table,
    files: impl Iterator<Item = &'a Arc<DataFile>>,
    name: &str,
    field: &FieldRef,
) -> Result<ArrayRef> {
    parse_partition_values(files.map(|file| file.add.partition_text(name)), field.data_type()).map_err(
        |error| table.damaged(format!("a partition value of {} cannot be read ({error})", field.name())),
    )
}

/// One row for each of `files`: the table's columns, NULL but for its partition values, and the file's number.
pub fn partition_batch(
    table: &Table,
    metadata: &TableMetadata,
    files: &[Arc<DataFile>],
) -> Result<RecordBatch> {
    let column = |(at, field): (usize, &FieldRef)| {
        let name = metadata.physical_name(at);
        let values = match metadata.partition_columns.contains(&at) {
            true => partition_values(table, files.iter(), name, field)?,
            false => new_null_array(field.data_type(), files.len()),
        };
        Ok((field.name().clone(), values, true))
    };
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(files.iter().map(|file| file.number)));
    let mut columns =
        metadata.row_schema().fields.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    columns.push((RowColumn::File.name().to_owned(), numbers, false));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
