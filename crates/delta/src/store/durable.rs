//! The local disk, with writes that survive a power cut.
//!
//! A file is written under a temporary name, synced, given its real name, and then its folder is
//! synced. So a name never points at missing bytes. Reads go to `object_store`'s own local store.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// How many files a session has open at once for footers, log entries and other short reads.
const MAX_OPEN_READS: usize = 16;
const SMALL_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct DurableDisk {
    plain: LocalFileSystem,
    reads: Semaphore,
}

impl DurableDisk {
    /// A replacement for `store`, if that is the plain local file system.
    pub fn replacing(store: &dyn ObjectStore) -> Option<Self> {
        // A store cannot be downcast, but it does describe itself.
        Some(Self { plain: LocalFileSystem::new(), reads: Semaphore::new(MAX_OPEN_READS) })
            .filter(|disk| disk.plain.to_string() == store.to_string())
    }

    pub fn open(&self, path: &Path) -> Option<File> {
        File::open(self.plain.path_to_filesystem(path).ok()?).ok()
    }

    pub async fn create_folder(&self, folder: &Path) -> Result<()> {
        let folder = self.plain.path_to_filesystem(folder)?;
        blocking(move || fs::create_dir_all(folder)).await
    }

    /// The files right in `folder` whose names sort after `offset`.
    /// The store's own listing builds a path for every file before it compares it, which is slow in a long log.
    pub async fn list_after(&self, folder: &Path, offset: String) -> Result<Vec<ObjectMeta>> {
        let on_disk = self.plain.path_to_filesystem(folder)?;
        let names = blocking(move || {
            let entries = match fs::read_dir(on_disk) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
                entries => entries?,
            };
            let names = entries.map(|entry| Ok(entry?.file_name().into_string().unwrap_or_default()));
            names.filter_ok(|name| *name > offset && !name.contains('#')).collect()
        });
        // A folder is not found, and nor is a file that has gone meanwhile.
        let describe = async |name: String| match self.plain.head(&folder.clone().join(name)).await {
            Err(Error::NotFound { .. }) => Ok(None),
            described => described.map(Some),
        };
        let described = stream::iter(names.await?).map(describe).buffered(MAX_OPEN_READS);
        described.try_filter_map(future::ok).try_collect().await
    }

    /// Removes temporary files with `text` in their names. Listings hide them, so this walks the disk.
    pub async fn remove_temp_files(&self, folder: &Path, text: &str) -> Result<()> {
        let mut folders = vec![self.plain.path_to_filesystem(folder)?];
        let text = text.to_owned();
        let remove = move || {
            while let Some(folder) = folders.pop() {
                for entry in fs::read_dir(folder)? {
                    let entry = entry?;
                    let name = entry.file_name().to_string_lossy().into_owned();
                    if entry.file_type()?.is_dir() {
                        folders.push(entry.path());
                    } else if name.contains(&text) && name.contains(".parquet#") {
                        fs::remove_file(entry.path())?;
                    }
                }
            }
            Ok(())
        };
        blocking(remove).await
    }

    pub async fn sync_folders(&self, folders: impl IntoIterator<Item = Path>) -> Result<()> {
        let files = folders.into_iter().map(|folder| self.plain.path_to_filesystem(&folder.join("_")));
        let files = files.collect::<Result<Vec<_>>>()?;
        blocking(move || files.iter().try_for_each(|file| sync_folder_of(file))).await
    }
}

/// A file under its temporary name, which goes away when this is dropped.
#[derive(Debug)]
struct TempFile {
    file: Mutex<File>,
    temporary: PathBuf,
    destination: PathBuf,
}

impl TempFile {
    fn create(destination: PathBuf) -> io::Result<Self> {
        // Listings hide names that end in '#' and digits.
        let mut temporary = destination.clone().into_os_string();
        temporary.push(format!("#{}", rand::random::<u64>()));
        if let Some(folder) = destination.parent() {
            // Callers take `AlreadyExists` for a lost commit race, so report this as something else.
            fs::create_dir_all(folder).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
                _ => error,
            })?;
        }
        Ok(Self { file: Mutex::new(File::create_new(&temporary)?), temporary: temporary.into(), destination })
    }

    fn write(&self, offset: u64, payload: &PutPayload) -> io::Result<()> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(offset))?;
        payload.iter().try_for_each(|bytes| file.write_all(bytes))?;
        file.sync_data()
    }

    fn publish(&self, mode: &PutMode) -> io::Result<PutResult> {
        match mode {
            PutMode::Create => fs::hard_link(&self.temporary, &self.destination)?,
            PutMode::Overwrite => fs::rename(&self.temporary, &self.destination)?,
            PutMode::Update(_) => return Err(io::ErrorKind::Unsupported.into()),
        }
        sync_folder_of(&self.destination)?;
        Ok(PutResult { e_tag: None, version: None })
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        // After a rename there is nothing to remove.
        let _ = fs::remove_file(&self.temporary);
    }
}

fn sync_folder_of(file: &std::path::Path) -> io::Result<()> {
    let Some(folder) = file.parent().filter(|_| cfg!(unix)) else { return Ok(()) };
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some file systems cannot sync a folder, and a folder above the table may be unreadable.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Error::AlreadyExists { path: String::new(), source: error.into() },
        _ => Error::Generic { store: "disk", source: error.into() },
    })
}

#[derive(Debug)]
struct Upload {
    temp: Arc<TempFile>,
    written: u64,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let temp = Arc::clone(&self.temp);
        let offset = self.written;
        self.written += payload.content_length() as u64;
        Box::pin(blocking(move || temp.write(offset, &payload)))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let temp = Arc::clone(&self.temp);
        blocking(move || temp.publish(&PutMode::Overwrite)).await
    }

    async fn abort(&mut self) -> Result<()> {
        let temporary = self.temp.temporary.clone();
        blocking(move || fs::remove_file(temporary)).await
    }
}

impl fmt::Display for DurableDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DurableDisk")
    }
}

#[async_trait]
impl ObjectStore for DurableDisk {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let destination = self.plain.path_to_filesystem(location)?;
        blocking(move || {
            let temp = TempFile::create(destination)?;
            temp.write(0, &payload)?;
            temp.publish(&options.mode)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let destination = self.plain.path_to_filesystem(location)?;
        let temp = blocking(move || TempFile::create(destination)).await?;
        Ok(Box::new(Upload { temp: Arc::new(temp), written: 0 }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let is_range = options.range.is_some();
        let is_head = options.head;
        let _permit = self.reads.acquire().await;
        let found = self.plain.get_opts(location, options).await?;
        if is_head || !(is_range || found.meta.size <= SMALL_FILE_BYTES) {
            return Ok(found);
        }
        // Read now, so that the file is closed before the permit is returned.
        let (meta, range, attributes) = (found.meta.clone(), found.range.clone(), found.attributes.clone());
        let payload = GetResultPayload::Stream(stream::iter([Ok(found.bytes().await?)]).boxed());
        Ok(GetResult { payload, meta, range, attributes })
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let _permit = self.reads.acquire().await;
        self.plain.get_ranges(location, ranges).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.plain.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.plain.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.plain.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.plain.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.plain.copy_opts(from, to, options).await
    }
}
