//! `RENAME COLUMN` and `DROP COLUMN`. Under column mapping, neither touches a data file.

use arrow::datatypes::DataType;
use datafusion_insert_new::Result;
use datafusion_insert_new::key_columns::spell_primary_key;
use datafusion_insert_new::policy::{KEYS_PROPERTY, PRIMARY_KEY_PROPERTY};
use insert_new_common::{invalid, names};
use insert_new_delta::expression::{Context, plan_spark};
use insert_new_delta::metadata::properties::STATS_COLUMNS;
use insert_new_delta::metadata::{DECLARED_TEXT_TYPE, MetadataUpdate, TableMetadata, fields_at};
use itertools::Itertools;

use crate::table::Version;

/// Properties that list columns by name.
const LISTS: [&str; 4] = [KEYS_PROPERTY, PRIMARY_KEY_PROPERTY, "insertNew.ignore_columns", STATS_COLUMNS];

/// The update that gives the column or field at `path` a `new_name` or, without one, drops it.
pub(super) fn renaming(version: &Version, path: &[String], new_name: Option<&str>) -> Result<MetadataUpdate> {
    let metadata = &version.snapshot.metadata;
    let name = path.join(".");
    let verb = if new_name.is_some() { "rename" } else { "drop" };
    let refused = |reason: String| invalid!("cannot {verb} {name}, {reason}");
    if !metadata.maps_columns() {
        return Err(refused("since the table does not map its columns; copy it to one with 'delta.columnMapping.mode' = 'name'".into()));
    }
    version.position(&path[0])?;
    let (positions, physical) =
        metadata.find_path(path).ok_or_else(|| refused("which the table lacks".into()))?;
    let fields = fields_at(&metadata.columns, &positions);
    let siblings = match fields.iter().rev().nth(1).map(|parent| parent.data_type()) {
        Some(DataType::Struct(siblings)) => siblings,
        _ => &metadata.columns,
    };
    let position = positions[positions.len() - 1];
    if path.len() > 1 && fields[0].metadata().contains_key(DECLARED_TEXT_TYPE) {
        return Err(refused("since its column holds a CHAR or a VARCHAR; use Spark".into()));
    }
    match new_name {
        Some(new)
            if new.is_empty()
                || names::position(siblings.iter().map(|it| it.name()), new)
                    .is_some_and(|at| at != position) =>
        {
            return Err(refused(format!("since the name '{new}' is empty or taken; choose another")));
        }
        Some(_) => {}
        None if metadata.partition_columns.contains(&positions[0]) => {
            return Err(refused("which the table is partitioned by".into()));
        }
        None if version.snapshot.clustering().iter().any(|column| column.starts_with(&physical)) => {
            return Err(refused("which the table is clustered by; change its CLUSTER BY first".into()));
        }
        None if siblings.len() <= 1 + if path.len() == 1 { metadata.partition_columns.len() } else { 0 } => {
            return Err(refused("since nothing would be left to store".into()));
        }
        None => {}
    }
    let properties =
        LISTS.iter().filter_map(|property| respelt(metadata, property, path, new_name)).collect_vec();
    if new_name.is_none() && properties.iter().any(|(property, _)| property == KEYS_PROPERTY) {
        return Err(refused(format!("which is a key; change {KEYS_PROPERTY} first")));
    }
    if properties.iter().any(|(property, _)| property == PRIMARY_KEY_PROPERTY) {
        let new_name =
            new_name.ok_or_else(|| refused("which is in the primary key; DROP PRIMARY KEY first".into()))?;
        spell_primary_key([&new_name.to_owned()])?;
    }
    let update = MetadataUpdate {
        renamed: Some((positions.clone(), new_name.map(str::to_owned))),
        properties,
        ..MetadataUpdate::default()
    };
    // An expression is in use of the column if it no longer plans without it.
    let changed = metadata.updated(version.table(), &update)?;
    let rows = changed.row_schema();
    let expressions =
        (0..changed.columns.len()).filter_map(|column| changed.generation(column)).chain(changed.checks());
    let mentions = |sql: &str| sql.to_lowercase().contains(&path[path.len() - 1].to_lowercase());
    let is_broken = |sql: &str| {
        mentions(sql) && plan_spark(sql, &rows.fields, Context { zone: None, now: Some(0) }).is_err()
    };
    match expressions.into_iter().find(|expression| is_broken(&expression.sql)) {
        Some(expression) => Err(refused(format!("since the {} reads it; drop that first", expression.name))),
        None => Ok(update),
    }
}

/// The change to a property that lists the column or a field within it, if it does.
fn respelt(
    metadata: &TableMetadata,
    property: &str,
    path: &[String],
    new_name: Option<&str>,
) -> Option<(String, Option<String>)> {
    let listed = names::split(metadata.property(property)?);
    let respell = |entry: &String| {
        let mut parts = match property {
            STATS_COLUMNS => entry.split('.').map(|part| part.trim_matches('`').to_owned()).collect_vec(),
            _ => vec![entry.clone()],
        };
        if parts.len() < path.len() || !parts.iter().zip(path).all(|(a, b)| names::same(a, b)) {
            return Some(entry.clone());
        }
        new_name?.clone_into(&mut parts[path.len() - 1]);
        Some(if property == STATS_COLUMNS {
            parts.iter().map(|part| format!("`{part}`")).join(".")
        } else {
            parts.concat()
        })
    };
    let changed = listed.iter().filter_map(respell).collect_vec();
    (changed != listed).then(|| (property.to_owned(), (!changed.is_empty()).then(|| changed.join(","))))
}
