//! Connects to object stores, and adds durable writes, a check for atomic create, and redaction of secrets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, PutMode, PutPayload};
use deltalake::DeltaTableError;
use deltalake::logstore::{StorageConfig, object_store_factories};
use futures::TryStreamExt;
use insert_new_common::{Error, Result};
use url::Url;

use super::durable::DurableDisk;
use super::options::check_names;
use super::redacted::{Redacted, Secrets};
use super::timeout::RequestTimeout;

#[derive(Debug)]
pub struct Store {
    pub objects: Arc<dyn ObjectStore>,
    /// The scheme under which the session's runtime knows this store.
    pub scheme: String,
    disk: Option<Arc<DurableDisk>>,
    creates_atomically: AtomicBool,
}

impl Store {
    /// Wraps a store of the session. `DurableDisk` replaces the default local store, which never syncs.
    pub(crate) fn registered(objects: Arc<dyn ObjectStore>, scheme: &str, timeout: &RequestTimeout) -> Self {
        let disk = DurableDisk::replacing(objects.as_ref()).map(Arc::new);
        Self {
            objects: match &disk {
                Some(disk) => Arc::clone(disk) as _,
                None => timeout.apply_to(objects),
            },
            scheme: scheme.to_owned(),
            creates_atomically: AtomicBool::new(disk.is_some()),
            disk,
        }
    }

    /// Connects from `options`, which are named as in delta-rs, and then the environment.
    pub fn connect(url: &Url, options: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
        let scheme = url.scheme();
        let factory = Url::parse(&format!("{scheme}://"))
            .ok()
            .and_then(|scheme| object_store_factories().get(&scheme).map(|entry| Arc::clone(entry.value())))
            .ok_or_else(|| {
                Error::invalid_target(format!(
                    "no object store is known for {scheme}://; use s3://, az://, abfss:// or gs:// \
                     (Cargo features s3, azure and gcs), or register a store with the session"
                ))
            })?;
        let secrets = Secrets::among(options);
        let unusable = |error: DeltaTableError| {
            let message = format!("cannot connect to '{url}': {error}; check the store's settings");
            Error::storage_failure(secrets.hide(&message), false)
        };
        let config = StorageConfig::parse_options(options).map_err(unusable)?;
        check_names(scheme, &config)?;
        let store = match scheme {
            #[cfg(feature = "s3")]
            "s3" | "s3a" => super::s3::connect(url, &config),
            _ => factory.parse_url_opts(url, &config).map(|(store, _)| store),
        };
        let store = store.map_err(unusable)?;
        Ok(Arc::new(Redacted::new(store, secrets)))
    }

    pub fn is_local(&self) -> bool {
        self.disk.is_some()
    }

    /// The files of `folder` whose names sort after `offset`. Those in its subfolders may be among them.
    pub(crate) async fn list_after(
        &self,
        folder: &Path,
        offset: String,
    ) -> object_store::Result<Vec<ObjectMeta>> {
        match &self.disk {
            Some(disk) => disk.list_after(folder, offset).await,
            None => {
                self.objects.list_with_offset(Some(folder), &folder.clone().join(offset)).try_collect().await
            }
        }
    }

    /// `None` unless this is the local disk and the file opens.
    pub fn open_on_disk(&self, path: &Path) -> Option<std::fs::File> {
        self.disk.as_ref()?.open(path)
    }

    /// Makes the names in `folders` survive a power cut. Object stores need no such step.
    pub async fn sync(&self, folders: impl IntoIterator<Item = Path>) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.sync_folders(folders).await.map_err(|error| Error::storage("sync the table's folder", &error))
    }

    /// Removes the unfinished files of a killed process that have `run` in their names.
    pub async fn remove_temp_files(&self, folder: &Path, run: &str) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.remove_temp_files(folder, run)
            .await
            .map_err(|error| Error::storage("remove unfinished files", &error))
    }

    pub async fn create_folder(&self, folder: &Path) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.create_folder(folder).await.map_err(|error| Error::storage("create the table's folder", &error))
    }

    /// Whether the store is known to refuse the second of two writers that create one object.
    pub fn creates_atomically(&self) -> bool {
        self.creates_atomically.load(Ordering::Relaxed)
    }

    /// Refuses a store that lets two writers create one object, since it would lose commits.
    /// It creates `probe` twice, and the caller removes it.
    pub async fn require_atomic_create(&self, probe: &Path) -> Result<()> {
        use object_store::Error::{AlreadyExists, NotImplemented, NotSupported};

        let create =
            || self.objects.put_opts(probe, PutPayload::from_static(b"probe"), PutMode::Create.into());
        let second = match create().await {
            Ok(_) => create().await,
            failed => failed,
        };
        match second {
            Err(AlreadyExists { .. }) => {
                self.creates_atomically.store(true, Ordering::Relaxed);
                Ok(())
            }
            Ok(_) | Err(NotImplemented { .. } | NotSupported { .. }) => Err(Error::invalid_target(
                "the store has no atomic create: it ignores or refuses conditional writes, so racing writers \
                 would lose commits. Use a store that honours If-None-Match, and do not disable conditional_put"
                    .into(),
            )),
            Err(error) => Err(Error::storage("write to the table's folder", &error)),
        }
    }
}
