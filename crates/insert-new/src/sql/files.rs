//! Opens Parquet, CSV and JSON files by path, with DataFusion's readers.
//!
//! Left alone, those pass over files without a word and match CSV columns by position. A row that
//! is not read is a lost fact, so whatever they would misread is refused here.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::execution::cache::TableScopedPath;
use datafusion::object_store::ObjectMeta;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::Result;
use crate::error::invalid;

const COMPRESSIONS: [&str; 4] = ["gz", "zst", "bz2", "xz"];

/// `path` is `url` as the user wrote it.
pub(super) async fn open_files(
    state: &SessionState,
    url: ListingTableUrl,
    path: &str,
) -> Result<Arc<dyn TableProvider>> {
    // A cached listing would hide the files that arrived since the last statement.
    if let Some(cache) = state.runtime_env().cache_manager.get_list_files_cache() {
        cache.remove(&TableScopedPath { table: None, path: url.prefix().clone() });
    }
    let (files, extension) = data_files(state, &url, path).await?;
    let (kind, compression) = extension.split_once('.').unwrap_or((&extension, ""));
    let factory = state.get_file_format_factory(kind).ok_or_else(|| {
        invalid!(
            "cannot tell the format of {} at '{path}'; name it .parquet, .csv or .json, \
             or register it with CREATE EXTERNAL TABLE ... STORED AS",
            name(&files[0])
        )
    })?;
    let mut options = HashMap::new();
    if matches!(kind.to_lowercase().as_str(), "csv" | "json") {
        // Guessed from the first rows alone, a later 5.5 in JSON would be read as 5.
        options.insert("format.schema_infer_max_rec".to_owned(), isize::MAX.to_string());
    }
    options
        .extend((!compression.is_empty()).then(|| ("format.compression".to_owned(), compression.to_owned())));
    let format = factory.create(state, &options)?;

    if kind.eq_ignore_ascii_case("csv") && files.len() > 1 {
        let store = state.runtime_env().object_store(&url)?;
        options.insert("format.schema_infer_max_rec".to_owned(), "1".to_owned());
        let (header_reader, mut first) = (factory.create(state, &options)?, None);
        for file in &files {
            let schema = header_reader.infer_schema(state, &store, std::slice::from_ref(file)).await?;
            let header = schema.fields.iter().map(|field| field.name()).join(", ");
            if *first.get_or_insert_with(|| header.clone()) != header {
                let (one, other) = (name(&files[0]), name(file));
                return Err(invalid!(
                    "{one} and {other} at '{path}' have different headers; read them one at a time"
                ));
            }
        }
    }
    let options = ListingOptions::new(format).with_file_extension(format!(".{extension}"));
    let config =
        ListingTableConfig::new(url).with_listing_options(options).infer_partitions_from_path(state).await?;
    Ok(Arc::new(ListingTable::try_new(config.infer_schema(state).await?)?))
}

/// At least one file, and the extension that all of them share.
async fn data_files(
    state: &SessionState,
    url: &ListingTableUrl,
    path: &str,
) -> Result<(Vec<ObjectMeta>, String)> {
    let store = state.runtime_env().object_store(url)?;
    let mut deep = state.clone();
    let shallow =
        std::mem::take(&mut deep.config_mut().options_mut().execution.listing_table_ignore_subdirectory);
    let mut files: Vec<ObjectMeta> =
        url.list_all_files(&deep, store.as_ref(), "").await?.try_collect().await?;
    files.sort_by(|a, b| a.location.cmp(&b.location));

    let is_bookkeeping = |file: &ObjectMeta| {
        url.strip_prefix(&file.location)
            .into_iter()
            .flatten()
            .any(|part| part.starts_with(['_', '.']) && !part.contains('='))
    };
    let is_read = |file: &ObjectMeta| url.contains(&file.location, shallow);
    let (bookkeeping, mut files): (Vec<_>, Vec<_>) = files.into_iter().partition(is_bookkeeping);
    if url.get_glob().as_ref().is_some_and(|pattern| !pattern.as_str().contains('/')) {
        files.retain(is_read);
    }
    if let Some(deeper) = files.iter().find(|file| !is_read(file)) {
        return Err(invalid!(
            "'{path}' has files in subfolders, such as {}, which would not be read; name the files with a pattern, \
             or SET datafusion.execution.listing_table_ignore_subdirectory = false",
            name(deeper)
        ));
    }
    let first = files
        .first()
        .ok_or_else(|| invalid!("there is no file or Delta table at '{path}'; check the path"))?;
    let shared = extension(first);
    let odd = files.iter().find(|file| extension(file) != shared);
    if let Some(odd) = odd.or(bookkeeping.iter().find(|file| is_read(file) && extension(file) == shared)) {
        let (first, odd) = (name(first), name(odd));
        return Err(invalid!(
            "'{path}' holds both {first} and {odd}; choose files of one kind with a pattern such as '*.csv'"
        ));
    }
    Ok((files, shared))
}

fn name(file: &ObjectMeta) -> &str {
    file.location.filename().unwrap_or_default()
}

/// Such as `parquet` or `csv.gz`.
fn extension(file: &ObjectMeta) -> String {
    match name(file).rsplit('.').collect_vec()[..] {
        [compression, kind, _, ..] if COMPRESSIONS.contains(&compression) => format!("{kind}.{compression}"),
        [kind, _, ..] => kind.to_owned(),
        _ => String::new(),
    }
}
