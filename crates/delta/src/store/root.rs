//! A folder that holds, or will hold, a Delta table: its paths, its requests and its errors.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::prefix::PrefixStore;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use insert_new_common::{Error, Result};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::connection::Store;
use super::location::with_scheme;

/// Starts the name of a marker or a probe, which a run removes before it ends.
pub const SCRATCH_PREFIX: &str = "_insert_new.";
/// For files of ours that are no part of the table. Delta's readers and VACUUM ignore such a name.
pub const PRIVATE_FOLDER: &str = "_insert_new";

#[derive(Clone)]
pub struct TableRoot {
    /// Ends in a slash.
    pub url: Url,
    pub prefix: Path,
    pub store: Arc<Store>,
}

impl TableRoot {
    pub(crate) fn new(url: &Url, store: Arc<Store>) -> Result<Self> {
        let prefix = Path::from_url_path(url.path())
            .map_err(|error| Error::invalid_target(format!("'{url}' cannot hold a table: {error}")))?;
        let mut url = url.clone();
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(Self { url, prefix, store })
    }

    /// The URL under which the session's runtime finds this table's store.
    pub fn runtime_url(&self) -> Url {
        with_scheme(&self.url, &self.store.scheme)
    }

    pub(crate) fn log_folder(&self) -> Path {
        self.prefix.clone().join("_delta_log")
    }

    pub(crate) fn entry_path(&self, version: u64) -> Path {
        self.log_folder().join(format!("{version:020}.json"))
    }

    /// Where a data file lies, given its path as the log spells it.
    pub(crate) fn file_path(&self, logged: &str) -> Result<Path> {
        let unreadable = |error| self.damaged(format!("its log names the file {logged}: {error}"));
        if !(logged.contains("://") || logged.starts_with("file:") || logged.starts_with('/')) {
            let relative = percent_decode_str(logged).decode_utf8_lossy();
            return Path::parse(format!("{}/{relative}", self.prefix)).map_err(unreadable);
        }
        let host = |url: &Url| url[Position::BeforeUsername..Position::AfterPort].to_owned();
        match self.url.join(logged) {
            Ok(url) if host(&url) == host(&self.url) => Path::from_url_path(url.path()).map_err(unreadable),
            _ => Err(self.unsupported("data files in another store (a shallow clone)")),
        }
    }

    /// A path from the log, as a listing of the table's folder gives it. `None` if it lies elsewhere.
    pub fn listed_path(&self, logged: &str) -> Option<String> {
        let path = self.file_path(logged).ok()?;
        Some(path.prefix_match(&self.prefix)?.map(|part| part.as_ref().to_owned()).join("/"))
    }

    /// The table's folder, if it is on a local disk.
    pub fn local_folder(&self) -> Option<PathBuf> {
        self.url.to_file_path().ok().filter(|_| self.store.is_local())
    }

    pub(crate) fn is_local_file(&self) -> bool {
        self.local_folder().is_some_and(|_| std::path::Path::new(&self.to_string()).is_file())
    }

    /// The store, with paths relative to the table's folder.
    pub fn relative_store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(Arc::clone(&self.store.objects), self.prefix.clone()))
    }

    /// `None` if there is no such object.
    pub async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        self.found(self.store.objects.head(path).await)
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        self.found(async { self.store.objects.get(path).await?.bytes().await }.await)
    }

    pub fn found<T>(&self, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", &error)),
        }
    }

    pub async fn delete(&self, path: &Path) -> Result<()> {
        match self.store.objects.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed("remove a file from", &error)),
        }
    }

    pub fn failed(&self, action: &str, error: &object_store::Error) -> Error {
        Error::storage(&format!("{action} '{self}'"), error)
    }

    pub fn damaged(&self, problem: impl fmt::Display) -> Error {
        Error::damaged_table(self.to_string(), problem.to_string())
    }

    pub fn unsupported(&self, feature: impl fmt::Display) -> Error {
        Error::unsupported_feature(self.to_string(), feature.to_string())
    }

    pub fn changed(&self, change: impl Into<String>, cause: Option<Error>) -> Error {
        Error::table_changed(self.to_string(), change.into(), cause)
    }

    pub fn dropped(&self) -> Error {
        self.changed("it was dropped, or dropped and made again", None)
    }
}

impl fmt::Display for TableRoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.url.to_file_path() {
            Ok(path) if self.url.scheme() == "file" => path.display().to_string(),
            _ => self.url.to_string(),
        };
        f.write_str(text.strip_suffix('/').unwrap_or(&text))
    }
}

impl fmt::Debug for TableRoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({self})")
    }
}
