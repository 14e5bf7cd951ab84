//! One file of a ledger, in format 1. docs/continuous.md describes it.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use insert_new_delta::log::{Restore, Snapshot, Table};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Segment {
    pub table_id: String,
    pub name: String,
    pub coverage: Coverage,
    pub loads: Vec<Load>,
    /// Where each file is among the loads, by its fingerprint.
    #[serde(skip)]
    places: HashMap<u64, (usize, usize)>,
}

/// The commits that have been searched for restores: those after `from`, up to `through`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Coverage {
    pub from: u64,
    pub through: u64,
    restores: Vec<Restore>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub run: String,
    /// The version that it first read. A key that it skipped may have been seen only there.
    pub(super) read_version: u64,
    /// The version that it committed or, without a commit, last checked.
    pub version: u64,
    /// In milliseconds.
    pub loaded_at: i64,
    pub(super) source: String,
    pub(super) files: Vec<FileEntry>,
}

/// One version of a source file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileEntry {
    pub url: String,
    pub size: u64,
    /// Its ETag or, without one, its time.
    pub tag: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quarantined: bool,
    /// What the statement's messages call it.
    #[serde(skip)]
    pub name: String,
}

impl FileEntry {
    pub(super) fn identity(&self) -> (&str, u64, &str) {
        (&self.url, self.size, &self.tag)
    }

    /// Never stored. A collision can only make the ledger forget a file, or keep one for longer.
    pub fn fingerprint(&self) -> u64 {
        FixedState::default().hash_one(self.identity())
    }
}

impl Segment {
    /// `entries` come load by load.
    pub fn of_entries(
        table_id: &str,
        name: &str,
        coverage: Coverage,
        entries: &[(&Load, &FileEntry)],
    ) -> Self {
        let load = |entries: &[(&Load, &FileEntry)]| {
            let (load, _) = entries[0];
            let files = entries.iter().map(|(_, file)| FileEntry::clone(file)).collect();
            Load { run: load.run.clone(), source: load.source.clone(), files, ..*load }
        };
        let loads = entries.chunk_by(|(a, _), (b, _)| std::ptr::eq(*a, *b)).map(load).collect();
        Self {
            table_id: table_id.to_owned(),
            name: name.to_owned(),
            coverage,
            loads,
            places: HashMap::default(),
        }
    }

    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let mut segment: Self = serde_json::from_slice(bytes)?;
        for (at, load) in segment.loads.iter().enumerate() {
            segment.places.extend(
                load.files.iter().enumerate().map(|(within, file)| (file.fingerprint(), (at, within))),
            );
        }
        Ok(segment)
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn find(&self, file: &FileEntry, fingerprint: u64) -> Option<(&Load, &FileEntry)> {
        let &(at, within) = self.places.get(&fingerprint)?;
        let load = &self.loads[at];
        Some((load, &load.files[within])).filter(|(_, found)| found.identity() == file.identity())
    }
}

impl Coverage {
    pub fn at(version: u64) -> Self {
        Self { from: version, through: version, restores: Vec::new() }
    }

    /// The last run of versions that `parts` cover without a gap.
    pub fn unite<'a>(parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        parts.sorted_by_key(|part| part.from).cloned().reduce(|all, next| {
            if next.from > all.through {
                return next;
            }
            let restores = all.restores.into_iter().chain(next.restores).sorted().dedup().collect();
            Self { from: all.from, through: all.through.max(next.through), restores }
        })
    }

    /// Searches the commits up to `snapshot`. False if some are gone, in which case it starts afresh there.
    pub async fn extend(&mut self, table: &Arc<Table>, snapshot: &Snapshot) -> Result<bool> {
        let Some(restores) = table.restores_since(self.through, snapshot).await? else {
            *self = Self::at(snapshot.version);
            return Ok(false);
        };
        self.restores.extend(restores);
        self.through = self.through.max(snapshot.version);
        Ok(true)
    }

    /// Whether no restore can have taken the rows of `load` away.
    pub fn keeps(&self, load: &Load) -> bool {
        // `to` is also 0 when the commit names no version, or replaces the table.
        let undoes = |restore: &Restore| {
            restore.version > load.read_version && (restore.to < load.version || restore.to == 0)
        };
        self.from <= load.read_version && !self.restores.iter().any(undoes)
    }
}
