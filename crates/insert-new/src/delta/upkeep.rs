//! What statements that remove or rewrite files need to know of a table's folder.

use std::path::PathBuf;

use itertools::Itertools;

use super::folder::SCRATCH_PREFIX;
use super::{Snapshot, Table};
use crate::Result;

impl Table {
    /// Refuses a store on which two writers could both commit one version.
    pub async fn require_atomic_commits(&self) -> Result<()> {
        self.store.require_atomic_create(&self.probe_path(&uuid::Uuid::new_v4().to_string())).await
    }

    /// A path from the log, as a listing of the table's folder gives it. `None` if it lies elsewhere.
    pub fn listed_path(&self, logged: &str) -> Option<String> {
        let path = self.file_path(logged).ok()?;
        Some(path.prefix_match(&self.root)?.map(|part| part.as_ref().to_owned()).join("/"))
    }

    pub fn live_paths(&self, snapshot: &Snapshot) -> Vec<String> {
        snapshot.files.iter().filter_map(|file| self.listed_path(&file.add.path)).collect()
    }

    /// The table's folder, if it is on a local disk.
    pub fn local_folder(&self) -> Option<PathBuf> {
        self.url.to_file_path().ok().filter(|_| self.store.is_local())
    }

    /// Whether `name` is that of a marker or a probe, which a run removes before it ends.
    pub fn is_scratch(name: &str) -> bool {
        name.starts_with(SCRATCH_PREFIX)
    }
}
