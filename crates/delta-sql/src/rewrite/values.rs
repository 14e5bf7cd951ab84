//! The new rows of a clause: which value goes into which column, and their conversion.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion_insert_new::Result;
use insert_new_common::invalid;
use insert_new_common::names::same;
use insert_new_delta::write::{ConformSpec, Conformer, check_conversion};
use itertools::Itertools;
use sqlparser::ast::Expr;

use super::names::quoted;
use super::{Action, Assignment, Clause, RowChange, SourceKind, When};
use crate::table::Version;
use crate::write::refuse_invalid;

pub(super) struct Values {
    /// Each with the position of its column. The assigned ones come first, and then those that an update keeps.
    pub columns: Vec<(usize, Expr)>,
    assigned: usize,
    /// Whether values are cast as by `UPDATE`, and not only converted as by `INSERT`.
    casts: bool,
}

impl Values {
    /// `None` for a delete. A column that is left out gets its default, its generated value or NULL.
    pub fn of(
        change: &RowChange,
        clause: &Clause,
        version: &Version,
        source: &Fields,
    ) -> Result<Option<Self>> {
        let metadata = &version.snapshot.metadata;
        let updates = clause.when != When::NotMatched;
        let is_identity = |column| metadata.identities.iter().any(|identity| identity.column == column);
        let column_of = |table: &str, name: &str| Expr::CompoundIdentifier(vec![quoted(table), quoted(name)]);
        let alias = change.source.as_ref().map_or("", |source| &source.alias);
        let casts = change.source.is_none() || change.merge_condition().is_some();
        let is_merge =
            change.source.as_ref().is_some_and(|source| matches!(source.kind, SourceKind::Merged(_)));
        let from_source =
            |(column, name): (usize, &String)| match source.iter().any(|field| same(field.name(), name)) {
                _ if updates && is_identity(column) => None,
                true => Some(Ok((column, column_of(alias, name)))),
                false if is_identity(column) || metadata.generation(column).is_some() => None,
                false => Some(Err(invalid!(
                    "* takes every column from the source, which has no {name}; list the columns"
                ))),
            };
        let assign = |(path, value): &Assignment| match &path[..] {
            [name] => Ok((version.position(name)?, value.clone())),
            [table, name] if same(table, &change.target) => Ok((version.position(name)?, value.clone())),
            _ => Err(invalid!("cannot set {}; set a whole column of the target table", path.join("."))),
        };
        let mut columns: Vec<(usize, Expr)> = match &clause.action {
            Action::Delete => return Ok(None),
            Action::Set(assignments) => assignments.iter().map(assign).try_collect()?,
            Action::SetAll if is_merge => {
                metadata.names().enumerate().filter_map(from_source).try_collect()?
            }
            Action::SetAll => source
                .iter()
                .map(|field| assign(&(vec![field.name().clone()], column_of(alias, field.name()))))
                .try_collect()?,
            Action::SetInOrder(values) if values.len() == metadata.columns.len() => {
                values.iter().cloned().enumerate().collect()
            }
            Action::SetInOrder(values) => {
                let (columns, values) = (metadata.columns.len(), values.len());
                return Err(invalid!(
                    "the table has {columns} columns, and INSERT gives {values}; list the columns"
                ));
            }
        };
        let named = columns.iter().map(|(column, _)| *column).collect_vec();
        if let Some(&twice) = named.iter().duplicates().next() {
            return Err(invalid!("the column {} is set twice; keep one", metadata.columns[twice].name()));
        }
        if let Some(&column) = named.iter().find(|&&column| updates && is_identity(column)) {
            return Err(invalid!(
                "the identity column {} cannot be updated; leave it out",
                metadata.columns[column].name()
            ));
        }
        columns.retain(|(_, value)| !is_default(value));
        let assigned = columns.len();
        let is_kept = |(column, _): &(usize, _)| {
            updates && !named.contains(column) && metadata.generation(*column).is_none()
        };
        columns.extend(
            metadata
                .names()
                .enumerate()
                .filter(is_kept)
                .map(|(column, name)| (column, column_of(&change.target, name))),
        );
        Ok(Some(Self { columns, assigned, casts }))
    }
}

pub(super) struct NewValues {
    pub conformer: Arc<Conformer>,
    width: usize,
}

impl NewValues {
    /// `given` are the columns that the query gives for `values`.
    pub async fn new(values: &Values, given: &[FieldRef], when: When, version: &Version) -> Result<Self> {
        let (table, base) = (version.table(), &version.snapshot);
        let field = |(at, ((column, _), given)): (usize, (&(usize, Expr), &FieldRef))| {
            let column = &base.metadata.columns[*column];
            let is_cast =
                values.casts && at < values.assigned && needs_cast(given.data_type(), column.data_type());
            Field::new(
                column.name(),
                if is_cast { column.data_type() } else { given.data_type() }.clone(),
                true,
            )
        };
        let source = Schema::new(values.columns.iter().zip(given).enumerate().map(field).collect_vec());
        let spec = match when {
            When::NotMatched => {
                ConformSpec::new(&table.state, table, Some(base), &base.metadata, source, "INSERT").await?
            }
            _ => ConformSpec::for_update(&table.state, table, base, source, values.assigned).await?,
        };
        Ok(Self {
            conformer: Arc::new(Conformer::new(&base.metadata, spec)),
            width: base.metadata.columns.len(),
        })
    }

    /// The table's columns for `rows` rows of these `values`. Fails on the first that breaks a rule.
    pub fn conform(&self, values: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let source = &self.conformer.spec.source;
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let cast = |(values, field): (&ArrayRef, &FieldRef)| {
            cast_with_options(values, field.data_type(), &strict).map_err(|error| {
                invalid!(
                    "a value does not fit column {} ({error}). Nothing was committed; correct it",
                    field.name()
                )
            })
        };
        let values = values.iter().zip(&source.fields).map(cast).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let conformed = self.conformer.conform(&RecordBatch::try_new_with_options(
            Arc::clone(source),
            values,
            &options,
        )?)?;
        refuse_invalid(&self.conformer, &conformed).map(|()| conformed.columns()[..self.width].to_vec())
    }
}

fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && same(&word.value, "default"))
}

/// As in Spark, an assignment cuts off a fraction, and casts between types that an insert would not convert.
fn needs_cast(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => needs_cast(from.data_type(), to.data_type()),
        _ if from.is_nested() || to.is_nested() || to.is_null() => false,
        // Arrow would take the number for days or microseconds.
        _ if from.is_numeric() && to.is_temporal() => false,
        _ if to.is_integer() && (from.is_floating() || from.is_decimal()) => true,
        _ => check_conversion(from, to).is_err() && can_cast_types(from, to),
    }
}
