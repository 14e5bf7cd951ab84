//! A file's text, cut into chunks of whole records.

use std::io::Read;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream, StreamExt};
use insert_new_common::memory::MemoryShare;

use super::bytes::Reader;
use super::lines::{count_lines, last_line_end};
use crate::error::FileError;

pub const CHUNK_BYTES: usize = 1 << 20;
/// The memory that working on a chunk takes, with its fields and columns, as a multiple of its text.
pub const CHUNK_COST: usize = 4;
const MAX_RECORD_BYTES: usize = 64 << 20;
const SAMPLE_BYTES: usize = 64 << 10;
pub const MAX_SAMPLE_BYTES: usize = 8 << 20;
const SAMPLE_LINES: usize = 100;

/// Where work on a text runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// On the caller's thread: the text is in memory, and a hand-over would cost more than the work.
    Brief,
    Blocking,
}

impl Effort {
    pub async fn run<T: Send + 'static, E: From<DataFusionError> + Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        match self {
            Self::Brief => work(),
            Self::Blocking => blocking(work).await,
        }
    }
}

pub struct Text {
    reader: Reader,
    pub effort: Effort,
    has_ended: bool,
    /// Bytes read but not yet returned in a chunk. They start at `line` and `offset`.
    pending: Vec<u8>,
    line: u64,
    offset: u64,
}

pub struct Sample<'a> {
    pub text: &'a str,
    /// Whether the sample is the entire file.
    pub is_whole: bool,
}

pub struct Chunk {
    bytes: Vec<u8>,
    /// The line on which it starts.
    pub line: u64,
    pub line_ends: u64,
    /// Its byte offset in the decoded text.
    pub offset: u64,
    pub is_last: bool,
}

/// How many chunks are in flight: one for each core to parse and one being read, as far as they fit in `memory`.
pub fn chunk_concurrency(config: &SessionConfig, memory: &MemoryShare) -> usize {
    (memory.limit() / (CHUNK_COST * CHUNK_BYTES)).clamp(1, config.target_partitions() + 1)
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn text(&self) -> Result<&str, FileError> {
        validate_utf8(&self.bytes, self.line)
    }
}

fn validate_utf8(bytes: &[u8], line: u64) -> Result<&str, FileError> {
    str::from_utf8(bytes)
        .map_err(|error| FileError::Encoding { line: line + count_lines(&bytes[..error.valid_up_to()]) })
}

impl Text {
    pub(super) fn new(reader: Reader, effort: Effort) -> Self {
        Self { reader, effort, has_ended: false, pending: Vec::new(), line: 1, offset: 0 }
    }

    /// Runs `work` where it may block, and hands the reader back.
    pub async fn run_blocking<T: Send + 'static>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<T, FileError> + Send + 'static,
    ) -> Result<(Self, T), FileError> {
        self.effort.run(move || work(&mut self).map(|result| (self, result))).await
    }

    /// Peeks at enough lines to detect the layout, plus `skipped` more. A very long line is truncated.
    pub fn sample(&mut self, skipped: usize) -> Result<Sample<'_>, FileError> {
        let is_empty = |byte: &&u8| byte.is_ascii_whitespace() || b",;|".contains(byte);
        let lines = |bytes: &[u8]| count_lines(&bytes[bytes.iter().take_while(is_empty).count()..]) as usize;
        self.fill(SAMPLE_BYTES)?;
        while !self.has_ended
            && self.pending.len() < MAX_SAMPLE_BYTES
            && lines(&self.pending) < SAMPLE_LINES.saturating_add(skipped)
        {
            self.fill(self.pending.len() * 2)?;
        }
        let characters = || self.pending.iter().rposition(u8::is_ascii).map_or(0, |at| at + 1);
        let end = if self.has_ended {
            self.pending.len()
        } else {
            last_line_end(&self.pending).unwrap_or_else(characters)
        };
        let text = validate_utf8(&self.pending[..end], self.line)?;
        Ok(Sample { text, is_whole: self.has_ended })
    }

    /// The text from byte `start` on, in chunks of about `size` bytes. The last one may be empty.
    /// `whole_records_len` gives the length of the whole records at the start of a slice.
    pub fn chunks(
        self,
        start: usize,
        whole_records_len: impl Fn(&[u8]) -> usize + Clone + Send + 'static,
        size: usize,
    ) -> BoxStream<'static, Result<Chunk, FileError>> {
        let next = move |text: Option<Self>| {
            let whole_records_len = whole_records_len.clone();
            async move {
                let Some(text) = text else { return Ok(None) };
                let (text, chunk) =
                    text.run_blocking(move |text| text.next_chunk(start, whole_records_len, size)).await?;
                let rest = (!chunk.is_last).then_some(text);
                Ok(Some((chunk, rest)))
            }
        };
        stream::try_unfold(Some(self), next).boxed()
    }

    fn next_chunk(
        &mut self,
        start: usize,
        whole_records_len: impl Fn(&[u8]) -> usize,
        mut size: usize,
    ) -> Result<Chunk, FileError> {
        if self.offset == 0 {
            self.fill(start)?;
            self.take(start.min(self.pending.len()));
        }
        loop {
            self.fill(size)?;
            let seen = &self.pending[..size.min(self.pending.len())];
            match if self.has_ended && seen.len() == self.pending.len() {
                seen.len()
            } else {
                whole_records_len(seen)
            } {
                0 if self.pending.is_empty() => return Ok(self.take(0)),
                0 if size >= MAX_RECORD_BYTES => {
                    let message = format!(
                        "the row that starts here is longer than the limit of {} MiB; look for a quote or a \
                         bracket that is never closed, or split the row",
                        MAX_RECORD_BYTES >> 20
                    );
                    return Err(FileError::at(self.line, message));
                }
                0 => size = (size * 2).min(MAX_RECORD_BYTES),
                length => return Ok(self.take(length)),
            }
        }
    }

    fn take(&mut self, length: usize) -> Chunk {
        let rest = self.pending.split_off(length);
        let bytes = std::mem::replace(&mut self.pending, rest);
        let chunk = Chunk {
            line: self.line,
            line_ends: count_lines(&bytes),
            offset: self.offset,
            is_last: self.has_ended && self.pending.is_empty(),
            bytes,
        };
        self.line += chunk.line_ends;
        self.offset += length as u64;
        chunk
    }

    fn fill(&mut self, size: usize) -> Result<(), FileError> {
        let missing = size.saturating_sub(self.pending.len());
        if missing > 0 && !self.has_ended {
            if self.effort == Effort::Blocking {
                self.pending.reserve_exact(missing);
            }
            let read = self.reader.by_ref().take(missing as u64).read_to_end(&mut self.pending);
            self.has_ended = read? < missing;
        }
        Ok(())
    }
}

pub async fn blocking<T: Send + 'static, E: From<DataFusionError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    let joined = SpawnedTask::spawn_blocking(work).join_unwind().await;
    joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}
