//! Decides whether a folder without a log may become a table.
//!
//! A first run's staged files look like any folder of Parquet, which must not be taken over. So a
//! first run writes a marker before anything else and removes it last. The marker excuses the
//! files that carry its run's id, and no others.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::object_store::path::Path;
use futures::TryStreamExt;

use super::staging::run_of_file;
use super::turn::TURN_FILE;
use super::{Snapshot, Table};
use crate::{Error, Result};

pub(super) const SCRATCH_PREFIX: &str = "_insert_new.";

impl Table {
    /// The latest snapshot, or `None` if a table may be created here.
    pub async fn open(&self) -> Result<Option<Arc<Snapshot>>> {
        if self.is_local_file() {
            return Err(self.not_a_table("is a file"));
        }
        if let Some(snapshot) = self.refresh().await?.snapshot {
            return Ok(Some(snapshot));
        }
        let Some(foreign) = self.foreign_file().await? else { return Ok(None) };
        // A first run may have committed since the log was listed.
        match self.refresh().await?.snapshot {
            None => Err(self.not_a_table(&format!("holds other files, such as {foreign}, and no Delta log"))),
            created => Ok(created),
        }
    }

    pub(super) fn is_local_file(&self) -> bool {
        self.store.is_local() && std::path::Path::new(&self.to_string()).is_file()
    }

    pub(super) fn marker_path(&self, run: &str) -> Path {
        self.root.clone().join(format!("{SCRATCH_PREFIX}{run}.pending"))
    }

    pub(super) fn probe_path(&self, run: &str) -> Path {
        self.root.clone().join(format!("{SCRATCH_PREFIX}{run}.probe"))
    }

    async fn foreign_file(&self) -> Result<Option<String>> {
        if !self.store.is_local() && self.root.filename().is_some() {
            // Some stores show a folder as an empty object.
            if let Some(file) = self.head(&self.root).await?.filter(|file| file.size > 0) {
                return Ok(file.location.filename().map(str::to_owned));
            }
        }
        let mut excused = HashSet::new();
        let mut files = self.store.objects.list(Some(&self.root));
        while let Some(file) = files.try_next().await.map_err(|error| self.failed("list", &error))? {
            let name = file.location.filename().unwrap_or_default();
            let is_folder = file.size == 0 && (file.location == self.root || name == "_delta_log");
            // A writer may have updated an index after its table was removed.
            let in_index = file.location.prefix_matches(&self.index_root());
            if is_folder || in_index || name.starts_with(SCRATCH_PREFIX) || name == TURN_FILE {
                continue;
            }
            if let Some(run) = run_of_file(name) {
                if excused.contains(run) || self.head(&self.marker_path(run)).await?.is_some() {
                    excused.insert(run.to_owned());
                    continue;
                }
                // Its run may have cleaned up while we listed.
                if self.head(&file.location).await?.is_none() {
                    continue;
                }
            }
            return Ok(Some(name.to_owned()));
        }
        Ok(None)
    }

    fn not_a_table(&self, what: &str) -> Error {
        Error::invalid_target(format!(
            "'{self}' {what}, so it is not a Delta table. INSERT NEW needs a transaction: \
             name a Delta table, or a new or empty folder"
        ))
    }
}
