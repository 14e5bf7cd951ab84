//! Connects to the stores that a statement names.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::object_store::{self, ObjectStoreExt};
use datafusion::sql::parser::Statement;
use insert_new_delta::log::TableCache;

use crate::{Error, Result};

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
    remote.try_for_each(|location| {
        TableCache::connect(state, location, &options).map(|reachable| *location = reachable)
    })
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
