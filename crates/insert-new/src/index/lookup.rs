//! Narrows files down to the rows whose hash is that of a key of the batch.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::keys::Keys;
use insert_new_delta::log::DataFile;
use insert_new_delta::scan::{FileRows, ScanFile};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::coverage::PieceCoverage;
use super::error::IndexFileError;
use super::format::{Block, ROW_MASK};
use super::state::{ATTEMPTS, Index};
use crate::Result;

/// Hashing and sorting a key costs as much as reading several. So a large batch skips the index if
/// pruning has left fewer than `ROWS_PER_KEY` stored rows for each key.
const LARGE_BATCH: usize = 1 << 16;
pub const ROWS_PER_KEY: u64 = 16;
/// Hits that are closer than this are read as one range.
const NEAR_ROWS: u64 = 16;
const PIECES_AT_ONCE: usize = 4;

/// The keys' hashes as entries hold them, sorted.
type Probes = Arc<Vec<u64>>;

impl Index {
    /// Leaves out the files that cannot hold one of `keys`, and keeps the order of the others.
    pub async fn narrow(&self, files: Vec<Arc<DataFile>>, keys: &Keys) -> Vec<ScanFile> {
        let mut rows = vec![None; files.len()];
        if self.context.keys.can_find(keys)
            && let Ok(_reservation) = self.context.budget.files.require(keys.len() * size_of::<u64>())
        {
            for attempt in 1.. {
                let is_stable = self.look_up(&files, keys, &mut rows).await;
                if is_stable || attempt == ATTEMPTS || self.refresh().await.is_err() {
                    break;
                }
            }
        }
        let part = |(file, rows): (_, Option<Vec<_>>)| match rows {
            Some(rows) => (!rows.is_empty()).then_some(ScanFile { file, rows: FileRows::At(rows) }),
            None => Some(ScanFile::whole(file)),
        };
        files.into_iter().zip(rows).filter_map(part).collect()
    }

    /// Fills in `rows` for covered files. False if a piece was merged away, so a retry may cover more.
    async fn look_up(
        &self,
        files: &[Arc<DataFile>],
        keys: &Keys,
        rows: &mut [Option<Vec<Range<u64>>>],
    ) -> bool {
        let coverage = self.coverage(files);
        let covered: u64 = coverage.covered().filter_map(|file| file.rows).sum();
        if coverage.covered().next().is_none()
            || (keys.len() > LARGE_BATCH && covered < ROWS_PER_KEY * keys.len() as u64)
        {
            return true;
        }
        let mut found = coverage.files.iter().map(|file| file.is_complete().then(Vec::new)).collect_vec();
        let is_needed = |claim: &PieceCoverage| claim.parts.iter().any(|part| found[part.file].is_some());
        let claims = coverage.claims.into_iter().filter(is_needed).collect_vec();
        let probes = self.probes(keys);
        let ask = |claim: PieceCoverage| {
            let probes = Arc::clone(&probes);
            async { (hits(&claim, probes).await, claim) }
        };
        let mut answers = stream::iter(claims).map(ask).buffered(PIECES_AT_ONCE);
        let mut is_stable = true;
        while let Some((hits, PieceCoverage { piece, parts })) = answers.next().await {
            match hits {
                Ok(hits) => {
                    for part in parts {
                        let hits = hits.range(part.first as u32..(part.first + part.segment.len()) as u32);
                        self.hits.fetch_add(hits.len(), Relaxed);
                        let positions =
                            hits.map(|hit| u64::from(hit) - part.first + part.segment.rows().start);
                        if let Some(found) = &mut found[part.file] {
                            found.extend(row_ranges(positions));
                        }
                    }
                }
                Err(error) => {
                    parts.iter().for_each(|part| found[part.file] = None);
                    is_stable &= !matches!(error, IndexFileError::Vanished);
                    self.record(piece.name.clone(), Err(error));
                }
            }
        }
        for (rows, mut found) in rows.iter_mut().zip(found).filter_map(|(rows, found)| Some((rows, found?))) {
            found.sort_by_key(|range| range.start);
            *rows = Some(found);
        }
        is_stable
    }

    fn probes(&self, keys: &Keys) -> Probes {
        let mut hashes = self.context.keys.hashes(keys);
        hashes.iter_mut().for_each(|hash| *hash &= !ROW_MASK);
        hashes.sort_unstable();
        hashes.dedup();
        Arc::new(hashes)
    }
}

/// The piece's rows that have one of the hashes.
async fn hits(
    PieceCoverage { piece, .. }: &PieceCoverage,
    probes: Probes,
) -> Result<RoaringBitmap, IndexFileError> {
    let buckets = probes.iter().map(|&hash| piece.layout.bucket_of(hash)).dedup().collect();
    let search = move |block: Block<'_>, found: &mut Vec<u32>| {
        let from_first = &probes[probes.partition_point(|hash| hash < block.hashes.start())..];
        let probes = &from_first[..from_first.partition_point(|hash| hash <= block.hashes.end())];
        let row = |entry: u64| (entry & ROW_MASK) as u32;
        if probes.len() < block.len() {
            found.extend(probes.iter().flat_map(|&hash| block.entries_of(hash)).map(row));
        } else {
            found.extend(
                block.entries().filter(|entry| probes.binary_search(&(entry & !ROW_MASK)).is_ok()).map(row),
            );
        }
    };
    let mut found = piece.visit(buckets, search).await?;
    let mut hits = RoaringBitmap::new();
    while let Some(rows) = found.try_next().await? {
        hits.extend(rows);
    }
    Ok(hits)
}

fn row_ranges(positions: impl Iterator<Item = u64>) -> impl Iterator<Item = Range<u64>> {
    positions
        .map(|row| row..row + 1)
        .coalesce(|a, b| if b.start - a.end < NEAR_ROWS { Ok(a.start..b.end) } else { Err((a, b)) })
}
