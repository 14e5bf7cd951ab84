//! What a table's name stands for. Targets and `FROM` clauses follow the same rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Target;
use crate::delta::{Lake, Table, looks_like_path, parse_location, table_behind};
use crate::settings::Settings;
use crate::{Error, Result};

pub(crate) enum Found {
    Registered(Arc<dyn TableProvider>),
    /// A path that may hold a Delta table or other files.
    Path(String),
    /// A path that can only mean a Delta table: ``delta.`path` ``, or a name in the warehouse.
    DeltaPath(String),
    Nothing,
}

/// A registered name wins, so that no existing SQL changes its meaning.
pub(crate) async fn find_table(state: &SessionState, target: &Target) -> Result<Found> {
    let (name, defaults) = (target.name.table(), &state.config_options().catalog);
    let schema = state.schema_for_ref(target.name.clone());
    if let Ok(schema) = &schema
        && schema.table_exist(name)
        && let Some(provider) = schema.table(name).await?
    {
        return Ok(Found::Registered(provider));
    }
    let in_default_catalog = target.name.catalog().is_none_or(|catalog| catalog == defaults.default_catalog);
    let in_default_schema = target.name.schema().is_none_or(|schema| schema == defaults.default_schema);
    if in_default_catalog && in_default_schema && (target.quoted || looks_like_path(name)) {
        return Ok(Found::Path(name.to_owned()));
    }
    // Some catalogs only learn of a table when asked for it.
    if let Ok(schema) = &schema
        && let Some(provider) = schema.table(name).await?
    {
        return Ok(Found::Registered(provider));
    }
    Ok(match (target.name.schema(), Settings::of(state.config_options()).warehouse) {
        (Some("delta"), _) if in_default_catalog && schema.is_err() => Found::DeltaPath(name.to_owned()),
        (_, Some(warehouse)) if in_default_catalog && in_default_schema && !name.is_empty() => {
            Found::DeltaPath(in_warehouse(&warehouse, name))
        }
        _ => Found::Nothing,
    })
}

/// `name` has no slash or dot, or it would be a path. In a URL, `%2e%2e` would be both.
fn in_warehouse(warehouse: &str, name: &str) -> String {
    const SPECIAL: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');
    let folder = warehouse.trim_end_matches('/');
    match warehouse.contains("://") {
        true => format!("{folder}/{}", utf8_percent_encode(name, SPECIAL)),
        false => format!("{folder}/{name}"),
    }
}

/// The place that a statement writes to.
pub(crate) async fn target_table(state: &SessionState, target: &Target) -> Result<Arc<Table>> {
    let (lake, name) = (Lake::of(state)?, &target.name);
    match find_table(state, target).await? {
        Found::Path(path) | Found::DeltaPath(path) => {
            lake.table(&parse_location(&path)?, &BTreeMap::new(), state.runtime_env())
        }
        Found::Registered(provider) => table_behind(provider.as_ref(), state)?.ok_or_else(|| {
            let kind = if provider.table_type() == TableType::View { "a view, not" } else { "not" };
            Error::invalid_target(format!(
                "{name} is {kind} a Delta table. INSERT NEW needs a transaction: \
                 name a Delta table, or a new folder such as './{}'",
                name.table()
            ))
        }),
        Found::Nothing => Err(Error::invalid_target(format!(
            "there is no table named {name}. Give a path such as './{}', register the table with \
             CREATE EXTERNAL TABLE, or set a warehouse folder (--warehouse, or SET insert_new.warehouse)",
            name.table()
        ))),
    }
}
