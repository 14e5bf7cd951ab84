//! Opens files with DataFusion's readers, in a session without ours or for a format that the session adds.
//!
//! DataFusion's readers skip some files silently and match CSV columns by position. So a listing is
//! refused here if they would read other files than it has, or CSV files with different headers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::execution::SessionState;
use datafusion::execution::cache::TableScopedPath;
use insert_new_common::{Result, invalid};
use itertools::Itertools;

use crate::{ListedFile, Listing};

pub async fn open_with_datafusion(state: &SessionState, listing: Listing) -> Result<Arc<dyn TableProvider>> {
    let path = &listing.path;
    let first = &listing.files[0];
    // A cached listing would hide the files that arrived since the last statement.
    if let Some(cache) = state.runtime_env().cache_manager.get_list_files_cache() {
        cache.remove(&TableScopedPath { table: None, path: listing.url.prefix().clone() });
    }
    require_same_files(state, &listing)?;
    let (kind, compression) = first.extensions();
    let factory = state.get_file_format_factory(kind).ok_or_else(|| {
        invalid!(
            "cannot tell the format of {} at '{path}'; name it .parquet, .arrow, .csv or .json, \
             or read it with read_csv() or read_json()",
            first.file_name()
        )
    })?;
    let mut options = HashMap::new();
    if matches!(kind.to_lowercase().as_str(), "csv" | "json") {
        // Infer from all rows: if the first ones held only integers, a later 5.5 in JSON would be read as 5.
        options.insert("format.schema_infer_max_rec".to_owned(), isize::MAX.to_string());
    }
    options
        .extend((!compression.is_empty()).then(|| ("format.compression".to_owned(), compression.to_owned())));
    let format = factory.create(state, &options)?;

    if kind.eq_ignore_ascii_case("csv") && listing.files.len() > 1 {
        options.insert("format.schema_infer_max_rec".to_owned(), "1".to_owned());
        let header_reader = factory.create(state, &options)?;
        let mut first_header = None;
        for file in &listing.files {
            let schema =
                header_reader.infer_schema(state, &listing.store, std::slice::from_ref(&file.meta)).await?;
            let header = schema.fields.iter().map(|field| field.name()).join(", ");
            if *first_header.get_or_insert_with(|| header.clone()) != header {
                let one = first.file_name();
                let other = file.file_name();
                return Err(invalid!(
                    "{one} and {other} at '{path}' have different headers; read them one at a time"
                ));
            }
        }
    }
    let extension = format!(".{kind}.{compression}");
    let options = ListingOptions::new(format).with_file_extension(extension.trim_end_matches('.'));
    let config = ListingTableConfig::new(listing.url).with_listing_options(options);
    let config = config.infer_partitions_from_path(state).await?;
    Ok(Arc::new(ListingTable::try_new(config.infer_schema(state).await?)?))
}

fn require_same_files(state: &SessionState, listing: &Listing) -> Result<()> {
    let shallow = state.config_options().execution.listing_table_ignore_subdirectory;
    let is_read = |file: &ListedFile| listing.url.contains(&file.meta.location, shallow);
    if let Some(missed) = listing.files.iter().find(|file| !is_read(file)) {
        return Err(invalid!(
            "'{}' has files in subfolders, such as {}, which would not be read; name their folder, \
             or SET datafusion.execution.listing_table_ignore_subdirectory = false",
            listing.path,
            missed.file_name()
        ));
    }
    let first = &listing.files[0];
    let is_alike = |file: &ListedFile| file.extensions() == first.extensions();
    let odd = listing.files.iter().find(|file| !is_alike(file));
    match odd.or(listing.bookkeeping.iter().find(|file| is_read(file) && is_alike(file))) {
        Some(odd) => Err(listing.mixed(first, odd)),
        None => Ok(()),
    }
}
