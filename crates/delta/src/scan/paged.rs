//! Decodes a row group a page at a time, for when all of its pages would not fit in memory.
//!
//! Parquet's asynchronous reader fetches whole column chunks. Its blocking reader asks for each page
//! as it needs it, at the price of two requests a page.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use insert_new_common::tasks;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::file_bytes::FileBytes;

/// A file for the blocking reader. As a [`Read`], it starts at `position`.
#[derive(Clone)]
pub(super) struct PagedFile {
    bytes: FileBytes,
    position: u64,
    runtime: Handle,
    /// The store's error. The reader passes on only its text, which would look like damage.
    failure: Arc<Mutex<Option<ParquetError>>>,
}

impl PagedFile {
    pub fn new(bytes: FileBytes) -> Self {
        Self { bytes, position: 0, runtime: Handle::current(), failure: Arc::default() }
    }

    /// The batches of a `reader` over a clone of this file.
    pub fn batches(self, reader: ParquetRecordBatchReader) -> BoxStream<'static, Result<RecordBatch>> {
        let next = |(file, mut reader): (Self, ParquetRecordBatchReader)| async move {
            let read = tasks::blocking_on_store(move || (reader.next(), reader)).await;
            let (batch, reader) = read.map_err(|error| ParquetError::External(error.into()))?;
            let batch =
                batch.transpose().map_err(|error| file.failure.lock().take().unwrap_or(error.into()))?;
            Ok(batch.map(|batch| (batch, (file, reader))))
        };
        stream::try_unfold((self, reader), next).boxed()
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.end > self.bytes.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.runtime.block_on(self.bytes.clone().get_bytes(range)).map_err(|error| {
            let text = error.to_string();
            *self.failure.lock() = Some(error);
            io::Error::other(text)
        })
    }
}

impl Length for PagedFile {
    fn len(&self) -> u64 {
        self.bytes.size
    }
}

impl ChunkReader for PagedFile {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> Result<Self::T> {
        Ok(BufReader::new(Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.fetch(start..start.saturating_add(length as u64))?)
    }
}

impl Read for PagedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.len().min(self.position.saturating_add(buffer.len() as u64));
        if end <= self.position {
            return Ok(0);
        }
        self.fetch(self.position..end)?.as_ref().read(buffer).inspect(|read| self.position += *read as u64)
    }
}
