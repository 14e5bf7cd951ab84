//! Builds an index file (a piece) from sorted runs of entries, read from data files or older pieces.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::keys::Keys;
use insert_new_common::memory::Reservation;
use insert_new_common::tasks;
use insert_new_delta::log::DataFile;
use insert_new_delta::scan::OpenFile;
use itertools::Itertools;

use super::context::IndexContext;
use super::coverage::{FileCoverage, PieceCoverage};
use super::error::IndexFileError;
use super::format::{Block, Description, Layout, MAX_ROWS, ROW_MASK, Segment};
use super::listing::receipt_of;
use crate::Result;

/// Footers fetched ahead of the readers.
const FILES_AHEAD: usize = 8;
/// The buckets that one task sorts and encodes. Their entries fit the processor's cache.
const STRIPE_BUCKETS: usize = 128;

/// The entries of some segments, sorted, with rows numbered from zero.
pub(super) struct Run {
    segments: Vec<Segment>,
    entries: Vec<u64>,
    _reservation: Reservation,
}

impl Run {
    fn with_room_for(index: &IndexContext, segments: Vec<Segment>) -> Result<Self> {
        let rows = segments.iter().map(Segment::len).sum::<u64>() as usize;
        let _reservation = index.budget.keys.require(rows * size_of::<u64>())?;
        Ok(Self { segments, entries: Vec::with_capacity(rows), _reservation })
    }

    pub fn rows(&self) -> u64 {
        self.entries.len() as u64
    }
}

impl IndexContext {
    /// How many rows a piece may have, to be made within the memory limit. Half of the share is left
    /// for the runs that are read meanwhile.
    pub(super) fn capacity(&self) -> u64 {
        MAX_ROWS.min((self.budget.keys.limit() / 2 / size_of::<u64>()) as u64)
    }

    /// A run for each segment of `files` that is not yet indexed. An unreadable file gives an error instead.
    pub(super) fn read_files(
        self: &Arc<Self>,
        files: Vec<(Arc<DataFile>, FileCoverage)>,
    ) -> BoxStream<'static, Result<Run>> {
        let scan = Arc::clone(&self.scan);
        let index = Arc::clone(self);
        let open = move |(file, known): (Arc<DataFile>, FileCoverage)| {
            let scan = Arc::clone(&scan);
            tasks::join(SpawnedTask::spawn(async move {
                let rows = scan.open(&file).await?;
                let numbers =
                    (0..Segment::count(rows.count()) as u32).filter(|n| !known.segments.contains(n));
                let segment = |number| Segment { file: known.key.clone(), file_rows: rows.count(), number };
                Ok(stream::iter(numbers.map(|number| Ok((rows.clone(), segment(number)))).collect_vec()))
            }))
        };
        let read = move |segment: Result<(Arc<OpenFile>, Segment)>| {
            let index = Arc::clone(&index);
            tasks::join(SpawnedTask::spawn(async move { index.read_segment(segment?).await }))
        };
        stream::iter(files)
            .map(open)
            .buffered(FILES_AHEAD)
            .try_flatten()
            .map(read)
            .buffered(self.cores + 1)
            .boxed()
    }

    async fn read_segment(&self, (rows, segment): (Arc<OpenFile>, Segment)) -> Result<Run> {
        let splits = rows.splits_at(&[segment.rows()], &[]);
        let expected = segment.len();
        let mut run = Run::with_room_for(self, vec![segment])?;
        for split in splits {
            let mut batches = split.read(&self.budget.files)?;
            while let Some(batch) = batches.try_next().await? {
                let hashes = self.keys.hashes(&Keys::new(batch.columns())?).into_iter().zip(run.rows()..);
                run.entries.extend(hashes.map(|(hash, row)| hash & !ROW_MASK | row));
            }
        }
        if run.rows() != expected {
            return Err(rows.miscounted());
        }
        run.entries.sort_unstable();
        Ok(run)
    }

    /// Reads the entries of the segments that a piece is responsible for.
    pub(super) async fn read_piece(
        &self,
        PieceCoverage { piece, parts }: &PieceCoverage,
    ) -> Result<Run, IndexFileError> {
        let mut run = Run::with_room_for(self, parts.iter().map(|part| part.segment.clone()).collect())?;
        // Each part's rows, and how many rows before them are left out.
        let mut kept = Vec::<(Range<u64>, u64)>::new();
        let mut rows = 0;
        for part in parts {
            match kept.last_mut().filter(|(before, _)| before.end == part.first) {
                Some((before, _)) => before.end += part.segment.len(),
                None => kept.push((part.first..part.first + part.segment.len(), part.first - rows)),
            }
            rows += part.segment.len();
        }
        let renumber = move |block: Block<'_>, entries: &mut Vec<u64>| {
            entries.extend(block.entries().filter_map(|entry| {
                let row = entry & ROW_MASK;
                let (rows, left_out) = kept.get(kept.partition_point(|(rows, _)| rows.end <= row))?;
                rows.contains(&row).then(|| entry - left_out)
            }));
        };
        let mut read = piece.visit((0..piece.layout.buckets()).collect(), renumber).await?;
        while let Some(entries) = read.try_next().await? {
            run.entries.extend(entries);
        }
        if run.rows() == rows && run.entries.is_sorted() {
            Ok(run)
        } else {
            Err(IndexFileError::Damaged("does not match its description"))
        }
    }

    /// Stores `runs` as the piece `name`, with its receipt.
    pub(super) async fn write_piece(&self, name: &str, table_version: u64, runs: Vec<Run>) -> Result<()> {
        let layout = Layout::for_rows(runs.iter().map(Run::rows).sum());
        let runs = Arc::new(runs);
        let encode = |first: usize| {
            let runs = Arc::clone(&runs);
            let buckets = first..layout.buckets().min(first + STRIPE_BUCKETS);
            tasks::join(SpawnedTask::spawn(async move { Ok(encode_stripe(layout, &runs, buckets)) }))
        };
        let stripes = stream::iter((0..layout.buckets()).step_by(STRIPE_BUCKETS));
        let mut stripes = stripes.map(encode).buffered(4 * self.cores);
        let mut file = self.folder.create(name);
        let mut directory = Vec::new();
        while let Some((blocks, slots)) = stripes.try_next().await? {
            file.write(blocks.into()).await?;
            directory.extend(slots);
        }
        let description = Description {
            table_id: self.table_id.clone(),
            table_version,
            columns: self.keys.columns().cloned().collect(),
            bucket_bits: layout.bucket_bits,
            directory_checksum: crc32fast::hash(&directory),
            segments: runs.iter().flat_map(|run| run.segments.iter().cloned()).collect(),
        };
        directory.extend(description.encode());
        file.write(directory.into()).await?;
        file.finish().await?;
        self.folder.put(&receipt_of(name), bytes::Bytes::new()).await
    }
}

fn encode_stripe(layout: Layout, runs: &[Run], buckets: Range<usize>) -> (Vec<u8>, Vec<u8>) {
    let (mut entries, mut before, mut first_row) = (Vec::new(), 0, 0);
    for run in runs {
        let start_of = |bucket| run.entries.partition_point(|&entry| layout.bucket_of(entry) < bucket);
        let within = start_of(buckets.start)..start_of(buckets.end);
        before += within.start;
        entries.extend(run.entries[within].iter().map(|entry| entry + first_row));
        first_row += run.rows();
    }
    entries.sort_unstable();
    layout.encode(buckets, &entries, before)
}
