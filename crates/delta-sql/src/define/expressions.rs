//! Checks the expressions that a statement is about to store, so that Spark takes them too.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::physical_expr::utils::collect_columns;
use datafusion_insert_new::Result;
use insert_new_common::{invalid, names};
use insert_new_delta::expression::{
    Context, forbidden_in_generation, plan_spark, spell_constraint, type_name, widens_losslessly,
};
use insert_new_delta::metadata::{
    CURRENT_DEFAULT, GENERATION_EXPRESSION, IDENTITY_STEP, MetadataUpdate, TableMetadata, storable_type,
    working_type,
};
use insert_new_delta::write::default_value;
use sqlparser::ast::Expr;

/// For an expression that must give the same answer whenever it runs.
const TIMELESS: Context = Context { zone: None, now: None };
/// The metadata that gives a column values of its own, and the table feature that each needs.
const COMPUTED: [(&str, &str); 3] = [
    (CURRENT_DEFAULT, "allowColumnDefaults"),
    (GENERATION_EXPRESSION, "generatedColumns"),
    (IDENTITY_STEP, "identityColumns"),
];

pub fn is_computed(column: &Field) -> bool {
    COMPUTED.iter().any(|(key, _)| column.metadata().contains_key(*key))
}

pub fn constraint_sql(condition: Expr, metadata: &TableMetadata) -> Result<String> {
    let written = condition.to_string();
    let rows = metadata.row_schema();
    let refused = |cause| invalid!("cannot add a constraint {written}: {cause}");
    let sql = spell_constraint(condition, &rows.fields).map_err(refused)?;
    match plan_spark(&sql, &rows.fields, TIMELESS).map_err(refused)?.data_type(&rows)? {
        DataType::Boolean => Ok(sql),
        _ => Err(invalid!("{written} is not a condition; compare it with something")),
    }
}

/// Checks a new table's defaults, generated columns and identity columns, and adds their features.
pub fn settle_computed(update: &mut MetadataUpdate, partitioned_by: &[String]) -> Result<()> {
    let mut columns = Vec::new();
    for column in &update.columns {
        let name = column.name();
        check_default(column)?;
        if column.metadata().contains_key(IDENTITY_STEP) {
            if *column.data_type() != DataType::Int64 {
                return Err(invalid!("the identity column {name} must be BIGINT"));
            }
            if names::position(partitioned_by, name).is_some() {
                return Err(invalid!(
                    "cannot partition by the identity column {name}; choose another column"
                ));
            }
        }
        columns.push(settle_generation(column, &update.columns)?);
        let used = COMPUTED.iter().filter(|(key, _)| column.metadata().contains_key(*key));
        update.features.extend(used.map(|(_, feature)| feature));
    }
    update.columns = columns.into();
    Ok(())
}

fn check_default(column: &FieldRef) -> Result<()> {
    let context = Context { now: Some(0), ..TIMELESS };
    default_value(column, context)?;
    // Spark casts a default of text to any other primitive type.
    if let (DataType::Boolean, Some(sql)) = (column.data_type(), column.metadata().get(CURRENT_DEFAULT))
        && plan_spark(sql, &Fields::empty(), context)?.data_type(&Schema::empty())?.is_string()
    {
        return Err(invalid!("the default of {} is text; write true or false without quotes", column.name()));
    }
    Ok(())
}

/// Spark demands that the expression has just the column's type, so a narrower one is cast.
fn settle_generation(column: &FieldRef, columns: &Fields) -> Result<FieldRef> {
    let Some(sql) = column.metadata().get(GENERATION_EXPRESSION) else { return Ok(Arc::clone(column)) };
    let refused = |cause: String| invalid!("column {} cannot be generated as {sql}: {cause}", column.name());
    let as_held = |field: &FieldRef| Field::new(field.name(), working_type(field.data_type()), true);
    let rows = Schema::new(columns.iter().map(as_held).collect::<Fields>());
    let planned = plan_spark(sql, &rows.fields, TIMELESS).map_err(|cause| refused(cause.to_string()))?;
    if let Some(part) = forbidden_in_generation(sql) {
        return Err(refused(format!("Delta allows no {part} in a generated column; say it in another way")));
    }
    let is_generated = |field: &&FieldRef| {
        [GENERATION_EXPRESSION, IDENTITY_STEP].iter().any(|key| field.metadata().contains_key(*key))
    };
    if let Some(other) =
        collect_columns(&planned).iter().map(|read| &columns[read.index()]).find(is_generated)
    {
        return Err(refused(format!("it reads {}, which is generated too", other.name())));
    }
    let given = planned.data_type(&rows)?;
    let wanted = column.data_type();
    let cast = format!("CAST({sql} AS {})", type_name(wanted));
    if storable_type(&given).as_ref() == Some(wanted) {
        Ok(Arc::clone(column))
    } else if widens_losslessly(&given, wanted) && wanted.is_numeric() {
        let mut column = Field::clone(column);
        column.metadata_mut().insert(GENERATION_EXPRESSION.to_owned(), cast);
        Ok(Arc::new(column))
    } else {
        Err(refused(format!(
            "that gives {}, and the column is {}; add a CAST",
            type_name(&given),
            type_name(wanted)
        )))
    }
}
