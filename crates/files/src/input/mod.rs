//! From a file or a pipe to ranges of bytes, or to chunks of UTF-8 that hold whole records.
//!
//! Text is read, decompressed, decoded and split sequentially, which is cheap. The chunks are then parsed
//! in parallel.

mod bytes;
mod encoding;
mod file;
mod lines;
mod pipes;
mod text;

pub use self::bytes::WORKBOOK;
pub use self::file::Input;
pub use self::lines::{count_lines, last_line_end, line_end};
pub use self::pipes::{Pipes, TempCopy};
pub use self::text::{
    CHUNK_BYTES, CHUNK_COST, Chunk, Effort, MAX_SAMPLE_BYTES, Sample, Text, chunk_concurrency,
};
