//! Creates, drops and describes indexes. None of this touches the table's log.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::{invalid, names};
use insert_new_delta::log::{Snapshot, Table};
use insert_new_delta::metadata::TableMetadata;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::folder::IndexFolder;
use super::format::{Block, FORMAT_VERSION};
use super::keys::IndexKeys;
use super::listing::{DEFINITION, IndexListing};
use super::state::{ATTEMPTS, Index};
use super::upkeep::remove_pieces;
use crate::outcome::IndexStatus;
use crate::{Error, Result};

/// What `definition.json` holds. A load needs only the folder's name, and never reads the file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declared {
    format_version: u32,
    columns: Vec<DeclaredColumn>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeclaredColumn {
    /// The column's name when the index was created.
    name: String,
    physical_name: String,
}

impl DeclaredColumn {
    /// `None` if the table has lost the column.
    fn position(&self, table: &TableMetadata) -> Option<usize> {
        (0..table.columns.len()).find(|&column| table.physical_name(column) == self.physical_name)
    }

    fn current_name<'a>(&'a self, table: &'a TableMetadata) -> &'a String {
        self.position(table).map_or(&self.name, |column| table.columns[column].name())
    }
}

/// Builds the index. If it exists, checks all of it and builds what is lacking, unless `leaves_existing`.
pub async fn create_index(
    table: &Arc<Table>,
    snapshot: Arc<Snapshot>,
    keys: &[usize],
    leaves_existing: bool,
    context: &TaskContext,
) -> Result<IndexStatus> {
    let metadata = Arc::clone(&snapshot.metadata);
    let budget = MemoryBudget::new(context);
    let at = |snapshot| Index::new(table, &snapshot, (&metadata, keys), context, &budget);
    let mut index = at(snapshot);
    index.refresh().await?;
    let existed = index.exists();
    let names = keys.iter().map(|&key| metadata.columns[key].name().clone()).collect_vec();
    if existed && leaves_existing {
        return Ok(index.status(names));
    }
    if existed {
        refuse_newer(&index.context.folder).await?;
    }
    let column = |(&key, name): (&usize, &String)| DeclaredColumn {
        name: name.clone(),
        physical_name: metadata.physical_name(key).to_owned(),
    };
    let columns = keys.iter().zip(&names).map(column).collect();
    // Write the definition first, so that concurrent loads already index their own files.
    let declared = json!(Declared { format_version: FORMAT_VERSION, columns });
    index.context.folder.put(DEFINITION, declared.to_string().into()).await?;

    for attempt in 1.. {
        let Err(error) = index.build().await else { break };
        // OPTIMIZE and VACUUM may have taken a file while we read it.
        if matches!(error, Error::DamagedTable { .. })
            && attempt < ATTEMPTS
            && let Ok(Some(latest)) = table.open().await
            && latest.metadata == metadata
            && !index.base.files_since(Some(&latest)).is_empty()
        {
            index = at(latest);
            continue;
        }
        if !existed && let Err(error) = remove(&index.context.folder).await {
            log::warn!("the unfinished index remains, and DROP INDEX removes it: {error}");
        }
        return Err(error);
    }
    Ok(index.status(names))
}

/// Writing the definition anew would drop what a later release keeps in it.
async fn refuse_newer(folder: &IndexFolder) -> Result<()> {
    let declared =
        folder.get(DEFINITION).await?.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    match declared.and_then(|declared| declared["formatVersion"].as_u64()) {
        Some(version) if version > FORMAT_VERSION.into() => Err(invalid!(
            "the index has format version {version}, and this release writes {FORMAT_VERSION}; upgrade, or DROP INDEX first"
        )),
        _ => Ok(()),
    }
}

