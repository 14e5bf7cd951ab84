//! The folder of one index. Delta's readers and VACUUM pass by a folder whose name starts with `_`.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStoreExt};
use futures::TryStreamExt;
use insert_new_delta::log::Table;
use insert_new_delta::store::{PRIVATE_FOLDER, Upload};
use itertools::Itertools;

use super::keys::IndexKeys;
use crate::Result;

#[derive(Debug, Clone)]
pub struct IndexFolder {
    table: Arc<Table>,
    path: Path,
}

#[derive(Debug, Clone)]
pub struct ListedIndexFile {
    pub name: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
}

fn index_root(table: &Table) -> Path {
    table.prefix.clone().join(PRIVATE_FOLDER)
}

async fn list_folder(table: &Table, folder: &Path) -> Result<Vec<ObjectMeta>> {
    table.store.objects.list(Some(folder)).try_collect().await.map_err(|error| table.failed("list", &error))
}

impl IndexFolder {
    pub fn new(table: &Arc<Table>, keys: &IndexKeys) -> Self {
        Self { table: Arc::clone(table), path: index_root(table).join(keys.folder_name()) }
    }

    /// The folders of the table's indexes that hold a file called `name`.
    pub async fn all_with(table: &Arc<Table>, name: &str) -> Result<Vec<Self>> {
        let files = list_folder(table, &index_root(table)).await?.into_iter().map(|file| file.location);
        let paths = files.filter(|file| file.filename() == Some(name)).filter_map(|file| file.parent());
        Ok(paths.sorted().map(|path| Self { table: Arc::clone(table), path }).collect())
    }
    pub fn is_local(&self) -> bool {
        self.table.store.is_local()
    }

    /// Where `name` lies, for a message.
    pub fn describe(&self, name: &str) -> String {
        format!("{}/{PRIVATE_FOLDER}/{}/{name}", self.table, self.path.filename().unwrap_or_default())
    }

    pub async fn list(&self) -> Result<Vec<ListedIndexFile>> {
        let listed = |file: ObjectMeta| {
            let name =
                file.location.filename().filter(|_| file.location.parent().as_ref() == Some(&self.path))?;
            Some(ListedIndexFile { name: name.to_owned(), size: file.size, modified: file.last_modified })
        };
        Ok(list_folder(&self.table, &self.path).await?.into_iter().filter_map(listed).collect())
    }

    /// `None` if there is no such file.
    pub async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.table.get(&self.file(name)).await
    }

    /// `None` if there is no such file. If it ends early, so do the bytes.
    pub async fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Option<Vec<Bytes>>> {
        let path = self.file(name);
        // A lookup makes thousands of small reads, which the local store would hand to another thread.
        if let Some(mut file) = self.table.store.open_on_disk(&path) {
            let read = |range: &Range<u64>| {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.seek(SeekFrom::Start(range.start))?;
                file.read_exact(&mut bytes).map(|()| Bytes::from(bytes))
            };
            if let Ok(all) = ranges.iter().map(read).collect() {
                return Ok(Some(all));
            }
        }
        self.table.found(self.table.store.objects.get_ranges(&path, ranges).await)
    }

    /// Starts a file. It appears whole or not at all.
    pub fn create(&self, name: &str) -> Upload {
        Upload::start(&self.table, name.to_owned(), self.file(name), tokio::spawn)
    }

    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        let put = self.table.store.objects.put(&self.file(name), bytes.into()).await;
        put.map(drop).map_err(|error| self.table.failed("write to", &error))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.table.delete(&self.file(name)).await
    }

    /// A disk keeps a folder after its last file is gone.
    pub fn remove_if_empty(&self) {
        if let Some((table, name)) = self.table.local_folder().zip(self.path.filename()) {
            let root = table.join(PRIVATE_FOLDER);
            let _ = std::fs::remove_dir(root.join(name)).and_then(|()| std::fs::remove_dir(root));
        }
    }

    fn file(&self, name: &str) -> Path {
        self.path.clone().join(name)
    }
}
