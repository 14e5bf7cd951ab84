//! Where a ledger's segments lie: `_insert_new/loaded/<hash of its name>/<uuid>.v1.json`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::path::Path;
use futures::TryStreamExt;
use futures::future::try_join_all;
use insert_new_common::{Notices, text_hash};
use insert_new_delta::log::Table;
use insert_new_delta::store::PRIVATE_FOLDER;
use itertools::Itertools;
use parking_lot::Mutex;

use super::segment::Segment;
use crate::{Error, NoticeKind, Result};

/// A later format has another ending, so that each release reads and removes only what it knows.
const ENDING: &str = ".v1.json";
/// How often to list again because other writers are replacing segments.
const ATTEMPTS: usize = 10;

#[derive(Debug, Clone)]
pub(super) struct Listed {
    pub name: String,
    pub segment: Arc<Segment>,
}

/// The segments that a session last read from each folder. They never change.
#[derive(Default)]
pub struct SegmentCache(Mutex<HashMap<Path, Vec<Listed>>>);

#[derive(Debug)]
pub(super) struct LedgerFolder {
    table: Arc<Table>,
    path: Path,
}

fn root(table: &Table) -> Path {
    table.prefix.clone().join(PRIVATE_FOLDER).join("loaded")
}

async fn list(table: &Table, folder: &Path) -> Result<Vec<Path>> {
    let listing = table.store.objects.list(Some(folder)).map_ok(|file| file.location);
    let paths: Vec<_> = listing.try_collect().await.map_err(|error| table.failed("list", &error))?;
    Ok(paths.into_iter().filter(|path| path.as_ref().ends_with(ENDING)).collect())
}

impl LedgerFolder {
    pub fn new(table: &Arc<Table>, name: &str) -> Self {
        Self { table: Arc::clone(table), path: root(table).join(format!("{:032x}", text_hash(name))) }
    }

    /// The names of a table's ledgers.
    pub async fn names(table: &Arc<Table>, cache: &SegmentCache, notices: &Notices) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for path in list(table, &root(table)).await?.iter().filter_map(Path::parent).unique().collect_vec() {
            let (listed, _) = Self { table: Arc::clone(table), path }.read(cache, notices).await?;
            names.extend(listed.first().map(|listed| listed.segment.name.clone()));
        }
        Ok(names.into_iter().sorted().collect())
    }

    /// The segments, and the names of those that cannot be parsed.
    pub async fn read(&self, cache: &SegmentCache, notices: &Notices) -> Result<(Vec<Listed>, Vec<String>)> {
        let cached = cache.0.lock().get(&self.path).cloned().unwrap_or_default();
        for _ in 0..ATTEMPTS {
            let paths = list(&self.table, &self.path).await?;
            let names = paths.iter().filter_map(|path| path.filename()).collect_vec();
            let read = try_join_all(names.iter().map(|name| self.segment(name, &cached))).await?;
            let Some(read) = read.into_iter().collect::<Option<Vec<_>>>() else { continue };
            let (mut listed, mut damaged) = (Vec::new(), Vec::new());
            for (name, segment) in names.into_iter().map(str::to_owned).zip(read) {
                match segment {
                    Ok(segment) => listed.push(Listed { name, segment }),
                    Err(error) => {
                        let table = &self.table;
                        let message = format!(
                            "the ledger file {name} of '{table}' is damaged ({error}), so its files are read again"
                        );
                        notices.warn(NoticeKind::Ledger, message);
                        damaged.push(name);
                    }
                }
            }
            cache.0.lock().insert(self.path.clone(), listed.clone());
            return Ok((listed, damaged));
        }
        Err(Error::lost_race(format!(
            "other writers kept changing a ledger of '{}'; run the statement again",
            self.table
        )))
    }

    /// `None` if it has vanished.
    async fn segment(
        &self,
        name: &str,
        cached: &[Listed],
    ) -> Result<Option<serde_json::Result<Arc<Segment>>>> {
        if let Some(known) = cached.iter().find(|known| known.name == name) {
            return Ok(Some(Ok(Arc::clone(&known.segment))));
        }
        let bytes = self.table.get(&self.path.clone().join(name)).await?;
        Ok(bytes.map(|bytes| Segment::parse(&bytes).map(Arc::new)))
    }

    pub async fn write(&self, segment: &Segment) -> Result<()> {
        let bytes = serde_json::to_vec(segment).map_err(|error| Error::internal(error.to_string()))?;
        let path = self.path.clone().join(format!("{}{ENDING}", uuid::Uuid::new_v4()));
        let put = self.table.store.objects.put(&path, bytes.into()).await;
        put.map_err(|error| self.table.failed("write to", &error))?;
        // It must outlast a power cut before the segments that it replaces are removed.
        self.table.store.sync([self.path.clone()]).await
    }

    pub async fn remove(&self, names: impl Iterator<Item = &String>) -> Result<()> {
        let paths = names.map(|name| self.path.clone().join(name.as_str())).collect_vec();
        try_join_all(paths.iter().map(|path| self.table.delete(path))).await.map(drop)
    }
}
