//! Serialisable snapshots and metadata, which a worker can use without reading the log.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::object_store::ObjectMeta;
use datafusion::object_store::path::Path;
use insert_new_common::Result;
use serde::{Deserialize, Serialize};

use super::snapshot::{CommitDigest, DataFile, History, Snapshot};
use super::table::Table;
use crate::actions::{Add, Metadata, Protocol};
use crate::metadata::TableMetadata;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortableMetadata(Protocol, Metadata);

impl PortableMetadata {
    pub fn of(metadata: &TableMetadata) -> Self {
        Self(metadata.protocol.clone(), metadata.action.clone())
    }

    pub fn restore(self, table: &Table) -> Result<Arc<TableMetadata>> {
        TableMetadata::new(table, self.0, self.1).map(Arc::new)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortableSnapshot {
    version: u64,
    metadata: PortableMetadata,
    files: Vec<Add>,
    /// The path and the size of the snapshot's anchor.
    anchor: (String, u64),
    last_entry: Option<CommitDigest>,
    domains: HashMap<String, String>,
}

impl PortableSnapshot {
    pub fn without_files(snapshot: &Snapshot) -> Self {
        Self {
            version: snapshot.version,
            metadata: PortableMetadata::of(&snapshot.metadata),
            files: Vec::new(),
            anchor: (snapshot.anchor.location.to_string(), snapshot.anchor.size),
            last_entry: snapshot.history.last_entry,
            domains: snapshot.history.domains.clone(),
        }
    }

    pub fn of(snapshot: &Snapshot) -> Self {
        let files = snapshot.files.iter().map(|file| file.add.without_stats()).collect();
        Self { files, ..Self::without_files(snapshot) }
    }

    /// For reading only: the result lacks state that a commit needs.
    pub fn restore(self, table: &Table) -> Result<Arc<Snapshot>> {
        let location = Path::parse(self.anchor.0).map_err(|error| table.damaged(error))?;
        Ok(Arc::new(Snapshot {
            version: self.version,
            metadata: self.metadata.restore(table)?,
            files: self.files.into_iter().map(DataFile::new).collect(),
            anchor: ObjectMeta {
                location,
                size: self.anchor.1,
                last_modified: Default::default(),
                e_tag: None,
                version: None,
            },
            history: History { last_entry: self.last_entry, domains: self.domains, ..History::default() },
        }))
    }
}

impl Table {
    /// Whether the log here has the version that another machine read.
    pub async fn has_version(&self, snapshot: &Snapshot) -> Result<bool> {
        match snapshot.history.last_entry {
            Some(digest) => {
                Ok(self.read_entry(snapshot.version).await?.is_some_and(|(_, here)| here == digest))
            }
            None => Ok(self
                .head(&snapshot.anchor.location)
                .await?
                .is_some_and(|here| here.size == snapshot.anchor.size)),
        }
    }
}
