//! Which of the table's columns each of the query's columns fills, and how each row is checked.
//!
//! `verb` names the statement in messages, such as `INSERT`.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::names;
use insert_new_common::{Error, Result, invalid};
use itertools::Itertools;

use super::convert::{check_conversion, session_zone};
use crate::metadata::{Expression, RowExpressions, TableMetadata};
use crate::store::TableRoot;

/// How rows are converted and checked. Expressions read [`TableMetadata::row_schema`].
#[derive(Debug, Clone)]
pub struct ConformSpec {
    /// The query's columns, under the names of the columns that they fill.
    pub source: SchemaRef,
    /// For each of the table's columns, the source column that fills it.
    pub filled_by: Vec<Option<usize>>,
    pub generated: Vec<(usize, Expression, Arc<dyn PhysicalExpr>)>,
    pub checks: Vec<(Expression, Arc<dyn PhysicalExpr>)>,
    /// The session's zone; `None` is UTC.
    pub zone: Option<Tz>,
    /// Columns whose values may not be rounded.
    pub exact: Vec<usize>,
    /// Columns in which the statement forbids NULL although the table allows it, each with the reason.
    pub required: Vec<(usize, String)>,
    /// Expressions that give each row a rank.
    pub sequence: Vec<Arc<dyn PhysicalExpr>>,
    pub ranks_descending: bool,
}

impl ConformSpec {
    /// The table's own rules. `source` comes from [`name_columns`].
    pub fn new(
        state: &SessionState,
        table: &TableRoot,
        metadata: &TableMetadata,
        source: Schema,
        verb: &str,
    ) -> Result<Self> {
        let expressions = RowExpressions::new(state, metadata)?;
        let planned = |rule: &Expression| {
            expressions.stored(&rule.sql).map_err(|error| {
                let cause = error.to_string();
                let cause = cause.lines().next().unwrap_or_default();
                table.unsupported(format!("an expression in its {} ({}: {cause})", rule.name, rule.sql))
            })
        };
        let generated =
            (0..metadata.columns.len()).filter_map(|column| Some((column, metadata.generation(column)?)));
        Ok(Self {
            filled_by: filled_by(metadata, &source, verb)?,
            source: Arc::new(source),
            generated: generated
                .map(|(column, rule)| planned(&rule).map(|expr| (column, rule, expr)))
                .try_collect()?,
            checks: metadata
                .checks()
                .into_iter()
                .map(|rule| planned(&rule).map(|expr| (rule, expr)))
                .try_collect()?,
            zone: session_zone(state.config_options())?,
            exact: Vec::new(),
            required: Vec::new(),
            sequence: Vec::new(),
            ranks_descending: false,
        })
    }
}

/// `source` with each column under the name that it is stored by. That is the `listed` name, or its
/// own if it is `named`, or else that of the table's column in its position.
pub fn name_columns(
    source: &Schema,
    listed: Option<&[String]>,
    named: &[bool],
    existing: Option<&TableMetadata>,
) -> Result<Schema> {
    let existing = existing.iter().flat_map(|metadata| metadata.names()).collect_vec();
    let given = source.fields.len();
    let wanted: Vec<&String> = match listed {
        Some(list) if list.len() != given => {
            return Err(invalid!(
                "the column list names {} columns, but the query gives {given}; make them agree",
                list.len()
            ));
        }
        Some(list) => list.iter().collect(),
        None => {
            let destination = |(index, field): (usize, _)| match named[index] {
                true => Ok(Field::name(field)),
                false => existing.get(index).copied().ok_or_else(|| unplaced(index, existing.len())),
            };
            source.fields.iter().map(AsRef::as_ref).enumerate().map(destination).try_collect()?
        }
    };
    if let Some(twice) = names::repeated(&wanted) {
        return Err(invalid!(
            "two of the query's columns go into {twice} (names ignore letter case, and a column without a name \
             goes by position); name each with AS, or list the columns after the target"
        ));
    }
    let renamed = |(field, name): (&FieldRef, &String)| {
        Field::clone(field).with_name(names::position(&existing, name).map_or(name, |index| existing[index]))
    };
    Ok(Schema::new(source.fields.iter().zip(wanted).map(renamed).collect_vec()))
}

fn unplaced(index: usize, table_columns: usize) -> Error {
    let problem = match table_columns {
        0 => "so it cannot become a column of the new table".to_owned(),
        count => format!("and the table has only {count} columns"),
    };
    invalid!(
        "column {} of the query has no name, {problem}; name it with AS, or list the columns after the target, \
         as in INSERT NEW INTO t (id, name)",
        index + 1
    )
}

fn filled_by(metadata: &TableMetadata, source: &Schema, verb: &str) -> Result<Vec<Option<usize>>> {
    let mut filled_by = vec![None; metadata.columns.len()];
    for (index, field) in source.fields.iter().enumerate() {
        let name = field.name();
        let column = names::position(metadata.names(), name).ok_or_else(|| {
            invalid!(
                "the table has no column {name}; {}. Rename it with AS, leave it out, list the columns after \
                 the target to fill them by position, or add it with {verb} WITH SCHEMA EVOLUTION",
                names::choices(name, metadata.names())
            )
        })?;
        check_conversion(field.data_type(), metadata.columns[column].data_type())
            .map_err(|problem| invalid!("column {name}: {problem}"))?;
        filled_by[column] = Some(index);
    }
    for (column, field) in
        metadata.columns.iter().enumerate().filter(|(column, _)| filled_by[*column].is_none())
    {
        let name = field.name();
        if metadata.has_default(column) {
            return Err(invalid!(
                "column {name} has a default (allowColumnDefaults), which {verb} does not apply; supply it"
            ));
        }
        if !field.is_nullable() && metadata.generation(column).is_none() {
            return Err(invalid!("column {name} is NOT NULL, and the query leaves it out; supply it"));
        }
    }
    Ok(filled_by)
}
