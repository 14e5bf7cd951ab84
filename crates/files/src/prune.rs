//! Rules out whole files by the columns that are the same in all their rows, such as a folder's.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use itertools::Itertools;

use crate::plan::{ColumnPlan, FilePlan};

/// Keeps the files in which a row may pass `filter`, which reads the columns of `schema`.
pub fn prune_files(files: &mut Vec<Arc<FilePlan>>, filter: &Arc<dyn PhysicalExpr>, schema: &Schema) {
    if is_volatile(filter) {
        return;
    }
    let tested = collect_columns(filter).iter().map(|column| column.index()).collect_vec();
    let nullable = schema.fields.iter().map(|field| Field::clone(field).with_nullable(true));
    let schema = Arc::new(Schema::new(nullable.collect_vec()));
    let nulls = schema.fields.iter().map(|field| new_null_array(field.data_type(), 1)).collect_vec();
    let passes = |file: &FilePlan| {
        let constant = |&at: &usize| {
            if let ColumnPlan::Constant(value) = &file.columns[at] { Some((at, value)) } else { None }
        };
        let constants: Vec<_> = tested.iter().map(constant).collect::<Option<_>>()?;
        let mut row = nulls.clone();
        constants.into_iter().for_each(|(at, value)| row[at] = Arc::clone(value));
        // A filter that fails is left to fail on the rows.
        let result = filter
            .evaluate(&RecordBatch::try_new(Arc::clone(&schema), row).ok()?)
            .ok()?
            .into_array(1)
            .ok()?;
        (*result.data_type() == DataType::Boolean).then(|| result.is_valid(0) && result.as_boolean().value(0))
    };
    files.retain(|file| passes(file) != Some(false));
}
