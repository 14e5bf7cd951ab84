//! The table as the statement will leave it: as it is, newly created, or with more columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use itertools::Itertools;

use super::Request;
use super::columns::lookup;
use crate::delta::{Definition, Table, all_fields, storable_type};
use crate::error::invalid;
use crate::exec::{check_conversion, type_name};
use crate::{Error, Result, SchemaEvolution, names};

/// `source` has the query's columns under the names that they go by.
pub(super) fn definition(
    request: &Request,
    table: &Table,
    existing: Option<&Arc<Definition>>,
    source: &Schema,
    evolution: SchemaEvolution,
) -> Result<Arc<Definition>> {
    let Some(existing) = existing else {
        return match evolution {
            SchemaEvolution::Reject => Err(Error::invalid_target(format!(
                "there is no table at '{table}', and schema_evolution = 'reject' never creates one; check the path"
            ))),
            _ => create(request, table, source).map(Arc::new),
        };
    };
    let partitioned_by =
        existing.partition_columns.iter().map(|&column| existing.columns[column].name()).collect_vec();
    if let Some(asked) = &request.partitioned_by
        && !(asked.len() == partitioned_by.len()
            && asked.iter().zip(&partitioned_by).all(|(a, b)| names::same(a, b)))
    {
        let actual = match partitioned_by.is_empty() {
            true => "not partitioned".to_owned(),
            false => format!("partitioned by ({})", partitioned_by.iter().join(", ")),
        };
        return Err(invalid!(
            "PARTITIONED BY ({}) disagrees with the table, which is {actual}; leave it out",
            asked.join(", ")
        ));
    }
    if evolution != SchemaEvolution::Additive {
        return Ok(Arc::clone(existing));
    }
    let brings_something = |field: &&FieldRef| match names::position(existing.names(), field.name()) {
        Some(column) => {
            field.data_type().is_nested()
                && check_conversion(field.data_type(), existing.columns[column].data_type()).is_err()
        }
        None => true,
    };
    existing.extended(table, source.fields.iter().filter(brings_something).map(stored_field).try_collect()?)
}

fn create(request: &Request, table: &Table, source: &Schema) -> Result<Definition> {
    let columns: Fields = source.fields.iter().map(stored_field).try_collect()?;
    let names = columns.iter().map(|field| field.name()).collect_vec();
    let partitions = lookup("PARTITIONED BY", request.partitioned_by.as_deref().unwrap_or_default(), &names)?;
    for field in partitions.iter().map(|&column| &columns[column]) {
        if field.data_type().is_nested() || *field.data_type() == DataType::Binary {
            let (name, kind) = (field.name(), type_name(field.data_type()));
            return Err(invalid!(
                "cannot partition by {name}, which is {kind}; choose a date, a number or text"
            ));
        }
    }
    if partitions.len() == columns.len() {
        return Err(invalid!("a table needs at least one column that it is not partitioned by"));
    }
    let partitions = partitions.into_iter().map(|column| names[column].clone()).collect();
    Definition::create(table, columns, partitions)
}

fn twin_field(field: &Field) -> Option<String> {
    let DataType::Struct(fields) = field.data_type() else { return None };
    fields.iter().map(|field| field.name().to_lowercase()).duplicates().next()
}

fn stored_field(field: &FieldRef) -> Result<Field> {
    let name = field.name();
    match storable_type(field.data_type()) {
        _ if name.is_empty() => Err(invalid!("a column's name is empty; name it with AS")),
        Some(data_type) => {
            let stored = Field::new(name, data_type, true);
            match all_fields(&[Arc::new(stored.clone())]).into_iter().find_map(twin_field) {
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
