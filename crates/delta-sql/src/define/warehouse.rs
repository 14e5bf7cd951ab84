//! The statements about the warehouse folder: `SHOW TABLES`, `CREATE SCHEMA` and `DROP SCHEMA`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use datafusion::catalog::MemorySchemaProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::object_store::ObjectStoreExt;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, CommandOutput, Effect, Statement};
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::target::{holds_schema, schema_folder};
use insert_new_common::invalid;
use insert_new_delta::log::TableCache;
use itertools::Itertools;
use sqlparser::ast::ObjectName;
use sqlparser::parser::Parser;

use crate::grammar::{Grammar, Parsed};

/// An object store has no empty folders, so a new schema's folder gets this empty file.
const SCHEMA_MARKER: &str = "_schema";

enum Request {
    ShowTables,
    CreateSchema { name: ObjectName, if_not_exists: bool },
    DropSchema(ObjectName),
}

fn request(parser: &mut Parser<'_>) -> Parsed<Option<Request>> {
    Ok(if parser.takes("SHOW TABLES") {
        parser.ends().is_ok().then_some(Request::ShowTables)
    } else if parser.takes("CREATE SCHEMA") {
        let if_not_exists = parser.takes("IF NOT EXISTS");
        let name = parser.parse_object_name(false)?;
        parser.ends().map(|()| Some(Request::CreateSchema { name, if_not_exists }))?
    } else if parser.takes("DROP SCHEMA") {
        parser.takes("IF EXISTS");
        Some(Request::DropSchema(parser.parse_object_name(false)?))
    } else {
        None
    })
}

/// `None` without a warehouse, and for any other statement.
pub async fn warehouse_command(statement: &Statement) -> Result<Option<Command>> {
    let state = &statement.state;
    let defaults = &state.config_options().catalog;
    let Some(warehouse) = Settings::of(state.config_options()).warehouse else { return Ok(None) };
    // The schemas of other catalogs are not the warehouse's.
    let own_name = |name: &ObjectName| -> Result<Option<String>> {
        let name = statement.reference(name)?;
        let is_own = name.schema().is_none_or(|catalog| catalog == defaults.default_catalog);
        Ok(is_own.then(|| name.table().to_owned()))
    };
    match statement.parse_opening(request)? {
        Some(Request::ShowTables) => Ok(Some(Command::new(Effect::Reads, |context| async move {
            list(&context, &warehouse).await.map(Into::into)
        }))),
        Some(Request::CreateSchema { name, if_not_exists }) => {
            let Some(name) = own_name(&name)?.filter(|name| name != "public") else { return Ok(None) };
            Ok(Some(Command::new(Effect::Defines, move |context| async move {
                create_schema(&context, &warehouse, &name, if_not_exists)
                    .await
                    .map(|()| CommandOutput::default())
            })))
        }
        Some(Request::DropSchema(name)) => {
            match own_name(&name)?.and_then(|name| schema_folder(&warehouse, &name)) {
                Some(folder) if holds_schema(state, &folder).await? => Err(invalid!(
                    "DROP SCHEMA is not supported in a warehouse; to be rid of {name} and its tables, remove the folder '{folder}'"
                )),
                _ => Ok(None),
            }
        }
        None => Ok(None),
    }
}

async fn create_schema(
    context: &SessionContext,
    warehouse: &str,
    name: &str,
    if_not_exists: bool,
) -> Result<()> {
    let state = context.state();
    let path = schema_folder(warehouse, name).ok_or_else(|| {
        invalid!("a schema of the warehouse cannot be called '{name}'; choose a plain name")
    })?;
    let folder = TableCache::at(&state, &path)?;
    if folder.exists().await? {
        return Err(invalid!("the warehouse has a table {name}; choose another name for the schema"));
    }
    let catalog = context.catalog(&state.config_options().catalog.default_catalog);
    let is_registered = catalog.as_ref().is_some_and(|catalog| catalog.schema(name).is_some());
    if !is_registered && !holds_schema(&state, &path).await? {
        let written = folder.relative_store().put(&SCHEMA_MARKER.into(), Vec::new().into()).await;
        written.map_err(|error| folder.failed("create", &error))?;
    } else if !if_not_exists {
        return Err(invalid!("the schema {name} already exists; choose another name, or add IF NOT EXISTS"));
    }
    // Views and external tables belong to the session, which therefore needs the schema too.
    if let Some(catalog) = catalog.filter(|_| !is_registered) {
        catalog.register_schema(name, Arc::new(MemorySchemaProvider::new()))?;
    }
    Ok(())
}

/// The subfolders of `folder` by name, each with whether it is a table.
async fn subfolders(state: &SessionState, folder: &str) -> Result<Vec<(String, bool)>> {
    let root = TableCache::at(state, folder)?;
    let listing = root.relative_store().list_with_delimiter(None).await;
    let listing = listing.map_err(|error| root.failed("list", &error))?;
    let mut found = Vec::new();
    for name in listing.common_prefixes.iter().filter_map(|folder| folder.filename()).sorted() {
        let table = TableCache::at(state, &format!("{}/{name}", folder.trim_end_matches('/')))?;
        found.push((name.to_owned(), table.exists().await?));
    }
    Ok(found)
}

async fn list(context: &SessionContext, warehouse: &str) -> Result<RecordBatch> {
    let state = context.state();
    let defaults = &state.config_options().catalog;
    let mut tables = Vec::new();
    for (name, is_table) in subfolders(&state, warehouse).await? {
        if is_table {
            tables.push((defaults.default_schema.clone(), name));
        } else if let Some(folder) = schema_folder(warehouse, &name) {
            let inner = subfolders(&state, &folder).await?.into_iter().filter(|(_, is_table)| *is_table);
            tables.extend(inner.map(|(table, _)| (name.clone(), table)));
        }
    }
    // A registered name hides the folder of that name.
    tables.retain(|(schema, name)| {
        !matches!(context.table_exist(TableReference::partial(schema.as_str(), name.as_str())), Ok(true))
    });
    let each = |text: &str| Arc::new(StringArray::from(vec![text; tables.len()])) as ArrayRef;
    let stored = RecordBatch::try_from_iter([
        ("table_catalog", each(&defaults.default_catalog)),
        ("table_schema", Arc::new(StringArray::from_iter_values(tables.iter().map(|(schema, _)| schema)))),
        ("table_name", Arc::new(StringArray::from_iter_values(tables.iter().map(|(_, name)| name)))),
        ("table_type", each("BASE TABLE")),
    ])?;
    let registered = if defaults.information_schema {
        context.sql("SHOW TABLES").await?.collect().await?
    } else {
        Vec::new()
    };
    Ok(concat_batches(&stored.schema(), std::iter::once(&stored).chain(&registered))?)
}
