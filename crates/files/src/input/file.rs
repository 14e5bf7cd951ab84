//! One file to read: in an object store, copied from a pipe, or in memory.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use ::bytes::Bytes;
use async_trait::async_trait;
use chrono::DateTime;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    self, GetOptions, GetResultPayload, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore,
    coalesce_ranges,
};
use datafusion_insert_new::Result;
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt};
use insert_new_delta::scan::ReadRanges;
use insert_new_listing::{ListedFile, Listing};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::pipes::TempCopy;
use super::text::{Effort, Text, blocking};
use super::{bytes, encoding};
use crate::error::FileError;

/// On a local disk, reading across a larger gap costs more than another call.
const LOCAL_GAP_BYTES: u64 = 16 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    /// The path for messages, in the form in which the user wrote it.
    pub name: String,
    /// Partition values from folder names such as `day=2026-03-01`.
    pub partition: Vec<(String, Option<String>)>,
    /// `None` if only this process can read it.
    address: Option<Address>,
    /// `None` on a worker, until it has connected.
    #[serde(skip)]
    storage: Option<Storage>,
}

/// Where another machine finds the version of a file that was listed.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Address {
    store: String,
    path: String,
    size: u64,
    modified_millis: i64,
    e_tag: Option<String>,
}

impl Address {
    fn is_local(&self) -> bool {
        self.store.starts_with("file:")
    }
}

#[derive(Debug, Clone)]
enum Storage {
    Stored(Arc<dyn ObjectStore>, ObjectMeta),
    TempCopy(TempCopy),
    /// Small, and not compressed.
    Memory(Bytes),
}

impl Input {
    pub fn all_listed(listing: &Listing) -> Vec<Self> {
        listing.files.iter().map(|file| Self::listed(listing, file)).collect()
    }

    pub fn listed(listing: &Listing, file: &ListedFile) -> Self {
        let pair = |folder: &String| {
            let (name, value) = folder.split_once('=')?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            Some((
                percent_decode_str(name).decode_utf8_lossy().into_owned(),
                Some(value).filter(|value| !matches!(value.as_str(), "" | "__HIVE_DEFAULT_PARTITION__")),
            ))
        };
        Self {
            partition: file.parts.iter().rev().skip(1).rev().filter_map(pair).collect(),
            address: Some(Address {
                store: listing.store_url(),
                path: file.meta.location.to_string(),
                size: file.meta.size,
                modified_millis: file.meta.last_modified.timestamp_millis(),
                e_tag: file.meta.e_tag.clone(),
            }),
            ..Self::stored(&file.name, Arc::clone(&listing.store), file.meta.clone())
        }
    }

