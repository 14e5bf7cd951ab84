//! Decides whether a folder without a log may become a table.
//!
//! The staged files of a run that creates a table look like someone's Parquet dataset, which must not
//! be taken over. So that run writes a marker file first and removes it last. While the marker exists,
//! the files with its run's id in their names are ignored here, and no others.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::object_store::path::Path;
use futures::TryStreamExt;
use insert_new_common::{Error, Result};

use crate::log::{LEASE_FILE, Snapshot, Table};
use crate::store::{PRIVATE_FOLDER, SCRATCH_PREFIX};

/// The run that staged a file of this name, if it is one of ours.
pub(crate) fn run_of_file(name: &str) -> Option<&str> {
    let (_, rest) = name.strip_prefix("part-")?.split_once('-')?;
    rest.split('.').next().filter(|run| uuid::Uuid::try_parse(run).is_ok())
}

impl Table {
    /// The latest version, for writing. `None` if a table may be created here.
    pub async fn open(&self) -> Result<Option<Arc<Snapshot>>> {
        self.open_at(async { Ok(self.refresh().await?.snapshot) }).await
    }

    /// Like [`open`](Self::open), at the version that the statement reads.
    pub async fn open_in(&self, session: &dyn Session) -> Result<Option<Arc<Snapshot>>> {
        self.open_at(self.snapshot_if_exists(session)).await
    }

    async fn open_at(
        &self,
        snapshot: impl Future<Output = Result<Option<Arc<Snapshot>>>>,
    ) -> Result<Option<Arc<Snapshot>>> {
        if self.is_local_file() {
            return Err(self.not_a_table("is a file"));
        }
        let snapshot = match snapshot.await? {
            None => self.require_empty().await?,
            found => found,
        };
        snapshot.iter().try_for_each(|snapshot| snapshot.metadata.require_writable(self))?;
        Ok(snapshot)
    }

    /// Fails if the folder holds foreign files. Returns the table if a rival has created it meanwhile.
    async fn require_empty(&self) -> Result<Option<Arc<Snapshot>>> {
        let Some(foreign) = self.foreign_file().await? else { return Ok(None) };
        // Another run may have created the table since the log was listed.
        match self.refresh().await?.snapshot {
            None => Err(self.not_a_table(&format!("holds other files, such as {foreign}, and no Delta log"))),
            created => Ok(created),
        }
    }

    pub(crate) fn marker_path(&self, run: &str) -> Path {
        self.prefix.clone().join(format!("{SCRATCH_PREFIX}{run}.pending"))
    }

    async fn foreign_file(&self) -> Result<Option<String>> {
        if !self.store.is_local() && self.prefix.filename().is_some() {
            // Some stores show a folder as an empty object.
            if let Some(file) = self.head(&self.prefix).await?.filter(|file| file.size > 0) {
                return Ok(file.location.filename().map(str::to_owned));
            }
        }
        let mut pending_runs = HashSet::new();
        let mut files = self.store.objects.list(Some(&self.prefix));
        while let Some(file) = files.try_next().await.map_err(|error| self.failed("list", &error))? {
            let name = file.location.filename().unwrap_or_default();
            let is_folder = file.size == 0 && (file.location == self.prefix || name == "_delta_log");
            // A writer may have updated our private files after its table was removed.
            let is_private = file.location.prefix_matches(&self.prefix.clone().join(PRIVATE_FOLDER));
            if is_folder || is_private || name.starts_with(SCRATCH_PREFIX) || name == LEASE_FILE {
                continue;
            }
            if let Some(run) = run_of_file(name) {
                if pending_runs.contains(run) || self.head(&self.marker_path(run)).await?.is_some() {
                    pending_runs.insert(run.to_owned());
                    continue;
                }
                // The run may have removed both this file and its marker while we listed.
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
