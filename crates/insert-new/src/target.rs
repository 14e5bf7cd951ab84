//! What a table's name stands for. Targets and `FROM` clauses follow the same rules.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::sql::planner::object_name_to_table_reference;
use insert_new_common::invalid;
use insert_new_delta::log::{Table, TableCache};
use insert_new_delta::scan::table_behind;
use insert_new_delta::store::looks_like_path;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sqlparser::ast::ObjectName;

use crate::settings::Settings;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Target {
    pub name: TableReference,
    /// In single quotes, a name that is not registered is a path, whatever it looks like.
    pub quoted: bool,
    /// How to connect to the store of a URL.
    pub storage_options: BTreeMap<String, String>,
}

impl Target {
    pub fn new(name: TableReference, quoted: bool) -> Self {
        Self { name, quoted, storage_options: BTreeMap::new() }
    }

    /// Reads a target that was given as a string: a path, a URL, or a name as SQL would write it.
    pub fn parse(text: &str) -> Self {
        let is_path = !text.starts_with("delta.`") && (text.contains(['/', '\\']) || text.starts_with('.'));
        Self::new(if is_path { TableReference::bare(text) } else { TableReference::parse_str(text) }, is_path)
    }

    pub fn of_sql(state: &SessionState, name: &ObjectName) -> Result<Self> {
        let quoted =
            name.0.last().and_then(|part| part.as_ident()).is_some_and(|name| name.quote_style == Some('\''));
        let normalizes = state.config_options().sql_parser.enable_ident_normalization;
        Ok(Self::new(object_name_to_table_reference(name.clone(), normalizes)?, quoted))
    }
}

/// The storage options are left out, since they hold credentials.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({})", self.name)
    }
}

pub enum Resolution {
    Registered(Arc<dyn TableProvider>),
    /// A path that may hold a Delta table or other files.
    Path(String),
    /// A path that can only mean a Delta table: ``delta.`path` ``, or a name in the warehouse.
    DeltaPath(String),
    Nothing,
}

/// A registered name wins, so that no existing SQL changes its meaning.
pub async fn find_table(state: &SessionState, target: &Target) -> Result<Resolution> {
    let name = target.name.table();
    let defaults = &state.config_options().catalog;
    let schema = state.schema_for_ref(target.name.clone());
    if let Ok(schema) = &schema
        && schema.table_exist(name)
        && let Some(provider) = schema.table(name).await?
    {
        return Ok(Resolution::Registered(provider));
    }
    let in_default_catalog = target.name.catalog().is_none_or(|catalog| catalog == defaults.default_catalog);
    let in_default_schema = target.name.schema().is_none_or(|schema| schema == defaults.default_schema);
    if in_default_catalog && in_default_schema && (target.quoted || looks_like_path(name)) {
        return Ok(Resolution::Path(name.to_owned()));
    }
    // Some catalogs only learn of a table when asked for it.
    if let Ok(schema) = &schema
        && let Some(provider) = schema.table(name).await?
    {
        return Ok(Resolution::Registered(provider));
    }
    let warehouse = Settings::of(state.config_options()).warehouse;
    if let Some(warehouse) = warehouse.as_ref().filter(|_| in_default_catalog && is_folder_name(name))
        && let Some(folder) =
            schema_folder(warehouse, target.name.schema().unwrap_or(&defaults.default_schema))
        && holds_schema(state, &folder).await?
    {
        return Ok(Resolution::DeltaPath(in_warehouse(&folder, name)));
    }
    Ok(match (target.name.schema(), warehouse) {
        (Some("delta"), _) if in_default_catalog && schema.is_err() => Resolution::DeltaPath(name.to_owned()),
        (_, Some(warehouse)) if in_default_catalog && in_default_schema && !name.is_empty() => {
            Resolution::DeltaPath(in_warehouse(&warehouse, name))
        }
        _ => Resolution::Nothing,
    })
}

fn is_folder_name(name: &str) -> bool {
    !name.is_empty() && !looks_like_path(name)
}

/// The folder in which the warehouse would keep the tables of `schema`. `None` for a name that is taken.
pub fn schema_folder(warehouse: &str, schema: &str) -> Option<String> {
    let is_free = !matches!(schema, "public" | "information_schema" | "delta") && is_folder_name(schema);
    is_free.then(|| in_warehouse(warehouse, schema))
}

/// The folder of the warehouse's table `name` or `schema.name`. `None` if that could lead anywhere else.
pub fn table_folder(warehouse: &str, name: &str) -> Option<String> {
    let (folder, table) = match name.split_once('.') {
        Some((schema, table)) => (schema_folder(warehouse, schema)?, table),
        None => (warehouse.to_owned(), name),
    };
    (is_folder_name(table) && !name.contains(char::is_control)).then(|| in_warehouse(&folder, table))
}

/// Whether `folder` holds something, and is no table itself.
pub async fn holds_schema(state: &SessionState, folder: &str) -> Result<bool> {
    let folder = TableCache::at(state, folder)?;
    let listing = folder.relative_store().list_with_delimiter(None).await;
    let listing = listing.map_err(|error| folder.failed("list", &error))?;
    let is_table = listing.common_prefixes.iter().any(|inner| inner.filename() == Some("_delta_log"));
    Ok(!is_table && listing.common_prefixes.len() + listing.objects.len() > 0)
}

/// `name` has no slash or dot, or it would be a path. Escape it in a URL, where `%2e%2e` would mean `..`.
fn in_warehouse(warehouse: &str, name: &str) -> String {
    const SPECIAL: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');
    let folder = warehouse.trim_end_matches('/');
    match warehouse.contains("://") {
        true => format!("{folder}/{}", utf8_percent_encode(name, SPECIAL)),
        false => format!("{folder}/{name}"),
    }
}

/// What a statement would write to.
pub enum TargetTable {
    /// The folder need not hold a table yet.
    Delta(Arc<Table>),
    Other(TableType),
    Unknown,
}

pub async fn find_target(state: &SessionState, target: &Target) -> Result<TargetTable> {
    TableCache::of(state)?;
    Ok(match find_table(state, target).await? {
        Resolution::Path(path) | Resolution::DeltaPath(path) => {
            TargetTable::Delta(TableCache::with_options(state, &path, &target.storage_options)?)
        }
        Resolution::Registered(_) if !target.storage_options.is_empty() => {
            return Err(invalid!(
                "{} is registered with a store of its own; leave the storage options out, or give its URL",
                target.name
            ));
        }
        Resolution::Registered(provider) => table_behind(provider.as_ref(), state)?
            .map_or(TargetTable::Other(provider.table_type()), TargetTable::Delta),
        Resolution::Nothing => TargetTable::Unknown,
    })
}

impl TargetTable {
    pub fn require_delta(self, target: &Target) -> Result<Arc<Table>> {
        let name = &target.name;
        let folder = target.name.table();
        Err(Error::invalid_target(match self {
            Self::Delta(table) => return Ok(table),
            Self::Other(kind) => format!(
                "{name} is {} a Delta table. INSERT NEW needs a transaction: \
                 name a Delta table, or a new folder such as './{folder}'",
                if kind == TableType::View { "a view, not" } else { "not" }
            ),
            Self::Unknown => format!(
                "there is no table named {name}. Give a path such as './{folder}', register the table with \
                 CREATE EXTERNAL TABLE, or set a warehouse folder (--warehouse, or SET insert_new.warehouse)"
            ),
        }))
    }
}

pub async fn target_table(state: &SessionState, target: &Target) -> Result<Arc<Table>> {
    find_target(state, target).await?.require_delta(target)
}
