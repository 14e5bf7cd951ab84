//! Which columns are a statement's keys, and the table properties that bind them.

use std::collections::BTreeMap;

use insert_new_common::invalid;
use insert_new_common::names;
use insert_new_delta::expression::type_name;
use insert_new_delta::metadata::TableMetadata;
use itertools::Itertools;

use crate::Result;
use crate::policy::{KEYS_PROPERTY, Policy};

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
    let set = set.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
    // A table may require quarantining and leave `quarantine_table` to each statement, so supply a dummy.
    let session = BTreeMap::from([("quarantine_table".to_owned(), "elsewhere".to_owned())]);
    let policy = Policy::settle(&set, &[], &session)?;
    let columns = metadata.names().collect_vec();
    names::lookup("insertNew.ignore_columns", &policy.ignore_columns, &columns)?;
    let Some((_, keys)) = set.iter().find(|(name, _)| names::same(name, KEYS_PROPERTY)) else {
        return Ok(());
    };
    let keys = names::lookup(KEYS_PROPERTY, &names::split(keys), &columns)?;
    match keys.iter().find(|&&key| metadata.columns[key].data_type().is_nested()) {
        Some(&key) => {
            Err(invalid!("{KEYS_PROPERTY} names {}, and keys must be of primitive types", columns[key]))
        }
        None if keys.is_empty() => {
            Err(invalid!("{KEYS_PROPERTY} names no column; list the keys, or UNSET it"))
        }
        None => Ok(()),
    }
}
