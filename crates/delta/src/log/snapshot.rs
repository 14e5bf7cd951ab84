//! A table at one version, and the log replay that builds it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::object_store::ObjectMeta;
use insert_new_common::Result;
use serde::Deserialize;
use serde_json::Value;

use super::bounds::{BoundsCache, FileBounds, FilteredColumns};
use super::restores::Restore;
use crate::actions::{Action, Add, CLUSTERING_DOMAIN, Metadata, Protocol, file_id};
use crate::metadata::TableMetadata;
use crate::store::TableRoot;

pub struct Snapshot {
    pub version: u64,
    pub metadata: Arc<TableMetadata>,
    pub files: Vec<Arc<DataFile>>,
    /// The log file of `version`. If it changes or vanishes, the table may have been replaced.
    pub(crate) anchor: ObjectMeta,
    pub(crate) history: History,
}

pub(crate) type CommitDigest = [u8; 32];

/// What a commit needs to know of the commits before it.
#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    pub in_commit_timestamp: Option<i64>,
    pub domains: HashMap<String, String>,
    /// The last version that was, or may have been, a VACUUM.
    pub last_vacuum: Option<u64>,
    /// Those after the version `replayed_from`, which is a checkpoint's or 0.
    pub restores: Vec<Restore>,
    pub replayed_from: u64,
    /// A digest of the last commit file, unless the snapshot came straight from a checkpoint.
    pub last_entry: Option<CommitDigest>,
    /// The checkpoints that could not be read, newest first, each with what is wrong with it.
    pub damaged_checkpoints: Vec<(u64, String)>,
}

#[derive(Debug)]
pub struct DataFile {
    /// `None` if it is the path, as it nearly always is.
    id: Option<Box<str>>,
    /// Tells this object from all others in the process, so that a row can name its file cheaply.
    pub number: i64,
    pub add: Add,
    pub(crate) bounds: BoundsCache,
    rows: OnceLock<Option<u64>>,
}

impl DataFile {
    pub fn new(add: Add) -> Arc<Self> {
        static NEXT_NUMBER: AtomicI64 = AtomicI64::new(0);
        let id = file_id(&add.path, add.deletion_vector.as_deref());
        Arc::new(Self {
            number: NEXT_NUMBER.fetch_add(1, Ordering::Relaxed),
            id: (id != add.path).then(|| id.into()),
            add,
            bounds: BoundsCache::default(),
            rows: OnceLock::new(),
        })
    }

    /// See [`file_id`].
    pub(crate) fn id(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.add.path)
    }

    /// Equal for two files with the same rows and the same row ids.
    pub fn identity(&self) -> (&str, Option<i64>) {
        (self.id(), self.add.rest.get("baseRowId").and_then(|id| id.as_i64()))
    }

    pub fn size(&self) -> u64 {
        self.add.size
    }

    /// The rows that no deletion vector hides, if the log counts them.
    pub fn live_rows(&self) -> Option<u64> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Counted {
            num_records: u64,
        }

        *self.rows.get_or_init(|| {
            let Counted { num_records } = serde_json::from_str(self.add.stats.as_deref()?).ok()?;
            num_records.checked_sub(
                self.add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality.cast_unsigned()),
            )
        })
    }

    /// What the log says of the values of `columns` in this file.
    pub(crate) fn bounds(&self, columns: &Arc<FilteredColumns>) -> Arc<FileBounds> {
        self.bounds.get(&self.add, columns)
    }
}

impl Snapshot {
    /// The files that `earlier` does not have.
    pub fn files_since(&self, earlier: Option<&Self>) -> Vec<Arc<DataFile>> {
        let Some(earlier) = earlier else { return self.files.clone() };
        // Replay keeps files in order, so two snapshots mostly share a long prefix.
        let shared = self.files.iter().zip(&earlier.files).take_while(|(a, b)| Arc::ptr_eq(a, b)).count();
        let known: HashSet<&str> = earlier.files[shared..].iter().map(|file| file.id()).collect();
        self.files[shared..].iter().filter(|file| !known.contains(file.id())).cloned().collect()
    }

    pub fn has_files_of(&self, other: &Self) -> bool {
        self.files.len() == other.files.len() && self.files_since(Some(other)).is_empty()
    }

    /// The version of the checkpoint that it was built from, or 0.
    pub fn replayed_from(&self) -> u64 {
        self.history.replayed_from
    }

    /// The configuration of a metadata domain.
    pub fn domain(&self, name: &str) -> Option<&String> {
        self.history.domains.get(name)
    }

    /// The clustering columns, each as its physical names from the top-level column down.
    pub fn clustering(&self) -> Vec<Vec<String>> {
        let configuration = self.domain(CLUSTERING_DOMAIN).and_then(|text| serde_json::from_str(text).ok());
        let configuration: Value = configuration.unwrap_or_default();
        // Spark logs each column as a path, and the protocol's example as a name.
        let path = |column: &Value| match column {
            Value::String(name) => vec![name.clone()],
            path => serde_json::from_value(path.clone()).unwrap_or_default(),
        };
        configuration["clusteringColumns"].as_array().into_iter().flatten().map(path).collect()
    }

