//! What is known of a table, in a form that another machine can take up without reading the log.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::object_store::ObjectMeta;
use datafusion::object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::actions::{Add, DeletionVector, Metadata, Protocol};
use super::snapshot::{Digest, History};
use super::{DataFile, Definition, Snapshot, Table};
use crate::Result;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PortableFile(Add, Option<DeletionVector>);

impl PortableFile {
    pub fn of(file: &DataFile) -> Self {
        Self(file.add.clone(), file.add.deletion_vector.clone())
    }

    /// For a reader that has no use for statistics.
    pub fn bare(file: &DataFile) -> Self {
        Self(Add { stats: None, ..file.add.clone() }, file.add.deletion_vector.clone())
    }

    pub fn restore(self) -> Arc<DataFile> {
        DataFile::new(Add { deletion_vector: self.1, ..self.0 })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PortableDefinition(Protocol, Metadata);

impl PortableDefinition {
    pub fn of(definition: &Definition) -> Self {
        Self(definition.protocol.clone(), definition.metadata.clone())
    }

    pub fn restore(self, table: &Table) -> Result<Arc<Definition>> {
        Definition::new(table, self.0, self.1).map(Arc::new)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PortableSnapshot {
    version: u64,
    definition: PortableDefinition,
    files: Vec<PortableFile>,
    /// The path and the size of its log file.
    anchor: (String, u64),
    last_entry: Option<Digest>,
    domains: HashMap<String, String>,
}

impl PortableSnapshot {
    pub fn without_files(snapshot: &Snapshot) -> Self {
        Self {
            version: snapshot.version,
            definition: PortableDefinition::of(&snapshot.definition),
            files: Vec::new(),
            anchor: (snapshot.anchor.location.to_string(), snapshot.anchor.size),
            last_entry: snapshot.history.last_entry,
            domains: snapshot.history.domains.clone(),
        }
    }

    pub fn of(snapshot: &Snapshot) -> Self {
        let files = snapshot.files.iter().map(|file| PortableFile::bare(file)).collect();
        Self { files, ..Self::without_files(snapshot) }
    }

    /// It must never be committed on.
    pub fn restore(self, table: &Table) -> Result<Arc<Snapshot>> {
        let location = Path::parse(self.anchor.0).map_err(|error| table.damaged(error))?;
        Ok(Arc::new(Snapshot {
            version: self.version,
            definition: self.definition.restore(table)?,
            files: self.files.into_iter().map(PortableFile::restore).collect(),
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
