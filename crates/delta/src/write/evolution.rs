//! The metadata of a table that is created from a query's columns, or gains some of them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use insert_new_common::{Result, invalid, names};
use itertools::Itertools;

use super::convert::check_conversion;
use crate::expression::type_name;
use crate::metadata::{TableMetadata, all_fields, storable_type};
use crate::store::TableRoot;

/// `existing` with the columns and struct fields that only `source` has.
pub fn evolved_metadata(
    table: &TableRoot,
    existing: &Arc<TableMetadata>,
    source: &Schema,
) -> Result<Arc<TableMetadata>> {
    let adds_fields = |field: &&FieldRef| match names::position(existing.names(), field.name()) {
        Some(column) => {
            field.data_type().is_nested()
                && check_conversion(field.data_type(), existing.columns[column].data_type()).is_err()
        }
        None => true,
    };
    existing.extended(table, source.fields.iter().filter(adds_fields).map(stored_field).try_collect()?)
}

/// A new table with the columns of `source`, each in the Delta type that holds its values.
pub fn new_metadata(
    table: &TableRoot,
    source: &Schema,
    partitioned_by: &[String],
) -> Result<Arc<TableMetadata>> {
    let columns: Fields = source.fields.iter().map(stored_field).try_collect()?;
    let names = columns.iter().map(|field| field.name()).collect_vec();
    let partitions = names::lookup("PARTITIONED BY", partitioned_by, &names)?;
    for field in partitions.iter().map(|&column| &columns[column]) {
        if field.data_type().is_nested() || *field.data_type() == DataType::Binary {
            let name = field.name();
            let kind = type_name(field.data_type());
            return Err(invalid!(
                "cannot partition by {name}, which is {kind}; choose a date, a number or text"
            ));
        }
    }
    if partitions.len() == columns.len() {
        return Err(invalid!("a table needs at least one column that it is not partitioned by"));
    }
    let partitions = partitions.into_iter().map(|column| names[column].clone()).collect();
    TableMetadata::create(table, columns, partitions).map(Arc::new)
}

fn duplicate_field(field: &Field) -> Option<String> {
    let DataType::Struct(fields) = field.data_type() else { return None };
    fields.iter().map(|field| field.name().to_lowercase()).duplicates().next()
}

fn stored_field(field: &FieldRef) -> Result<Field> {
    let name = field.name();
    match storable_type(field.data_type()) {
        _ if name.is_empty() => Err(invalid!("a column's name is empty; name it with AS")),
        Some(data_type) => {
            let stored = Field::new(name, data_type, true);
            match all_fields(&[Arc::new(stored.clone())]).into_iter().find_map(duplicate_field) {
                Some(twin) => Err(invalid!(
                    "column {name} has two fields called {twin} (names ignore letter case); rename one"
                )),
                None => Ok(stored),
            }
        }
        None => Err(invalid!(
            "the new column {name} would have the type {}, which Delta cannot store; choose one with CAST({name} AS ...)",
            type_name(field.data_type())
        )),
    }
}
