//! Opens what a statement reads by path, and connects to the stores that it names.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::object_store::{self, ObjectStoreExt};
use datafusion::sql::parser::{CopyToSource, Statement};
use sqlparser::ast::{ObjectName, visit_relations};

use super::files::open_files;
use super::overlay::{ExtraTables, overlay};
use crate::delta::{Lake, LiveTable, parse_location};
use crate::error::invalid;
use crate::plan::{Found, Target, find_table};
use crate::{Error, Result};

/// Makes every table of `statement` visible in `state`, at its latest version.
pub(super) async fn open_sources(state: &mut SessionState, statement: &Statement) -> Result<()> {
    let (mut extra, quoted) = (ExtraTables::new(), quoted_tables(statement));
    for name in state.resolve_table_references(statement)? {
        let target = Target { quoted: quoted.contains(name.table()), name };
        let provider = match find_table(state, &target).await? {
            Found::Registered(provider) => {
                if let Some(live) = provider.downcast_ref::<LiveTable>() {
                    // DROP TABLE must work on a table that is gone; a scan will report the fault.
                    drop(live.refresh(state).await);
                }
                continue;
            }
            Found::Path(path) => match open_delta(state, &path).await? {
                Some(delta) => Some(delta),
                None => Some(open_files(state, files_url(state, &path)?, &path).await?),
            },
            Found::DeltaPath(path) => match open_delta(state, &path).await? {
                None if target.name.schema() == Some("delta") => {
                    return Err(invalid!("there is no Delta table at '{path}'; check the path"));
                }
                found => found,
            },
            Found::Nothing => None,
        };
        let schema = target.name.schema().unwrap_or(&state.config_options().catalog.default_schema);
        let tables = extra.entry(schema.to_owned()).or_default();
        tables.extend(provider.map(|provider| (target.name.table().to_owned(), provider)));
    }
    extra.retain(|_, tables| !tables.is_empty());
    if !extra.is_empty() {
        overlay(state, extra);
    }
    Ok(())
}

async fn open_delta(state: &SessionState, path: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let table = Lake::of(state)?.table(&parse_location(path)?, &BTreeMap::new(), state.runtime_env())?;
    if !table.exists().await? {
        return Ok(None);
    }
    Ok(Some(Arc::new(LiveTable::open(table, state).await?)))
}

fn files_url(state: &SessionState, path: &str) -> Result<ListingTableUrl> {
    let url = parse_location(path)?;
    Ok(match url.to_file_path() {
        // An existing path is taken as it is, even if it looks like a pattern.
        Ok(local) if url.scheme() == "file" && local.is_file() => ListingTableUrl::try_new(url, None)?,
        Ok(local) if url.scheme() == "file" => ListingTableUrl::parse(local.to_string_lossy())?,
        _ => ListingTableUrl::parse(connect(state, path, &BTreeMap::new())?)?,
    })
}

/// The table names that `statement` puts in single quotes.
fn quoted_tables(statement: &Statement) -> HashSet<String> {
    let mut quoted = HashSet::new();
    let mut note = |name: &ObjectName| {
        let table =
            name.0.last().and_then(|part| part.as_ident()).filter(|table| table.quote_style == Some('\''));
        quoted.extend(table.map(|table| table.value.clone()));
        ControlFlow::<()>::Continue(())
    };
    let _ = match statement {
        Statement::Explain(explain) => return quoted_tables(&explain.statement),
        Statement::Statement(statement) => visit_relations(statement, note),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Relation(name) => note(name),
            CopyToSource::Query(query) => visit_relations(query, note),
        },
        _ => ControlFlow::Continue(()),
    };
    quoted
}

/// Connects to the stores that `COPY` and `CREATE EXTERNAL TABLE` name, taking their storage
/// options out of the statement.
pub(super) fn connect_stores(state: &SessionState, statement: &mut Statement) -> Result<()> {
    let (locations, options) = match statement {
        Statement::Explain(explain) => return connect_stores(state, &mut explain.statement),
        Statement::CopyTo(copy) => (std::slice::from_mut(&mut copy.target), &mut copy.options),
        Statement::CreateExternalTable(create) if !create.file_type.eq_ignore_ascii_case("delta") => {
            (create.locations.as_mut_slice(), &mut create.options)
        }
        _ => return Ok(()),
    };
    let mut remote = locations.iter_mut().filter(|location| is_remote(location)).peekable();
    if remote.peek().is_none() {
        return Ok(());
    }
    let for_store =
        |name: &str| ["aws", "azure", "google"].iter().any(|cloud| name.to_lowercase().starts_with(cloud));
    let options = options.extract_if(.., |(name, _)| for_store(name));
    let options = options.map(|(name, value)| {
        (name.replace('.', "_"), value.clone().into_string().unwrap_or(value.to_string()))
    });
    let options = options.collect();
    remote.try_for_each(|location| connect(state, location, &options).map(|reachable| *location = reachable))
}

/// DataFusion's CSV and JSON writers drop a store's error, so a `COPY` first sees that the store answers.
pub(super) async fn reach_destination(state: &SessionState, statement: &Statement) -> Result<()> {
    let Statement::CopyTo(copy) = statement else { return Ok(()) };
    if !is_remote(&copy.target) {
        return Ok(());
    }
    let url = ListingTableUrl::parse(&copy.target)?;
    match state.runtime_env().object_store(&url)?.head(url.prefix()).await {
        Err(object_store::Error::NotFound { .. }) | Ok(_) => Ok(()),
        Err(error) => Err(Error::storage(&format!("reach '{url}'"), &error)),
    }
}

fn is_remote(location: &str) -> bool {
    location.contains("://") && !location.starts_with("file:")
}

/// `location`, spelt so that the session's runtime finds its store.
fn connect(state: &SessionState, location: &str, options: &BTreeMap<String, String>) -> Result<String> {
    let table = Lake::of(state)?.table(&parse_location(location)?, options, state.runtime_env())?;
    let after_scheme = location.split_once("://").map_or(location, |(_, rest)| rest);
    Ok(format!("{}://{after_scheme}", table.runtime_url().scheme()))
}
