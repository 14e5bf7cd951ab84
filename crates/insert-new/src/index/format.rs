//! The bytes of a piece, as docs/index.md specifies them.
//!
//! ```text
//! entries       sorted; a bucket's entries share their leading bits, and form its block
//! directory     for each bucket, where its block ends and the block's checksum
//! description   JSON: whose rows these are, and the directory's checksum
//! trailer       the format's version, and the checksum of description and trailer
//! ```
//!
//! Each part's checksum is stored in the next part, so a block that passes is the one that was written.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keys::IndexedColumn;
use crate::Result;

pub(super) const FORMAT_VERSION: u32 = 1;
const MAGIC: &[u8; 4] = b"INIX";
const TRAILER_BYTES: usize = 16;
const SLOT_BYTES: u64 = 8;

/// An entry is the leading 40 bits of a key's hash, and then its row's number within the piece.
pub(super) const MAX_ROWS: u64 = 1 << 24;
pub(super) const ROW_MASK: u64 = MAX_ROWS - 1;
pub(super) const SEGMENT_ROWS: u64 = 1 << 20;
const BLOCK_ROWS: u64 = 256;

/// Up to [`SEGMENT_ROWS`] consecutive rows of a data file, so that no file is too large for a piece.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Segment {
    pub file: String,
    #[serde(rename = "rows")]
    pub file_rows: u64,
    #[serde(rename = "segment")]
    pub number: u32,
}

impl Segment {
    /// An empty file has one segment, so that it can be covered too.
    pub fn count(file_rows: u64) -> u64 {
        file_rows.div_ceil(SEGMENT_ROWS).max(1)
    }

    /// Its rows' positions in the file.
    pub fn rows(&self) -> Range<u64> {
        let start = u64::from(self.number) * SEGMENT_ROWS;
        start..self.file_rows.min(start + SEGMENT_ROWS)
    }

    pub fn len(&self) -> u64 {
        self.rows().end - self.rows().start
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Description {
    pub table_id: String,
    /// A version of the table in which all these files were live.
    pub table_version: u64,
    pub columns: Vec<IndexedColumn>,
    pub bucket_bits: u32,
    pub directory_checksum: u32,
    /// The piece's rows are numbered through these, in order.
    pub segments: Vec<Segment>,
}

/// Why the end of a file gives no description.
#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Damaged(&'static str),
    Newer(u32),
}

impl Description {
    /// With the trailer.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.extend((bytes.len() as u32).to_le_bytes());
        bytes.extend(FORMAT_VERSION.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes.extend(MAGIC);
        bytes
    }

    /// How many of a file's last bytes [`decode`](Self::decode) needs, given some of them.
    pub fn encoded_len(tail: &[u8], size: u64) -> Result<usize, Unreadable> {
        let trailer = tail.last_chunk::<TRAILER_BYTES>().filter(|trailer| trailer.ends_with(MAGIC));
        let length = trailer.map(|trailer| u64::from(word(trailer, 0)) + TRAILER_BYTES as u64);
        let length = length.filter(|&length| length <= size);
        length.map(|length| length as usize).ok_or(Unreadable::Damaged("is cut short, or its end is corrupt"))
    }

    /// `tail` is the end of a file of `size` bytes.
    pub fn decode(tail: &[u8], size: u64) -> Result<(Self, Layout), Unreadable> {
        let length = Self::encoded_len(tail, tail.len() as u64)?;
        let encoded = &tail[tail.len() - length..];
        let (json, trailer) = encoded.split_at(length - TRAILER_BYTES);
        if crc32fast::hash(&encoded[..length - 8]) != word(trailer, 2) {
            return Err(Unreadable::Damaged("has a description that fails its checksum"));
        }
        if word(trailer, 1) > FORMAT_VERSION {
            return Err(Unreadable::Newer(word(trailer, 1)));
        }
        let with_layout = |description: Self| {
            let layout = description.layout()?;
            (layout.directory().end + length as u64 == size).then_some((description, layout))
        };
        let decoded = serde_json::from_slice(json).ok().and_then(with_layout);
        decoded.ok_or(Unreadable::Damaged("does not match its description"))
    }

    fn layout(&self) -> Option<Layout> {
        let rows = |s: &Segment| (u64::from(s.number) < Segment::count(s.file_rows)).then(|| s.len());
        let rows = self.segments.iter().map(rows).sum::<Option<u64>>()?;
        (rows <= MAX_ROWS && self.bucket_bits <= 24).then_some(Layout { rows, bucket_bits: self.bucket_bits })
    }
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Layout {
    pub rows: u64,
    pub bucket_bits: u32,
}

impl Layout {
    pub fn for_rows(rows: u64) -> Self {
        Self { rows, bucket_bits: rows.div_ceil(BLOCK_ROWS).next_power_of_two().ilog2() }
    }

    pub fn buckets(self) -> usize {
        1 << self.bucket_bits
    }

    pub fn bucket_of(self, entry: u64) -> usize {
        entry.checked_shr(64 - self.bucket_bits).unwrap_or(0) as usize
    }

    /// The bytes of an entry that are stored. Its bucket implies the others.
    pub fn width(self) -> usize {
        8 - self.bucket_bits as usize / 8
    }

