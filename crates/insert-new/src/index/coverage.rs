//! Which index file (piece) is responsible for which rows of some data files.
//!
//! Writers that race may index a segment twice. The piece with the later name is then responsible. All
//! writers apply this rule, so two of them never each remove the copy that the other relies on.

use std::sync::Arc;

use insert_new_delta::log::DataFile;
use itertools::Itertools;

use super::file::IndexFile;
use super::format::Segment;
use super::keys::IndexKeys;

pub(super) struct Coverage {
    /// One for each piece.
    pub claims: Vec<PieceCoverage>,
    /// One for each file, in the order given.
    pub files: Vec<FileCoverage>,
}

#[derive(Clone)]
pub(super) struct PieceCoverage {
    pub piece: Arc<IndexFile>,
    pub parts: Vec<CoveredSegment>,
}

/// A segment that a piece is responsible for.
#[derive(Clone)]
pub(super) struct CoveredSegment {
    pub segment: Segment,
    /// The index of its data file in `Coverage::files`.
    pub file: usize,
    /// The number that its first row has in the piece.
    pub first: u64,
}

pub(super) struct FileCoverage {
    pub key: String,
    /// `None` if no piece knows the file.
    pub rows: Option<u64>,
    pub segments: Vec<u32>,
}

impl Coverage {
    pub fn new(pieces: Vec<Arc<IndexFile>>, keys: &IndexKeys, files: &[Arc<DataFile>]) -> Self {
        let file_keys = files.iter().map(|file| keys.file_key(file)).collect_vec();
        let places: foldhash::HashMap<&str, usize> = file_keys.iter().map(String::as_str).zip(0..).collect();
        let mut known = vec![(None, Vec::new()); files.len()];
        let claim = |piece: Arc<IndexFile>| {
            let (mut parts, mut first) = (Vec::new(), 0);
            for segment in &piece.description.segments {
                if let Some(&file) = places.get(segment.file.as_str()) {
                    let (rows, segments) = &mut known[file];
                    if *rows.get_or_insert(segment.file_rows) == segment.file_rows
                        && !segments.contains(&segment.number)
                    {
                        segments.push(segment.number);
                        parts.push(CoveredSegment { segment: segment.clone(), file, first });
                    }
                }
                first += segment.len();
            }
            PieceCoverage { piece, parts }
        };
        let claims = pieces.into_iter().sorted_by(|a, b| b.name.cmp(&a.name)).map(claim).collect();
        let file = |(key, (rows, segments))| FileCoverage { key, rows, segments };
        Self { claims, files: file_keys.into_iter().zip(known).map(file).collect() }
    }

    pub fn covered(&self) -> impl Iterator<Item = &FileCoverage> {
        self.files.iter().filter(|file| file.is_complete())
    }
}

impl FileCoverage {
    pub fn is_complete(&self) -> bool {
        self.rows.is_some_and(|rows| self.segments.len() as u64 == Segment::count(rows))
    }
}

impl PieceCoverage {
    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.segment.len()).sum()
    }
}