    /// The size of its live files.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size()).sum()
    }

    /// Whether a live file has `text` in its path.
    pub fn has_file_named(&self, text: &str) -> bool {
        self.files.iter().any(|file| file.add.path.contains(text))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot(version {}, {} files)", self.version, self.files.len())
    }
}

/// Applies commits, oldest first, to a checkpoint, an earlier snapshot or an empty table.
#[derive(Default)]
pub(crate) struct Replay {
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    history: History,
    /// The files that the replay started from, and then each that it added.
    files: Vec<Arc<DataFile>>,
    /// How many of `files` came from an earlier snapshot.
    inherited_files: usize,
    /// For each file that the replay removed: the length of `files` when it last did.
    removed_at: foldhash::HashMap<String, usize>,
    /// The earlier snapshot's metadata, reused unless a commit has a `protocol` or `metaData` action.
    inherited_metadata: Option<Arc<TableMetadata>>,
}

impl Replay {
    pub fn after(snapshot: &Snapshot) -> Self {
        Self {
            history: snapshot.history.clone(),
            files: snapshot.files.clone(),
            inherited_files: snapshot.files.len(),
            inherited_metadata: Some(Arc::clone(&snapshot.metadata)),
            ..Self::default()
        }
    }

    pub fn of_checkpoint(version: u64, actions: Vec<Action>) -> Self {
        let mut replay = Self::default();
        replay.apply_actions(version, actions);
        // A checkpoint records no operations, so assume that one of them was a VACUUM.
        replay.history.last_vacuum = Some(version);
        replay.history.replayed_from = version;
        replay
    }

    pub fn passing_over(mut self, damaged_checkpoints: Vec<(u64, String)>) -> Self {
        self.history.damaged_checkpoints = damaged_checkpoints;
        self
    }

    pub fn has_in_commit_timestamps(&self) -> bool {
        self.protocol.as_ref().is_some_and(|protocol| protocol.lists("inCommitTimestamp"))
    }

    pub fn apply(&mut self, version: u64, (actions, digest): (Vec<Action>, CommitDigest)) {
        self.history.last_entry = Some(digest);
        self.apply_actions(version, actions);
    }

    fn apply_actions(&mut self, version: u64, actions: Vec<Action>) {
        self.history.in_commit_timestamp = None;
        for remove in actions.iter().filter_map(|action| action.remove.as_ref()) {
            let id = file_id(&remove.path, remove.deletion_vector.as_deref());
            self.removed_at.insert(id.into_owned(), self.files.len());
        }
        for action in actions {
            self.files.extend(action.add.map(|add| DataFile::new(*add)));
            self.protocol = action.protocol.map(|protocol| *protocol).or(self.protocol.take());
            self.metadata = action.meta_data.map(|metadata| *metadata).or(self.metadata.take());
            match action.domain_metadata.map(|domain| *domain) {
                Some(domain) if domain.removed => drop(self.history.domains.remove(&domain.domain)),
                Some(domain) => drop(self.history.domains.insert(domain.domain, domain.configuration)),
                None => {}
            }
            if let Some(info) = action.commit_info {
                self.history.restores.extend(Restore::of(version, &info));
                self.history.in_commit_timestamp = info["inCommitTimestamp"].as_i64();
                if info["operation"].as_str().is_some_and(|operation| operation.starts_with("VACUUM")) {
                    self.history.last_vacuum = Some(version);
                }
            }
        }
    }

    pub fn finish(self, table: &TableRoot, version: u64, anchor: ObjectMeta) -> Result<Arc<Snapshot>> {
        let metadata = match (self.protocol, self.metadata, self.inherited_metadata) {
            (None, None, Some(unchanged)) => unchanged,
            (protocol, metadata, earlier) => {
                let protocol = protocol.or_else(|| Some(earlier.as_ref()?.protocol.clone()));
                let metadata = metadata.or_else(|| Some(earlier.as_ref()?.action.clone()));
                let (protocol, metadata) = protocol
                    .zip(metadata)
                    .ok_or_else(|| table.damaged("its log has no protocol or no metaData"))?;
                Arc::new(TableMetadata::new(table, protocol, metadata)?)
            }
        };
        // A file is live at its last `add`, unless a `remove` came later.
        let added = self.files.iter().enumerate().skip(self.inherited_files);
        let added_at: foldhash::HashMap<_, _> = added.map(|(index, file)| (file.id(), index)).collect();
        let is_live = |(index, file): &(usize, &Arc<DataFile>)| {
            added_at.get(file.id()).is_none_or(|last| last == index)
                && self.removed_at.get(file.id()).is_none_or(|removed| removed <= index)
        };
        let files = self.files.iter().enumerate().filter(is_live).map(|(_, file)| Arc::clone(file)).collect();
        Ok(Arc::new(Snapshot { version, metadata, files, anchor, history: self.history }))
    }
}
