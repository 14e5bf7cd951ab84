//! Which of the table's columns each of the query's columns fills, and how each row is checked.
//!
//! `verb` names the statement in messages, such as `INSERT`.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::names;
use insert_new_common::{Error, Result, invalid};
use itertools::Itertools;

use super::convert::check_conversion;
use super::stored::{Planned, default_value, plan_checks};
use crate::expression::{Context, Dialect};
use crate::log::{Snapshot, Table};
use crate::metadata::{Expression, Identity, TableMetadata};
use crate::store::TableRoot;

/// How rows are converted and checked. Expressions read [`TableMetadata::row_schema`].
#[derive(Debug, Clone)]
pub struct ConformSpec {
    /// The query's columns, under the names of the columns that they fill.
    pub source: SchemaRef,
    /// For each of the table's columns, the source column that fills it.
    pub filled_by: Vec<Option<usize>>,
    /// The value for each column that is left out and has a default.
    pub defaults: Vec<(usize, ArrayRef)>,
    /// The identity columns that are left out.
    pub identities: Vec<Identity>,
    pub generated: Vec<(usize, Planned)>,
    pub checks: Vec<Planned>,
    pub context: Context,
    /// Columns whose values may not be rounded.
    pub exact: Vec<usize>,
    /// Columns in which the statement forbids NULL although the table allows it, each with the reason.
    pub required: Vec<(usize, String)>,
    /// Expressions that give each row a rank.
    pub sequence: Vec<Arc<dyn PhysicalExpr>>,
    pub ranks_descending: bool,
}

impl ConformSpec {
    /// The table's own rules. `metadata` was made from `base`, and `source` comes from [`name_columns`].
    pub async fn new(
        state: &SessionState,
        table: &Table,
        base: Option<&Arc<Snapshot>>,
        metadata: &TableMetadata,
        source: Schema,
        verb: &str,
    ) -> Result<Self> {
        let filled_by = filled_by(metadata, &source, source.fields.len(), verb)?;
        let spec = Self::without_checks(table, metadata, Arc::new(source), filled_by, Context::of(state)?)?;
        Ok(Self { checks: plan_checks(state, table, base, metadata).await?, ..spec })
    }

    /// Like [`new`](Self::new), for updated rows. All but the first `assigned` columns of `source` hold stored
    /// values, which may be of a kind that no statement can give, such as an identity's or a variant's.
    pub async fn for_update(
        state: &SessionState,
        table: &Table,
        base: &Arc<Snapshot>,
        source: Schema,
        assigned: usize,
    ) -> Result<Self> {
        let metadata = &base.metadata;
        let filled_by = filled_by(metadata, &source, assigned, "UPDATE")?;
        let spec = Self::without_checks(table, metadata, Arc::new(source), filled_by, Context::of(state)?)?;
        Ok(Self { checks: plan_checks(state, table, Some(base), metadata).await?, ..spec })
    }

    /// The rules that follow from the metadata alone.
    pub fn without_checks(
        table: &TableRoot,
        metadata: &TableMetadata,
        source: SchemaRef,
        filled_by: Vec<Option<usize>>,
        context: Context,
    ) -> Result<Self> {
        let identities = metadata.identities.iter().filter(|identity| filled_by[identity.column].is_none());
        let mut spec = Self {
            identities: identities.copied().collect(),
            ..Self::converting(source, filled_by, context)
        };
        for (column, field) in metadata.columns.iter().enumerate() {
            if let Some(stored) = metadata.generation(column) {
                let planned = Planned::spark(table, &metadata.row_schema().fields, stored, context)?;
                if spec.reads_identity(&planned) {
                    return Err(
                        table.unsupported(format!("an identity column in its {}", planned.stored.name))
                    );
                }
                spec.generated.push((column, planned));
            } else if spec.filled_by[column].is_none() {
                spec.defaults.extend(default_value(field, context)?.map(|value| (column, value)));
            }
        }
        Ok(spec)
    }

    /// No rule but the columns' types and their NOT NULL.
    pub fn converting(source: SchemaRef, filled_by: Vec<Option<usize>>, context: Context) -> Self {
        Self {
            source,
            filled_by,
            context,
            defaults: Vec::new(),
            identities: Vec::new(),
            generated: Vec::new(),
            checks: Vec::new(),
            exact: Vec::new(),
            required: Vec::new(),
            sequence: Vec::new(),
            ranks_descending: false,
        }
    }

    /// Whether a default, a generated column or a constraint may depend on when the statement began.
    pub fn reads_clock(&self, table: &TableRoot, metadata: &TableMetadata) -> bool {
        let timeless = Context { now: None, ..self.context };
        let needs_clock = |check: &Planned| {
            check.dialect == Dialect::FirstRelease
                || Planned::check(table, metadata, check.stored.clone(), timeless).is_err()
        };
        Self::without_checks(table, metadata, Arc::clone(&self.source), self.filled_by.clone(), timeless)
            .is_err()
            || self.checks.iter().any(needs_clock)
    }

    /// Whether `column` gets its values only when the rows are written.
    pub(super) fn is_numbered(&self, column: usize) -> bool {
        self.identities.iter().any(|identity| identity.column == column)
    }

    pub(super) fn reads_identity(&self, planned: &Planned) -> bool {
        planned.columns().into_iter().any(|column| self.is_numbered(column))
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
    let positions = names::Positions::new(&existing);
    let renamed = |(field, name): (&FieldRef, &String)| {
        Field::clone(field).with_name(positions.get(name).map_or(name, |index| existing[index]))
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

/// Only the first `given` columns of `source` are checked.
fn filled_by(
    metadata: &TableMetadata,
    source: &Schema,
    given: usize,
    verb: &str,
) -> Result<Vec<Option<usize>>> {
    let mut filled_by = vec![None; metadata.columns.len()];
    let positions = names::Positions::new(metadata.names());
    for (index, field) in source.fields.iter().enumerate() {
        let name = field.name();
        let column = positions.get(name).ok_or_else(|| {
            invalid!(
                "the table has no column {name}; {}. Rename it with AS, leave it out, list the columns after \
                 the target to fill them by position, or add it with {verb} WITH SCHEMA EVOLUTION",
                names::choices(name, metadata.names())
            )
        })?;
        filled_by[column] = Some(index);
        if index >= given {
            continue;
        }
        if metadata.identities.iter().any(|identity| identity.column == column && !identity.allows_explicit) {
            return Err(invalid!(
                "column {name} is GENERATED ALWAYS AS IDENTITY; list the other columns after the target, and leave it out"
            ));
        }
        if metadata.variants.contains(&column) && !field.data_type().is_null() {
            return Err(invalid!("column {name} holds a variant, which {verb} cannot write; leave it out"));
        }
        check_conversion(field.data_type(), metadata.columns[column].data_type())
            .map_err(|problem| invalid!("column {name}: {problem}"))?;
    }
    for (column, field) in
        metadata.columns.iter().enumerate().filter(|(column, _)| filled_by[*column].is_none())
    {
        let name = field.name();
        let has_values = metadata.generation(column).is_some()
            || Expression::default_of(field).is_some()
            || metadata.identities.iter().any(|identity| identity.column == column);
        if !field.is_nullable() && !has_values {
            return Err(invalid!("column {name} is NOT NULL, and the query leaves it out; supply it"));
        }
    }
    Ok(filled_by)
}
