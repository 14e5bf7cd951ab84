//! Fetches ranges of a Parquet file in as few requests as possible.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use futures::FutureExt;
use futures::future::BoxFuture;

/// Enough for most footers with their page index, and for the whole of a small file.
const TAIL_BYTES: u64 = 128 << 10;

#[derive(Debug, Clone)]
pub(crate) struct FileBytes {
    store: Arc<dyn ObjectStore>,
    path: Path,
    size: u64,
    tail: Bytes,
}

impl FileBytes {
    pub async fn open(
        store: Arc<dyn ObjectStore>,
        path: Path,
        size: u64,
    ) -> Result<(Self, Arc<ParquetMetaData>)> {
        let wanted = size.saturating_sub(TAIL_BYTES)..size;
        let tail = match store.get_range(&path, wanted.clone()).await {
            Ok(tail) if tail.len() as u64 == wanted.end - wanted.start => tail,
            // Reading past the end of a truncated file looks like an outage, so check the size.
            Err(error) if store.head(&path).await.map_or(true, |file| file.size == size) => {
                return Err(error.into());
            }
            _ => {
                return Err(ParquetError::EOF(format!(
                    "it does not have the {size} bytes that the log gives"
                )));
            }
        };
        let mut file = Self { store, path, size, tail };
        let footer = file.get_metadata(None).await?;
        Ok((file, footer))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn in_tail(&self, range: &Range<u64>) -> Option<Bytes> {
        let start = range.start.checked_sub(self.size - self.tail.len() as u64)? as usize;
        let length = range.end.checked_sub(range.start)? as usize;
        (range.end <= self.size).then(|| self.tail.slice(start..start + length))
    }
}

impl AsyncFileReader for FileBytes {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            match self.in_tail(&range) {
                Some(bytes) => Ok(bytes),
                None => Ok(self.store.get_range(&self.path, range).await?),
            }
        }
        .boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move {
            match ranges.iter().map(|range| self.in_tail(range)).collect() {
                Some(all) => Ok(all),
                None => Ok(self.store.get_ranges(&self.path, &ranges).await?),
            }
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let size = self.size;
        let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        async move { Ok(Arc::new(reader.load_and_finish(self, size).await?)) }.boxed()
    }
}