/// False if the table has no index on `keys`.
pub async fn drop_index(table: &Arc<Table>, metadata: &TableMetadata, keys: &[String]) -> Result<bool> {
    let columns: Option<Vec<_>> = keys.iter().map(|key| names::position(metadata.names(), key)).collect();
    let mut dropped = match columns {
        Some(columns) => remove(&IndexFolder::new(table, &IndexKeys::new(metadata, &columns))).await?,
        None => false,
    };
    // An index on a dropped column is found by the name that the column had.
    for (folder, declared) in declared_indexes(table).await? {
        let is_named =
            |column: &DeclaredColumn| names::position(keys, column.current_name(metadata)).is_some();
        if declared.columns.len() == keys.len() && declared.columns.iter().all(is_named) {
            dropped |= remove(&folder).await?;
        }
    }
    Ok(dropped)
}

pub async fn indexes(
    table: &Arc<Table>,
    snapshot: &Arc<Snapshot>,
    context: &TaskContext,
) -> Result<Vec<IndexStatus>> {
    let metadata = &snapshot.metadata;
    let budget = MemoryBudget::new(context);
    let mut all = Vec::new();
    for (folder, Declared { columns, .. }) in declared_indexes(table).await? {
        let names = columns.iter().map(|column| column.current_name(metadata).clone()).collect_vec();
        all.push(match columns.iter().map(|column| column.position(metadata)).collect::<Option<Vec<_>>>() {
            Some(keys) => {
                let index = Index::new(table, snapshot, (metadata, &keys), context, &budget);
                index.refresh().await?;
                index.status(names)
            }
            None => {
                let pieces = IndexListing::of(&folder).await?.pieces;
                let keys = names.join(", ");
                IndexStatus {
                    files: snapshot.files.len() as u64,
                    pieces: pieces.len() as u64,
                    bytes: pieces.values().map(|piece| piece.size).sum(),
                    warnings: vec![format!("the index on ({keys}) has lost a column; DROP INDEX removes it")],
                    keys: names,
                    ..IndexStatus::default()
                }
            }
        });
    }
    all.sort_by(|a, b| a.keys.cmp(&b.keys));
    Ok(all)
}

async fn declared_indexes(table: &Arc<Table>) -> Result<Vec<(IndexFolder, Declared)>> {
    let mut all = Vec::new();
    for folder in IndexFolder::all_with(table, DEFINITION).await? {
        match folder.get(DEFINITION).await?.map(|bytes| serde_json::from_slice(&bytes)) {
            Some(Ok(declared)) => all.push((folder, declared)),
            Some(Err(error)) => log::warn!(
                "{} cannot be read ({error}), so its index is not listed; CREATE INDEX writes it again",
                folder.describe(DEFINITION)
            ),
            None => {}
        }
    }
    Ok(all)
}

/// Whether there was an index. Its definition goes first, so that loads stop adding to it.
async fn remove(folder: &IndexFolder) -> Result<bool> {
    let existed = IndexListing::of(folder).await?.is_defined;
    if existed {
        folder.delete(DEFINITION).await?;
    }
    remove_pieces(folder, IndexListing::of(folder).await?.names().cloned().collect()).await?;
    folder.remove_if_empty();
    Ok(existed)
}

impl Index {
    async fn build(&self) -> Result<()> {
        self.refresh().await?;
        for piece in self.coverage(&[]).claims.into_iter().map(|claim| claim.piece) {
            let check = async {
                let blocks = piece.visit((0..piece.layout.buckets()).collect(), |_: Block<'_>, _| {}).await?;
                blocks.try_for_each(async |_: Vec<()>| Ok(())).await
            };
            if let Err(error) = check.await {
                self.record(piece.name.clone(), Err(error));
            }
        }
        self.update(&self.base, &[], None).await?;
        self.refresh().await
    }

    fn status(&self, keys: Vec<String>) -> IndexStatus {
        let coverage = self.coverage(&self.base.files);
        let warnings = self.take_warnings();
        let listed = &self.state.lock().listing.pieces;
        IndexStatus {
            keys,
            files: coverage.files.len() as u64,
            files_covered: coverage.covered().count() as u64,
            rows_covered: coverage.covered().filter_map(|file| file.rows).sum(),
            pieces: listed.len() as u64,
            bytes: listed.values().map(|piece| piece.size).sum(),
            warnings,
        }
    }
}
