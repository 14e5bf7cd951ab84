//! Which columns are a statement's keys, and the table properties that bind them.

use std::collections::{BTreeMap, HashMap};

use insert_new_common::invalid;
use insert_new_common::names;
use insert_new_delta::expression::type_name;
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::write::ConformSpec;
use itertools::Itertools;

use crate::Result;
use crate::policy::{KEYS_PROPERTY, PRIMARY_KEY_PROPERTY, Policy};

/// The columns that `clause` names as keys.
pub fn key_columns(clause: &str, wanted: &[String], metadata: &TableMetadata) -> Result<Vec<usize>> {
    let keys = names::lookup(clause, wanted, &metadata.names().collect_vec())?;
    match keys.iter().map(|&key| &metadata.columns[key]).find(|key| key.data_type().is_nested()) {
        Some(key) => Err(invalid!(
            "key {} is {}, and keys must be of primitive types; store its parts as columns",
            key.name(),
            type_name(key.data_type())
        )),
        None => Ok(keys),
    }
}

/// The columns of the table's primary key. Empty if it has none.
pub fn primary_key(metadata: &TableMetadata) -> Result<Vec<usize>> {
    let Some(listed) = metadata.property(PRIMARY_KEY_PROPERTY) else { return Ok(Vec::new()) };
    // Only another engine can leave the property wrong, as by renaming a column.
    let key = key_columns("the primary key", &names::split(listed), metadata);
    key.map_err(|error| {
        invalid!("{error}. Set it again, with ALTER TABLE ... DROP PRIMARY KEY and ADD PRIMARY KEY")
    })
}

/// The columns that `clause` names or, if it names none, those of the primary key.
pub fn named_or_primary_key(clause: &str, wanted: &[String], metadata: &TableMetadata) -> Result<Vec<usize>> {
    let keys =
        if wanted.is_empty() { primary_key(metadata)? } else { key_columns(clause, wanted, metadata)? };
    match keys.is_empty() {
        true => Err(invalid!(
            "the table has no primary key, so name the columns that identify a row: {clause} (column, ...)"
        )),
        false => Ok(keys),
    }
}

/// The names of the keys that the table pins, or else of its primary key. Empty if it has neither.
pub fn declared_keys(metadata: &TableMetadata) -> Result<Vec<String>> {
    Ok(match metadata.property(KEYS_PROPERTY) {
        Some(pinned) => names::split(pinned),
        None => primary_key(metadata)?.iter().map(|&key| metadata.columns[key].name().clone()).collect(),
    })
}

/// The value of the primary key's property, for these columns.
pub fn spell_primary_key<'a>(columns: impl IntoIterator<Item = &'a String>) -> Result<String> {
    let spell = |name: &'a String| match names::split(name) == [name.as_str()] {
        true => Ok(name),
        false => Err(invalid!(
            "a column of a primary key cannot be called '{name}'; choose a name without commas or outer blanks"
        )),
    };
    columns.into_iter().map(spell).process_results(|mut names| names.join(","))
}

/// Whether the query or the table's own rules give `column` a value.
pub(crate) fn has_values(metadata: &TableMetadata, spec: &ConformSpec, column: usize) -> bool {
    spec.filled_by[column].is_some() || metadata.generation(column).is_some()
}

pub fn require_values(keys: &[usize], metadata: &TableMetadata, spec: &ConformSpec) -> Result<()> {
    let Some(&key) = keys.iter().find(|&&key| !has_values(metadata, spec, key)) else { return Ok(()) };
    let name = metadata.columns[key].name();
    Err(invalid!("key {name} is not among the query's columns; select it, or name one with AS {name}"))
}

pub fn require_pinned_keys(clause: &str, keys: &[usize], metadata: &TableMetadata) -> Result<()> {
    let Some(pinned) = metadata.property(KEYS_PROPERTY) else { return Ok(()) };
    let columns = metadata.names().collect_vec();
    let required =
        names::lookup(&format!("table property {KEYS_PROPERTY}"), &names::split(pinned), &columns)?;
    if !required.iter().sorted().eq(keys.iter().sorted()) {
        return Err(invalid!(
            "the table pins its keys with {KEYS_PROPERTY} = '{pinned}'; write {clause} ({pinned})"
        ));
    }
    Ok(())
}

/// Refuses an `insertNew.*` property that would make every later INSERT NEW fail.
pub fn check_properties(metadata: &TableMetadata, set: &[(String, Option<String>)]) -> Result<()> {
    let mut set: HashMap<_, _> =
        set.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
    // These two can contradict each other, whichever is set last.
    let related = [PRIMARY_KEY_PROPERTY, "insertNew.duplicates"];
    if set.keys().any(|name| names::position(related, name).is_some()) {
        let stored =
            metadata.configuration().iter().filter(|(name, _)| names::position(related, name).is_some());
        set.extend(stored.map(|(name, value)| (name.clone(), value.clone())));
    }
    // A table may require quarantining and leave `quarantine_table` to each statement, so supply a dummy.
    let session = BTreeMap::from([("quarantine_table".to_owned(), "elsewhere".to_owned())]);
    let policy = Policy::settle(&set, &[], &session)?;
    let columns = metadata.names().collect_vec();
    names::lookup("insertNew.ignore_columns", &policy.ignore_columns, &columns)?;
    for property in [KEYS_PROPERTY, PRIMARY_KEY_PROPERTY] {
        let Some((_, keys)) = set.iter().find(|(name, _)| names::same(name, property)) else { continue };
        let clause = if property == KEYS_PROPERTY { property } else { "the primary key" };
        let keys = names::lookup(clause, &names::split(keys), &columns)?;
        if let Some(&key) = keys.iter().find(|&&key| metadata.columns[key].data_type().is_nested()) {
            return Err(invalid!("{clause} names {}, and keys must be of primitive types", columns[key]));
        }
        if keys.is_empty() {
            return Err(invalid!("{property} names no column; list the keys, or UNSET it"));
        }
    }
    Ok(())
}
