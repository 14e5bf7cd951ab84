//! Decompression. The format is detected from the first bytes, not from the file's name.

use std::io::{self, Cursor, Read};

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;

use crate::error::FileError;

pub type Reader = Box<dyn Read + Send>;

pub const WORKBOOK: &str =
    "this is a workbook (Excel or OpenDocument), which cannot be read; save the sheet as CSV";

/// The first `length` bytes, and the reader with those put back.
pub fn peek(mut reader: Reader, length: u64) -> io::Result<(Vec<u8>, Reader)> {
    let mut head = Vec::new();
    reader.by_ref().take(length).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Read::chain(Cursor::new(head), reader))))
}

/// How many of a file's first bytes [`compression_of`] needs.
pub const MAGIC_BYTES: u64 = 10;

pub fn compression_of(head: &[u8]) -> FileCompressionType {
    match head {
        [0x1f, 0x8b, ..] => FileCompressionType::GZIP,
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => FileCompressionType::ZSTD,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => FileCompressionType::XZ,
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => FileCompressionType::BZIP2,
        _ => FileCompressionType::UNCOMPRESSED,
    }
}

pub fn decompress(raw: Reader) -> Result<Reader, FileError> {
    let (head, raw) = peek(raw, MAGIC_BYTES)?;
    let compression = compression_of(&head);
    let (head, reader) = peek(compression.convert_read(raw)?, 8)?;
    let refusal = match head[..] {
        [0xd0, 0xcf, 0x11, 0xe0, ..] => WORKBOOK,
        [b'P', b'K', 3, 4, ..] => {
            "this is an Excel workbook or a zip archive, which cannot be read; save the sheet as CSV, or unzip it"
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => {
            "this is a Parquet file; read it with read_parquet, uncompressed"
        }
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0] | [0xff, 0xff, 0xff, 0xff, ..] => {
            "this is an Arrow file; read it with read_arrow, uncompressed"
        }
        [0x1f, 0x8b, ..] => "this file was compressed twice; unpack it once",
        _ => return Ok(reader),
    };
    Err(FileError::new(refusal))
}
