//! Reads Arrow's IPC format, as a file or as a stream.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use datafusion::error::DataFusionError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::{MemoryShare, own_bytes};
use insert_new_common::rows::{MAX_BATCH_BYTES, slices};
use insert_new_common::tasks::blocking_on_store;
use tokio::runtime::Handle;

use super::{Description, StoredRows, StoredType};
use crate::error::FileError;
use crate::input::Input;

/// A file's batches can be of any size.
const BATCH_ROWS: usize = 8192;

pub async fn describe(input: &Input) -> Result<Description, FileError> {
    let (reader, first) = Reader::open(input).await?.next().await?;
    let column = |field: &FieldRef| {
        let stored = StoredType {
            data_type: field.data_type().clone(),
            is_nullable: field.is_nullable(),
            is_all_null: first.is_none(),
            is_uuid: field.extension_type_name() == Some("arrow.uuid")
                && *field.data_type() == DataType::FixedSizeBinary(16),
            is_int96: false,
        };
        (field.name().clone(), stored)
    };
    let columns = reader.schema().fields.iter().map(column).collect();
    Ok(Description { columns, rows: first.map_or(0, |batch| batch.num_rows() as u64) })
}

/// `columns` are positions in the file, ascending.
pub async fn read(
    input: &Input,
    columns: Vec<usize>,
    memory: MemoryShare,
) -> Result<BoxStream<'static, Result<StoredRows, FileError>>, FileError> {
    let batches = stream::try_unfold(Reader::open(input).await?, |reader| async {
        reader.next().await.map(|(reader, batch)| batch.map(|batch| (batch, reader)))
    });
    let mut first = 0;
    let mut cut = move |batch: RecordBatch| {
        let reservation = memory.reserve_up_to(own_bytes(&batch));
        let rows = |batch: RecordBatch| {
            let positions = first..first + batch.num_rows() as u64;
            first = positions.end;
            Ok(StoredRows { batch, positions: vec![positions], rounded: Vec::new() })
        };
        let slices = slices(batch.project(&columns).map_err(invalid)?, BATCH_ROWS, MAX_BATCH_BYTES);
        Ok::<_, FileError>(
            reservation.hold_for(stream::iter(slices.into_iter().map(rows).collect::<Vec<_>>())),
        )
    };
    Ok(batches.map(move |batch| cut(batch?)).try_flatten().boxed())
}

fn invalid(error: ArrowError) -> FileError {
    match error {
        ArrowError::IoError(_, cause) => FileError::Io(cause),
        other => FileError::Decoding("Arrow", other.into()),
    }
}

/// Runs `decode` on a blocking thread. Arrow panics on some damaged files.
async fn decoding<T: Send + 'static>(
    decode: impl FnOnce() -> Result<T, ArrowError> + Send + 'static,
) -> Result<T, FileError> {
    let damaged = |_| Err(ArrowError::IpcError("its parts do not fit together".into()));
    let decoded = blocking_on_store(move || catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(damaged));
    decoded.await.map_err(DataFusionError::from)?.map_err(invalid)
}

enum Reader {
    File(Box<FileReader<Seekable>>),
    Stream(Box<StreamReader<BufReader<Box<dyn Read + Send>>>>),
}

impl Reader {
    async fn open(input: &Input) -> Result<Self, FileError> {
        let head = input.head().await?;
        if head.starts_with(b"ARROW1") {
            let file = Seekable { input: input.clone(), position: 0, runtime: Handle::current() };
            return decoding(|| Ok(Self::File(FileReader::try_new(file, None)?.into()))).await;
        }
        // Arrow would take the first four bytes of any other file for a length.
        if !head.starts_with(&[0xff; 4]) {
            return Err(FileError::Decoding("Arrow", "it does not start as one".into()));
        }
        let stream = input.raw().await?;
        decoding(|| Ok(Self::Stream(StreamReader::try_new_buffered(stream, None)?.into()))).await
    }

    fn schema(&self) -> SchemaRef {
        match self {
            Self::File(reader) => reader.schema(),
            Self::Stream(reader) => reader.schema(),
        }
    }

    /// The next batch that has rows.
    async fn next(mut self) -> Result<(Self, Option<RecordBatch>), FileError> {
        let has_rows =
            |batch: &Result<RecordBatch, _>| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0);
        decoding(move || {
            let batch = match &mut self {
                Self::File(reader) => reader.find(has_rows).transpose()?,
                Self::Stream(reader) => match reader.find(has_rows).transpose()? {
                    None if reader.get_mut().read(&mut [0])? > 0 => {
                        return Err(ArrowError::IpcError("more follows the end of its stream".into()));
                    }
                    batch => batch,
                },
            };
            Ok((self, batch))
        })
        .await
    }
}

/// An input as a blocking reader that can seek.
struct Seekable {
    input: Input,
    position: u64,
    runtime: Handle,
}

impl Read for Seekable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let range = self.position..self.input.size().min(self.position.saturating_add(buffer.len() as u64));
        if range.is_empty() {
            return Ok(0);
        }
        let bytes = self.runtime.block_on(self.input.read_range(range)).map_err(io::Error::other)?;
        bytes.as_ref().read(buffer).inspect(|read| self.position += *read as u64)
    }
}

impl Seek for Seekable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.input.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.position)
    }
}
