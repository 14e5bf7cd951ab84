//! A table's stored expressions, planned for one statement.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef, Fields};
use datafusion::execution::SessionState;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::{Error, Result, invalid};
use itertools::Itertools;

use super::convert::{Conversion, check_conversion};
use crate::expression::{Context, Dialect, RowExpressions, constant_value, plan_spark};
use crate::log::{Snapshot, Table};
use crate::metadata::{Expression, TableMetadata, working_type};
use crate::store::TableRoot;

/// It reads batches of [`TableMetadata::row_schema`].
#[derive(Debug, Clone)]
pub struct Planned {
    pub stored: Expression,
    pub dialect: Dialect,
    pub expr: Arc<dyn PhysicalExpr>,
}

impl Planned {
    /// A constraint in Spark SQL.
    pub fn check(
        table: &TableRoot,
        metadata: &TableMetadata,
        stored: Expression,
        context: Context,
    ) -> Result<Self> {
        Self::spark(table, &with_text_types(metadata), stored, context)
    }

    pub(super) fn spark(
        table: &TableRoot,
        columns: &Fields,
        stored: Expression,
        context: Context,
    ) -> Result<Self> {
        let expr = plan_spark(&stored.sql, columns, context);
        Ok(Self {
            expr: expr.map_err(|error| unsupported(table, &stored, &error))?,
            dialect: Dialect::Spark,
            stored,
        })
    }

    /// The table's columns that it reads, in order.
    pub fn columns(&self) -> Vec<usize> {
        collect_columns(&self.expr).into_iter().map(|column| column.index()).sorted().collect()
    }
}

fn unsupported(table: &TableRoot, stored: &Expression, cause: &Error) -> Error {
    let cause = cause.to_string();
    let cause = cause.lines().next().unwrap_or_default();
    table.unsupported(format!("an expression in its {} ({}: {cause})", stored.name, stored.sql))
}

/// A row's columns, marked where they are `CHAR(n)`. Spark pads those for a constraint, but not for a generated column.
fn with_text_types(metadata: &TableMetadata) -> Fields {
    let rows = metadata.row_schema();
    let marked = |(held, declared): (&FieldRef, &FieldRef)| {
        Field::clone(held).with_metadata(declared.metadata().clone())
    };
    rows.fields.iter().zip(&metadata.columns).map(marked).collect()
}

/// Plans [`TableMetadata::checks`]. `base` is the version that `metadata` was made from.
pub(super) async fn plan_checks(
    state: &SessionState,
    table: &Table,
    base: Option<&Arc<Snapshot>>,
    metadata: &TableMetadata,
) -> Result<Vec<Planned>> {
    let mut checks = Vec::new();
    for stored in metadata.checks() {
        let mut as_released = None;
        if let Some(base) = base
            && table.dialect_of(&stored, base).await? == Dialect::FirstRelease
        {
            // What that release could not plan, it cannot have stored.
            as_released = RowExpressions::new(state, metadata.row_schema())?.first_release(&stored.sql).ok();
        }
        checks.push(match as_released {
            Some(expr) => Planned { stored, dialect: Dialect::FirstRelease, expr },
            None => Planned::check(table, metadata, stored, Context::of(state)?)?,
        });
    }
    Ok(checks)
}

/// The value of the column's default, in its working type. `None` if it has no default.
pub fn default_value(column: &Field, context: Context) -> Result<Option<ArrayRef>> {
    let Some(stored) = Expression::default_of(column) else { return Ok(None) };
    let value = || {
        let value = constant_value(&stored.sql, column.data_type(), context)?;
        check_conversion(value.data_type(), column.data_type()).map_err(|problem| invalid!("{problem}"))?;
        let conversion = Conversion { zone: context.zone, exact: false };
        match conversion.apply(&value, &working_type(column.data_type()))? {
            (_, unfit) if unfit.value(0) => Err(invalid!("it does not fit the column")),
            (value, _) => Ok(value),
        }
    };
    value()
        .map(Some)
        .map_err(|cause| invalid!("the {}, {}, cannot be used: {cause}", stored.name, stored.sql))
}
