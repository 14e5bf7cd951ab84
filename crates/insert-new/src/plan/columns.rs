//! Which of the table's columns each of the query's columns fills, and which are the keys.

use arrow::datatypes::{Field, Schema};
use itertools::Itertools;

use super::Request;
use crate::delta::Definition;
use crate::error::invalid;
use crate::exec::{check_conversion, type_name};
use crate::policy::{KEYS_PROPERTY, Policy};
use crate::{Result, names};

/// The name that each of the query's columns goes under. `existing` spells the table's columns.
pub(super) fn destinations(
    request: &Request,
    source: &Schema,
    named: &[bool],
    existing: &[&String],
) -> Result<Vec<String>> {
    let given = source.fields.len();
    let wanted: Vec<&String> = match &request.columns {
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
    if let Some(twice) = repeated(&wanted) {
        return Err(invalid!(
            "two of the query's columns go into {twice} (names ignore letter case, and a column without a name \
             goes by position); name each with AS, or list the columns after the target"
        ));
    }
    let spelling =
        |name: &String| names::position(existing, name).map_or(name, |index| existing[index]).clone();
    Ok(wanted.into_iter().map(spelling).collect())
}

fn unplaced(index: usize, table_columns: usize) -> crate::Error {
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

/// For each of the table's columns, the column of `source` that fills it.
pub(super) fn fill(definition: &Definition, source: &Schema) -> Result<Vec<Option<usize>>> {
    let mut filled_by = vec![None; definition.columns.len()];
    for (index, field) in source.fields.iter().enumerate() {
        let name = field.name();
        let column = names::position(definition.names(), name).ok_or_else(|| {
            invalid!(
                "the table has no column {name}; {}. Rename it with AS, leave it out, list the columns after \
                 the target to fill them by position, or add it with INSERT NEW WITH SCHEMA EVOLUTION",
                names::choices(name, definition.names())
            )
        })?;
        check_conversion(field.data_type(), definition.columns[column].data_type())
            .map_err(|problem| invalid!("column {name}: {problem}"))?;
        filled_by[column] = Some(index);
    }
    for (column, field) in
        definition.columns.iter().enumerate().filter(|(column, _)| filled_by[*column].is_none())
    {
        let name = field.name();
        if definition.has_default(column) {
            return Err(invalid!(
                "column {name} has a default (allowColumnDefaults), which INSERT NEW does not apply; supply it"
            ));
        }
        if !field.is_nullable() && definition.generation(column).is_none() {
            return Err(invalid!("column {name} is NOT NULL, and the query leaves it out; supply it"));
        }
    }
    Ok(filled_by)
}

/// The columns that a clause names.
pub(super) fn lookup(clause: &str, wanted: &[String], columns: &[&String]) -> Result<Vec<usize>> {
    if let Some(twice) = repeated(wanted) {
        return Err(invalid!("{clause} names {twice} twice; name each column once"));
    }
    let find = |name: &String| {
        names::position(columns, name).ok_or_else(|| {
            invalid!("{clause} names {name}, which is not a column; {}", names::choices(name, columns))
        })
    };
    wanted.iter().map(find).collect()
}

pub(super) fn keys(
    request: &Request,
    definition: &Definition,
    filled_by: &[Option<usize>],
) -> Result<Vec<usize>> {
    if request.keys.is_empty() {
        return Err(invalid!("INSERT NEW needs KEYS: name the columns that identify a row"));
    }
    let keys = key_columns("KEYS", &request.keys, definition)?;
    if let Some(&key) =
        keys.iter().find(|&&key| filled_by[key].is_none() && definition.generation(key).is_none())
    {
        let name = definition.columns[key].name();
        return Err(invalid!(
            "key {name} is not among the query's columns; select it, or name one with AS {name}"
        ));
    }
    require_pinned_keys("KEYS", &keys, definition)?;
    Ok(keys)
}

/// The columns that `clause` names as keys.
pub(super) fn key_columns(clause: &str, wanted: &[String], definition: &Definition) -> Result<Vec<usize>> {
    let keys = lookup(clause, wanted, &definition.names().collect_vec())?;
    match keys.iter().map(|&key| &definition.columns[key]).find(|key| key.data_type().is_nested()) {
        Some(key) => Err(invalid!(
            "key {} is {}, and keys must be of primitive types; store its parts as columns",
            key.name(),
            type_name(key.data_type())
        )),
        None => Ok(keys),
    }
}

pub(super) fn require_pinned_keys(clause: &str, keys: &[usize], definition: &Definition) -> Result<()> {
    if let Some((_, pinned)) =
        definition.configuration().iter().find(|(name, _)| names::same(name, KEYS_PROPERTY))
    {
        let columns = definition.names().collect_vec();
        let required = lookup(&format!("table property {KEYS_PROPERTY}"), &names::split(pinned), &columns)?;
        if !required.iter().sorted().eq(keys.iter().sorted()) {
            return Err(invalid!(
                "the table pins its keys with {KEYS_PROPERTY} = '{pinned}'; write {clause} ({pinned})"
            ));
        }
    }
    Ok(())
}

/// The supplied columns by which two rows with one key can differ.
pub(super) fn compared(
    request: &Request,
    definition: &Definition,
    policy: &Policy,
    (keys, filled_by): (&[usize], &[Option<usize>]),
) -> Result<Vec<usize>> {
    let columns = definition.names().collect_vec();
    // A session's list serves many tables, so only the statement's own must fit this one.
    if request.options.iter().any(|(name, _)| names::same(name, "ignore_columns")) {
        lookup("ignore_columns", &policy.ignore_columns, &columns)?;
    }
    if let Some(&key) = keys.iter().find(|&&key| policy.ignores(columns[key])) {
        return Err(invalid!("ignore_columns names the key {}; a key is always compared", columns[key]));
    }
    let compares = |column: &usize| {
        filled_by[*column].is_some() && !keys.contains(column) && !policy.ignores(columns[*column])
    };
    Ok((0..columns.len()).filter(compares).collect())
}

fn repeated<T: AsRef<str>>(names: &[T]) -> Option<&str> {
    names.iter().map(AsRef::as_ref).duplicates_by(|name| name.to_lowercase()).next()
}
