//! A place that holds, or will hold, a Delta table.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::Snapshot;
use super::lake::with_scheme;
use super::store::Store;
use crate::{Error, Result};

pub(crate) struct Table {
    /// Ends in a slash.
    pub url: Url,
    pub(super) root: Path,
    pub(super) store: Arc<Store>,
    /// The last snapshot read. It is verified against the log before each use.
    pub(super) cached: Mutex<Option<Arc<Snapshot>>>,
}

impl Table {
    pub(super) fn new(url: &Url, store: Arc<Store>) -> Result<Self> {
        let root = Path::from_url_path(url.path())
            .map_err(|error| Error::invalid_target(format!("'{url}' cannot hold a table: {error}")))?;
        let mut url = url.clone();
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(Self { url, root, store, cached: Mutex::default() })
    }

    /// The URL under which the session's runtime finds this table's store.
    pub fn runtime_url(&self) -> Url {
        with_scheme(&self.url, &self.store.scheme)
    }

    pub(super) fn log_folder(&self) -> Path {
        self.root.clone().join("_delta_log")
    }

    pub(super) fn entry_path(&self, version: u64) -> Path {
        self.log_folder().join(format!("{version:020}.json"))
    }

    /// Where a data file lies, given its path as the log spells it.
    pub(super) fn file_path(&self, logged: &str) -> Result<Path> {
        let unreadable = |error| self.damaged(format!("its log names the file {logged}: {error}"));
        if !(logged.contains("://") || logged.starts_with("file:") || logged.starts_with('/')) {
            let relative = percent_decode_str(logged).decode_utf8_lossy();
            return Path::parse(format!("{}/{relative}", self.root)).map_err(unreadable);
        }
        let host = |url: &Url| url[Position::BeforeUsername..Position::AfterPort].to_owned();
        match self.url.join(logged) {
            Ok(url) if host(&url) == host(&self.url) => Path::from_url_path(url.path()).map_err(unreadable),
            _ => Err(self.unsupported("data files in another store (a shallow clone)")),
        }
    }

    /// `None` if there is no such object.
    pub(super) async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        self.found(self.store.objects.head(path).await)
    }

    /// `None` if there is no such object.
    pub(super) async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        self.found(async { self.store.objects.get(path).await?.bytes().await }.await)
    }

    pub(super) fn found<T>(&self, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", &error)),
        }
    }

    pub(super) async fn delete(&self, path: &Path) -> Result<()> {
        match self.store.objects.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed("remove a file from", &error)),
        }
    }

    pub(super) fn failed(&self, action: &str, error: &object_store::Error) -> Error {
        Error::storage(&format!("{action} '{self}'"), error)
    }

    pub(super) fn damaged(&self, problem: impl fmt::Display) -> Error {
        Error::DamagedTable { table: self.to_string(), problem: problem.to_string() }
    }

    pub fn unsupported(&self, feature: impl fmt::Display) -> Error {
        Error::UnsupportedFeature { table: self.to_string(), feature: feature.to_string() }
    }

    pub fn changed(&self, change: impl Into<String>, cause: Option<Error>) -> Error {
        Error::TableChanged { table: self.to_string(), change: change.into(), cause: cause.map(Box::new) }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.url.to_file_path() {
            Ok(path) if self.url.scheme() == "file" => path.display().to_string(),
            _ => self.url.to_string(),
        };
        f.write_str(text.strip_suffix('/').unwrap_or(&text))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({self})")
    }
}
