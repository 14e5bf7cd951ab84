//! `RETURNING`: expressions over the rows that a statement committed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::PhysicalExpr;
use futures::{StreamExt, TryStreamExt, future};
use insert_new_common::spill::Batches;

use crate::Result;

#[derive(Debug, Clone)]
pub struct Returning {
    pub expressions: Vec<Arc<dyn PhysicalExpr>>,
    pub schema: SchemaRef,
}

impl Returning {
    /// `rows` start with the table's columns.
    pub fn evaluate(&self, rows: Batches) -> Batches {
        let this = self.clone();
        rows.map(move |rows| this.project(&rows?)).boxed()
    }

    /// Evaluates the expressions and discards the result, so that any error comes before the commit.
    pub async fn dry_run(&self, rows: impl FnOnce() -> Batches) -> Result<()> {
        if self.expressions.iter().all(|expression| expression.downcast_ref::<Column>().is_some()) {
            return Ok(());
        }
        self.evaluate(rows()).try_for_each(|_| future::ok(())).await
    }

    fn project(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let mut columns = Vec::new();
        // The output types were fixed at planning, but the table's may have changed since.
        for (expression, field) in self.expressions.iter().zip(&self.schema.fields) {
            let values = expression.evaluate(rows)?.into_array(rows.num_rows())?;
            columns.push(cast_with_options(&values, field.data_type(), &strict)?);
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}
