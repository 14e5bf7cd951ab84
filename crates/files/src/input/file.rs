//! One file to read, in an object store or copied from a pipe.

use std::io::{self, Read};
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, GetOptions, GetResultPayload, ObjectMeta, ObjectStore};
use datafusion_insert_new::Result;
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt};
use insert_new_listing::{ListedFile, Listing};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::pipes::TempCopy;
use super::text::{Text, blocking};
use super::{bytes, encoding};
use crate::error::FileError;

pub const CHANGED: &str =
    "the file changed while it was being read; wait until it is complete, and run the statement again";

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
    e_tag: Option<String>,
}

#[derive(Debug, Clone)]
enum Storage {
    Stored(Arc<dyn ObjectStore>, ObjectMeta),
    TempCopy(TempCopy),
}

impl Input {
    pub fn listed(listing: &Listing) -> Vec<Self> {
        let pair = |folder: &String| {
            let (name, value) = folder.split_once('=')?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            Some((
                name.to_owned(),
                Some(value).filter(|value| !matches!(value.as_str(), "" | "__HIVE_DEFAULT_PARTITION__")),
            ))
        };
        let input = |file: &ListedFile| Self {
            partition: file.parts.iter().rev().skip(1).rev().filter_map(pair).collect(),
            address: Some(Address {
                store: listing.store_url(),
                path: file.meta.location.to_string(),
                size: file.meta.size,
                e_tag: file.meta.e_tag.clone(),
            }),
            ..Self::stored(&file.name, Arc::clone(&listing.store), file.meta.clone())
        };
        listing.files.iter().map(input).collect()
    }

    pub fn stored(name: &str, store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Self {
        Self {
            name: name.to_owned(),
            partition: Vec::new(),
            address: None,
            storage: Some(Storage::Stored(store, meta)),
        }
    }

    pub fn piped(name: &str, copy: TempCopy) -> Self {
        Self {
            name: name.to_owned(),
            partition: Vec::new(),
            address: None,
            storage: Some(Storage::TempCopy(copy)),
        }
    }

    /// `None` if no other machine can read it.
    pub fn shared_size(&self) -> Option<u64> {
        self.address.as_ref().map(|address| address.size)
    }

    /// On a worker, looks up the object store that holds the file.
    pub fn connect(&mut self, context: &TaskContext) -> Result<()> {
        let Some(Address { store, path, size, e_tag }) = self.address.clone() else { return Ok(()) };
        let store = context.runtime_env().object_store(ObjectStoreUrl::parse(store)?)?;
        let location = Path::parse(path).map_err(DataFusionError::from)?;
        let meta = ObjectMeta { location, size, e_tag, last_modified: Default::default(), version: None };
        self.storage = Some(Storage::Stored(store, meta));
        Ok(())
    }

    /// Without an `encoding`, the file's first bytes decide between UTF-8 and UTF-16.
    pub async fn open(&self, encoding: Option<&'static Encoding>) -> Result<Text, FileError> {
        let raw = self.raw().await?;
        blocking(move || Ok(Text::new(encoding::decoded(bytes::decompress(raw)?, encoding)?))).await
    }

    /// For a file that is not UTF-8: Windows-1252, or an error if the file looks like something else.
    pub async fn fallback_encoding(&self) -> Result<&'static Encoding, FileError> {
        let raw = self.raw().await?;
        blocking(move || encoding::check_windows_1252(bytes::decompress(raw)?)).await
    }

    /// Opens the version that was listed, and fails if it has changed: the profile holds for no other.
    async fn raw(&self) -> Result<bytes::Reader, FileError> {
        let (store, meta) = match &self.storage {
            Some(Storage::Stored(store, meta)) => (store, meta),
            Some(Storage::TempCopy(copy)) => return Ok(Box::new(copy.clone())),
            None => return Err(FileError::new("a worker cannot read it")),
        };
        let options = GetOptions { if_match: meta.e_tag.clone(), ..GetOptions::default() };
        match store.get_opts(&meta.location, options).await.map(|result| result.payload) {
            Ok(GetResultPayload::File(file, _)) => Ok(Box::new(file.take(meta.size))),
            Ok(GetResultPayload::Stream(stream)) => {
                // Fused, because decompressors read again after the end.
                let stream = stream.map_err(io::Error::other).fuse();
                Ok(Box::new(SyncIoBridge::new(StreamReader::new(stream))))
            }
            Err(object_store::Error::Precondition { .. }) => Err(FileError::new(CHANGED)),
            Err(error) => Err(io::Error::other(error).into()),
        }
    }
}
