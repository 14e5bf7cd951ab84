//! Chooses the files that VACUUM removes.
//!
//! delta-rs proposes them, and each must then pass our own reading of the log. A file that was
//! never committed may belong to a statement that is still running, so it is left for at least a day.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::error::DataFusionError;
use datafusion::object_store::{self, ObjectMeta, ObjectStoreExt};
use datafusion_insert_new::Result;
use deltalake::operations::vacuum::VacuumMode;
use futures::TryStreamExt;
use insert_new_delta::actions::Remove;
use insert_new_delta::store::{PRIVATE_FOLDER, SCRATCH_PREFIX};
use itertools::Itertools;

use crate::delta_rs::{failed, load};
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
    let loaded = load(version).await?;
    let mut proposed = HashSet::new();
    for (mode, age) in [(VacuumMode::Lite, retention), (VacuumMode::Full, grace)] {
        let vacuum = loaded.clone().vacuum().with_mode(mode).with_retention_period(age).with_dry_run(true);
        let planned = vacuum.with_enforce_retention_duration(false).await;
        proposed.extend(planned.map_err(|error| failed("VACUUM", version, error))?.1.files_deleted);
    }
    let needed = Needed::since(version, now - retention).await?;

    let listing = table.relative_store().list(None);
    let listed: Vec<ObjectMeta> = listing.try_collect().await.map_err(DataFusionError::from)?;
    let in_log = format!("/{LOG}/");
    let inner_table = |file: &ObjectMeta| Some(format!("{}/", file.location.as_ref().split_once(&in_log)?.0));
    let inner_tables = listed.iter().filter_map(inner_table).unique().collect_vec();
    let is_unused = |file: &ObjectMeta| match file.location.as_ref() {
        path if path.starts_with(SCRATCH_PREFIX) => file.last_modified < now - grace,
        path => proposed.contains(path) && !needed.includes(path) && !path.split('/').any(is_hidden),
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
        let in_use: HashSet<_> = needed.paths.iter().filter_map(|path| real(path)).collect();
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

/// The files of the latest version, and of the others within the retention.
struct Needed {
    paths: HashSet<String>,
    /// delta-rs knows only the deletion vectors of the latest version.
    old_vectors: bool,
}

impl Needed {
    async fn since(version: &Version, horizon: DateTime<Utc>) -> Result<Self> {
        let table = version.table();
        let mut needed = Self { paths: version.live_paths().into_iter().collect(), old_vectors: false };
        let mut commits = table.commits(0..=u64::MAX).await?;
        while let Some(commit) = commits.try_next().await?.filter(|commit| commit.time > horizon) {
            let is_recent = |remove: &&Remove| {
                remove.deletion_timestamp.is_none_or(|time| time > horizon.timestamp_millis())
            };
            for remove in commit.removes().filter(is_recent) {
                needed.paths.extend(table.listed_path(&remove.path));
                needed.old_vectors |= remove.deletion_vector.is_some();
            }
        }
        Ok(needed)
    }

    fn includes(&self, path: &str) -> bool {
        self.paths.contains(path) || (self.old_vectors && path.contains("deletion_vector_"))
    }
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