    pub fn directory(self) -> Range<u64> {
        let start = self.rows * self.width() as u64;
        start..start + self.buckets() as u64 * SLOT_BYTES
    }

    /// The blocks of `buckets`, and their part of the directory. `entries` are sorted and all lie in
    /// those buckets, and `before` entries lie in earlier ones.
    pub fn encode(self, buckets: Range<usize>, mut entries: &[u64], mut before: usize) -> (Vec<u8>, Vec<u8>) {
        let mut blocks = Vec::with_capacity(entries.len() * self.width() + 8);
        let mut slots = Vec::new();
        for bucket in buckets {
            let (own, rest) = entries.split_at(entries.partition_point(|&e| self.bucket_of(e) == bucket));
            let start = blocks.len();
            for entry in own {
                blocks.extend(entry.to_le_bytes());
                blocks.truncate(blocks.len() - (8 - self.width()));
            }
            (entries, before) = (rest, before + own.len());
            slots.extend((before as u32).to_le_bytes());
            slots.extend(crc32fast::hash(&blocks[start..]).to_le_bytes());
        }
        (blocks, slots)
    }
}

#[derive(Debug)]
pub(super) struct Directory {
    layout: Layout,
    slots: Bytes,
}

impl Directory {
    /// `None` if it is corrupt.
    pub fn new(layout: Layout, slots: Bytes, checksum: u32) -> Option<Self> {
        let is_whole = slots.len() as u64 == layout.buckets() as u64 * SLOT_BYTES;
        let directory =
            (is_whole && crc32fast::hash(&slots) == checksum).then_some(Self { layout, slots })?;
        let mut starts = (0..=layout.buckets()).map(|bucket| directory.start(bucket));
        let end = starts.try_fold(0, |before, start| (before <= start).then_some(start));
        (end == Some(layout.directory().start)).then_some(directory)
    }

    /// Where in the file a bucket's block lies.
    pub fn place(&self, bucket: usize) -> Range<u64> {
        self.start(bucket)..self.start(bucket + 1)
    }

    fn start(&self, bucket: usize) -> u64 {
        let entries = bucket.checked_sub(1).map_or(0, |before| word(&self.slots, 2 * before));
        u64::from(entries) * self.layout.width() as u64
    }

    /// `None` unless `bytes` are the bucket's block as it was written.
    pub fn verify<'a>(&self, bucket: usize, bytes: &'a [u8]) -> Option<Block<'a>> {
        let is_intact = crc32fast::hash(bytes) == word(&self.slots, 2 * bucket + 1);

        let bits = self.layout.bucket_bits;
        let least = (bucket as u64).checked_shl(64 - bits).unwrap_or(0);
        is_intact.then_some(Block {
            bytes,
            width: self.layout.width(),
            hashes: least..=least | u64::MAX >> bits,
        })
    }
}

/// The entries of one bucket, which have passed their checksum.
pub(super) struct Block<'a> {
    bytes: &'a [u8],
    width: usize,
    pub hashes: std::ops::RangeInclusive<u64>,
}

impl Block<'_> {
    pub fn len(&self) -> usize {
        self.bytes.len() / self.width
    }

    #[inline]
    fn entry(&self, index: usize) -> u64 {
        let rest = &self.bytes[index * self.width..];
        let stored = match rest.first_chunk() {
            Some(word) => u64::from_le_bytes(*word) & (u64::MAX >> (64 - 8 * self.width)),
            None => rest[..self.width].iter().rev().fold(0, |entry, &byte| entry << 8 | u64::from(byte)),
        };
        self.hashes.start() | stored
    }

    pub fn entries(&self) -> impl Iterator<Item = u64> {
        (0..self.len()).map(|index| self.entry(index))
    }

    /// The entries of `hash`, whose row bits are zero.
    pub fn entries_of(&self, hash: u64) -> impl Iterator<Item = u64> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.entry(middle) < hash { low = middle + 1 } else { high = middle }
        }
        (low..self.len()).map(|index| self.entry(index)).take_while(move |entry| entry & !ROW_MASK == hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checked-in fixture has too few buckets to cover this.
    #[test]
    fn an_entry_is_stored_without_the_bytes_that_its_bucket_implies() {
        let entry = 0x0102_0304_0506_0708;
        for (bucket_bits, bucket, stored) in [
            (7, 0, &[8, 7, 6, 5, 4, 3, 2, 1][..]),
            (9, 2, &[8, 7, 6, 5, 4, 3, 2]),
            (16, 0x0102, &[8, 7, 6, 5, 4, 3]),
        ] {
            let layout = Layout { rows: 1, bucket_bits };
            let (blocks, slots) = layout.encode(0..layout.buckets(), &[entry], 0);
            assert_eq!(blocks, stored);
            let checksum = crc32fast::hash(&slots);
            let directory = Directory::new(layout, slots.into(), checksum).unwrap();
            assert_eq!(directory.place(bucket), 0..stored.len() as u64);
            assert!(directory.verify(bucket, &blocks).unwrap().entries_of(entry & !ROW_MASK).eq([entry]));
        }
    }
}
