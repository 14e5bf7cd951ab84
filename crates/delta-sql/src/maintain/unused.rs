//! Chooses the files that VACUUM removes.
//!
//! A file that the log removed goes once the retention is over. One that was never committed may belong to a statement that is still running, so it is left for at least a day.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::error::DataFusionError;
use datafusion::object_store::{self, ObjectMeta, ObjectStoreExt};
use datafusion_insert_new::Result;
use futures::TryStreamExt;
use insert_new_delta::store::{PRIVATE_FOLDER, SCRATCH_PREFIX};
use itertools::Itertools;

use crate::table::{TableHandle, Version};

const LOG: &str = "_delta_log";

pub struct Unused {
    /// Relative to the table.
    pub path: String,
    pub bytes: u64,
    location: Location,
}

enum Location {
    Store(object_store::path::Path),
    /// A half-written file, which the local store neither lists nor removes.
    Disk(PathBuf),
}

impl Unused {
    pub async fn remove(&self, table: &TableHandle) -> object_store::Result<()> {
        let removed = match &self.location {
            Location::Store(path) => table.relative_store().delete(path).await,
            Location::Disk(path) => match std::fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    Err(object_store::Error::Generic { store: "disk", source: error.into() })
                }
                _ => Ok(()),
            },
        };
        if matches!(removed, Err(object_store::Error::NotFound { .. })) { Ok(()) } else { removed }
    }
}

pub async fn unused_files(version: &Version, retention: TimeDelta) -> Result<Vec<Unused>> {
    let table = version.table();
    let now = Utc::now();
    let grace = retention.max(TimeDelta::days(1));
    // A file that was removed before the grace period is also older than that, so earlier commits need not be read.
    let mut needed = live_paths(version);
    let mut removed = HashSet::new();
    for remove in table.tombstones(now - grace).await? {
        let time = remove.deletion_timestamp.unwrap_or(0);
        let is_recent = time > (now - retention).timestamp_millis();
        let vector = remove.deletion_vector.and_then(|vector| vector.path()).filter(|_| is_recent);
        needed.extend(vector.and_then(|path| table.listed_path(&path)));
        if let Some(path) = table.listed_path(&remove.path) {
            needed.extend(is_recent.then(|| path.clone()));
            removed.insert(path);
        }
    }

    let listing = table.relative_store().list(None);
    let listed: Vec<ObjectMeta> = listing.try_collect().await.map_err(DataFusionError::from)?;
    let in_log = format!("/{LOG}/");
    let inner_table = |file: &ObjectMeta| Some(format!("{}/", file.location.as_ref().split_once(&in_log)?.0));
    let inner_tables = listed.iter().filter_map(inner_table).unique().collect_vec();
    let is_unused = |file: &ObjectMeta| match file.location.as_ref() {
        path if path.starts_with(SCRATCH_PREFIX) => file.last_modified < now - grace,
        path if needed.contains(path) || path.split('/').any(is_hidden) => false,
        path => removed.contains(path) || file.last_modified < now - grace,
    };
    let unused = |file: ObjectMeta| Unused {
        path: file.location.to_string(),
        bytes: file.size,
        location: Location::Store(file.location),
    };
    let mut files = listed.into_iter().filter(is_unused).map(unused).collect_vec();
    if let Some(folder) = table.local_folder() {
        // A listing follows links, which can lead out of the table or give a live file a second name.
        let real = |path: &str| folder.join(path).canonicalize().ok();
        let in_use: HashSet<_> = needed.iter().filter_map(|path| real(path)).collect();
        files.retain(|file| {
            real(&file.path).is_some_and(|real| real == folder.join(&file.path) && !in_use.contains(&real))
        });
        let walk = tokio::task::spawn_blocking(move || half_written(&folder, "", now - grace));
        let found = walk.await.map_err(std::io::Error::from).flatten();
        files.extend(found.map_err(DataFusionError::from)?);
    }
    files.retain(|file| !inner_tables.iter().any(|inner| file.path.starts_with(inner)));
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

/// Whether Delta leaves a file or folder of this name alone.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) && name != "_change_data" && !name.contains('=')
}

/// The live data files and their deletion vectors, as a listing of the table's folder gives them.
pub fn live_paths(version: &Version) -> HashSet<String> {
    let adds = version.snapshot.files.iter().map(|file| &file.add);
    let paths = adds.flat_map(|add| {
        [Some(add.path.clone()), add.deletion_vector.as_ref().and_then(|vector| vector.path())]
    });
    paths.filter_map(|path| version.table().listed_path(&path?)).collect()
}

/// The files named `...#<digits>` under `folder`, which lies at `prefix` in the table.
fn half_written(folder: &Path, prefix: &str, before: DateTime<Utc>) -> std::io::Result<Vec<Unused>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_half_written = name.rsplit_once('#').is_some_and(|(_, suffix)| suffix.parse::<u64>().is_ok());
        let path = format!("{prefix}{name}");
        if entry.file_type()?.is_dir() {
            if !is_hidden(&name) || path == LOG || path == PRIVATE_FOLDER {
                files.extend(half_written(&entry.path(), &format!("{path}/"), before)?);
            }
        // A write that is under way may finish and rename its file, so ignore a failure to stat it.
        } else if is_half_written
            && let Ok(metadata) = entry.metadata()
            && DateTime::<Utc>::from(metadata.modified()?) < before
        {
            files.push(Unused { path, bytes: metadata.len(), location: Location::Disk(entry.path()) });
        }
    }
    Ok(files)
}
