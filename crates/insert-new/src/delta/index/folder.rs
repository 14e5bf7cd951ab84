//! The folder of one index. Delta's readers and VACUUM pass by a folder whose name starts with `_`.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStoreExt};
use futures::TryStreamExt;
use itertools::Itertools;

use super::IndexKeys;
use crate::Result;
use crate::delta::{Table, Upload};

const INDEX_ROOT: &str = "_insert_new";

#[derive(Debug, Clone)]
pub(crate) struct IndexFolder {
    table: Arc<Table>,
    path: Path,
}

#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub name: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
}

impl Table {
    pub fn index_folder(self: &Arc<Self>, keys: &IndexKeys) -> IndexFolder {
        IndexFolder { table: Arc::clone(self), path: self.index_root().join(keys.folder_name()) }
    }

    /// The folders of indexes that hold a file called `name`.
    pub async fn index_folders_with(self: &Arc<Self>, name: &str) -> Result<Vec<IndexFolder>> {
        let files = self.list_folder(&self.index_root()).await?.into_iter().map(|file| file.location);
        let paths = files.filter(|file| file.filename() == Some(name)).filter_map(|file| file.parent());
        Ok(paths.sorted().map(|path| IndexFolder { table: Arc::clone(self), path }).collect())
    }

    pub(in crate::delta) fn index_root(&self) -> Path {
        self.root.clone().join(INDEX_ROOT)
    }

    async fn list_folder(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        self.store.objects.list(Some(folder)).try_collect().await.map_err(|error| self.failed("list", &error))
    }
}

impl IndexFolder {
    pub fn is_local(&self) -> bool {
        self.table.store.is_local()
    }

    /// Where `name` lies, for a message.
    pub fn describe(&self, name: &str) -> String {
        format!("{}/{INDEX_ROOT}/{}/{name}", self.table, self.path.filename().unwrap_or_default())
    }

    pub async fn list(&self) -> Result<Vec<Listed>> {
        let listed = |file: ObjectMeta| {
            let name =
                file.location.filename().filter(|_| file.location.parent().as_ref() == Some(&self.path))?;
            Some(Listed { name: name.to_owned(), size: file.size, modified: file.last_modified })
        };
        Ok(self.table.list_folder(&self.path).await?.into_iter().filter_map(listed).collect())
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
            let root = table.join(INDEX_ROOT);
            let _ = std::fs::remove_dir(root.join(name)).and_then(|()| std::fs::remove_dir(root));
        }
    }

    fn file(&self, name: &str) -> Path {
        self.path.clone().join(name)
    }
}