    pub fn stored(name: &str, store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Self {
        Self::unlisted(name, Storage::Stored(store, meta))
    }

    pub fn piped(name: &str, copy: TempCopy) -> Self {
        Self::unlisted(name, Storage::TempCopy(copy))
    }

    /// `bytes` must be few enough to parse without leaving the caller's thread.
    pub fn in_memory(name: &str, bytes: Bytes) -> Self {
        Self::unlisted(name, Storage::Memory(bytes))
    }

    fn unlisted(name: &str, storage: Storage) -> Self {
        Self { name: name.to_owned(), partition: Vec::new(), address: None, storage: Some(storage) }
    }

    pub fn effort(&self) -> Effort {
        if matches!(self.storage, Some(Storage::Memory(_))) { Effort::Brief } else { Effort::Blocking }
    }

    pub async fn is_compressed(&self) -> Result<bool, FileError> {
        let head = self.read_range(0..self.size().min(bytes::MAGIC_BYTES)).await?;
        Ok(bytes::compression_of(&head).is_compressed())
    }

    pub fn size(&self) -> u64 {
        match &self.storage {
            Some(Storage::Stored(_, meta)) => meta.size,
            Some(Storage::TempCopy(copy)) => copy.size,
            Some(Storage::Memory(bytes)) => bytes.len() as u64,
            None => self.shared_size().unwrap_or(0),
        }
    }

    /// The first eight bytes, or all of a shorter file.
    pub async fn head(&self) -> Result<Bytes, FileError> {
        match self.size().min(8) {
            0 => Ok(Bytes::new()),
            end => Ok(self.read_range(0..end).await?),
        }
    }

    /// Like [`raw`](Self::raw), this fails if the file has changed.
    pub async fn read_range(&self, range: Range<u64>) -> object_store::Result<Bytes> {
        let failed = |source| object_store::Error::Generic { store: "temporary file", source };
        match &self.storage {
            Some(Storage::Stored(store, meta)) => {
                let options = GetOptions {
                    if_match: meta.e_tag.clone(),
                    range: Some(range.into()),
                    ..GetOptions::default()
                };
                store.get_opts(&meta.location, options).await?.bytes().await
            }
            Some(Storage::TempCopy(copy)) => {
                let mut part = copy.starting_at(range.start).take(range.end.saturating_sub(range.start));
                let read = blocking(move || {
                    let mut bytes = Vec::new();
                    part.read_to_end(&mut bytes).map(|_| bytes).map_err(DataFusionError::from)
                });
                read.await.map(Bytes::from).map_err(|error| failed(error.into()))
            }
            Some(Storage::Memory(bytes)) => {
                let end = bytes.len().min(range.end as usize);
                Ok(bytes.slice(end.min(range.start as usize)..end))
            }
            None => Err(failed("a worker cannot read it".into())),
        }
    }

    /// `None` if no other machine can read it.
    pub fn shared_size(&self) -> Option<u64> {
        self.address.as_ref().map(|address| address.size)
    }

    /// `None` for a pipe.
    pub fn as_listed(&self) -> Result<Option<(ObjectStoreUrl, ObjectMeta)>> {
        let Some(Address { store, path, size, modified_millis, e_tag }) = self.address.clone() else {
            return Ok(None);
        };
        let location = Path::parse(path).map_err(DataFusionError::from)?;
        let last_modified = DateTime::from_timestamp_millis(modified_millis).unwrap_or_default();
        Ok(Some((
            ObjectStoreUrl::parse(store)?,
            ObjectMeta { location, size, e_tag, last_modified, version: None },
        )))
    }

    /// A local file's tag holds its inode, which differs between two mounts of it.
    pub fn forget_local_tag(&mut self) {
        self.address.iter_mut().filter(|address| address.is_local()).for_each(|address| address.e_tag = None);
    }

    /// On a worker, looks up the object store that holds the file.
    pub fn connect(&mut self, context: &TaskContext) -> Result<()> {
        if let Some((store, meta)) = self.as_listed()? {
            self.storage = Some(Storage::Stored(context.runtime_env().object_store(store)?, meta));
        }
        Ok(())
    }

    /// Without an `encoding`, the file's first bytes decide between UTF-8 and UTF-16.
    pub async fn open(&self, encoding: Option<&'static Encoding>) -> Result<Text, FileError> {
        let raw = self.raw().await?;
        let effort = self.effort();
        effort.run(move || Ok(Text::new(encoding::decoded(bytes::decompress(raw)?, encoding)?, effort))).await
    }

    /// For a file that is not UTF-8: Windows-1252, or an error if the file looks like something else.
    pub async fn fallback_encoding(&self) -> Result<&'static Encoding, FileError> {
        let raw = self.raw().await?;
        blocking(move || encoding::check_windows_1252(bytes::decompress(raw)?)).await
    }

    /// Opens the version that was listed, and fails if it has changed: the profile holds for no other.
    pub async fn raw(&self) -> Result<bytes::Reader, FileError> {
        let (store, meta) = match &self.storage {
            Some(Storage::Stored(store, meta)) => (store, meta),
            Some(Storage::TempCopy(copy)) => return Ok(Box::new(copy.clone())),
            Some(Storage::Memory(bytes)) => return Ok(Box::new(io::Cursor::new(bytes.clone()))),
            None => return Err(FileError::new("a worker cannot read it")),
        };
        let options = GetOptions { if_match: meta.e_tag.clone(), ..GetOptions::default() };
        Ok(match store.get_opts(&meta.location, options).await?.payload {
            GetResultPayload::File(file, _) => Box::new(file.take(meta.size)),
            GetResultPayload::Stream(stream) => {
                // Fused, because decompressors read again after the end.
                let stream = stream.map_err(io::Error::other).fuse();
                Box::new(SyncIoBridge::new(StreamReader::new(stream)))
            }
        })
    }
}

#[async_trait]
impl ReadRanges for Input {
    async fn read_ranges(&self, ranges: &[Range<u64>]) -> object_store::Result<Vec<Bytes>> {
        let is_remote = self.address.as_ref().is_some_and(|address| !address.is_local());
        let gap = if is_remote { OBJECT_STORE_COALESCE_DEFAULT } else { LOCAL_GAP_BYTES };
        coalesce_ranges(ranges, |range| self.read_range(range), gap).await
    }
}
