//! Fetches a Parquet file's footer, and ranges of it in as few requests as possible.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectStore, ObjectStoreExt};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder,
    ParquetMetaDataReader,
};
use futures::FutureExt;
use futures::future::BoxFuture;

/// Enough for most footers with their page index, and for the whole of a small file.
const TAIL_BYTES: u64 = 128 << 10;

/// A file that can be read at any place.
#[async_trait]
pub trait ReadRanges: fmt::Debug + Send + Sync {
    async fn read_ranges(&self, ranges: &[Range<u64>]) -> object_store::Result<Vec<Bytes>>;
}

#[derive(Debug)]
struct TableFile {
    store: Arc<dyn ObjectStore>,
    path: Path,
}

#[async_trait]
impl ReadRanges for TableFile {
    async fn read_ranges(&self, ranges: &[Range<u64>]) -> object_store::Result<Vec<Bytes>> {
        match ranges {
            [range] => Ok(vec![self.store.get_range(&self.path, range.clone()).await?]),
            _ => self.store.get_ranges(&self.path, ranges).await,
        }
    }
}

#[derive(Debug, Clone)]
pub struct FileBytes {
    file: Arc<dyn ReadRanges>,
    pub(super) size: u64,
    tail: Bytes,
}

impl FileBytes {
    pub async fn open(file: Arc<dyn ReadRanges>, size: u64) -> Result<Self> {
        let tail = file.read_ranges(&[tail_of(size)]).await?.pop().unwrap_or_default();
        Ok(Self { file, size, tail })
    }

    /// Opens a data file, which must have the `size` that the log gives.
    pub(super) async fn open_logged(store: Arc<dyn ObjectStore>, path: Path, size: u64) -> Result<Self> {
        let wanted = tail_of(size);
        match store.get_range(&path, wanted.clone()).await {
            Ok(tail) if tail.len() as u64 == wanted.end - wanted.start => {
                Ok(Self { file: Arc::new(TableFile { store, path }), size, tail })
            }
            // Reading past the end of a truncated file looks like an outage, so check the size.
            Err(error) if store.head(&path).await.map_or(true, |file| file.size == size) => Err(error.into()),
            _ => Err(ParquetError::EOF(format!("it does not have the {size} bytes that the log gives"))),
        }
    }

    pub async fn footer(&mut self, page_index: PageIndexPolicy) -> Result<Arc<ParquetMetaData>> {
        let size = self.size;
        let reader = ParquetMetaDataReader::new().with_page_index_policy(page_index);
        repaired(reader.load_and_finish(self, size).await?).map(Arc::new)
    }

    fn in_tail(&self, range: &Range<u64>) -> Option<Bytes> {
        let start = range.start.checked_sub(self.size - self.tail.len() as u64)? as usize;
        let length = range.end.checked_sub(range.start)? as usize;
        (range.end <= self.size).then(|| self.tail.slice(start..start + length))
    }
}

fn tail_of(size: u64) -> Range<u64> {
    size.saturating_sub(TAIL_BYTES)..size
}

/// Some writers count no rows for the whole file, or give a column without a dictionary one at offset zero.
/// Other readers pass over both, while the `parquet` crate would give no rows, or fail.
fn repaired(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let is_misplaced = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().is_some_and(|at| at <= 0);
    let rows = footer.row_groups().iter().fold(0_i64, |rows, group| rows.saturating_add(group.num_rows()));
    let file = footer.file_metadata();
    if rows == file.num_rows()
        && !footer.row_groups().iter().flat_map(|group| group.columns()).any(is_misplaced)
    {
        return Ok(footer);
    }
    let mut groups = footer.row_groups().to_vec();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).filter(|chunk| is_misplaced(chunk)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaDataBuilder::new(file)
        .set_row_groups(groups)
        .set_column_index(footer.column_index().cloned())
        .set_offset_index(footer.offset_index().cloned())
        .build())
}

impl AsyncFileReader for FileBytes {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move { Ok(self.get_byte_ranges(vec![range]).await?.pop().unwrap_or_default()) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move {
            match ranges.iter().map(|range| self.in_tail(range)).collect() {
                Some(all) => Ok(all),
                None => Ok(self.file.read_ranges(&ranges).await?),
            }
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        self.footer(PageIndexPolicy::Optional).boxed()
    }
}
