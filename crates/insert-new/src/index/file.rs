//! Reads a piece: its description, and then just the blocks that are asked for.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, StreamExt, stream};
use insert_new_common::tasks;

use super::context::IndexContext;
use super::error::IndexFileError;
use super::folder::ListedIndexFile;
use super::format::{Block, Description, Directory, Layout};
use crate::Result;

/// Enough for most descriptions, and for the whole of a small piece.
pub(super) const TAIL_BYTES: u64 = 64 << 10;

/// Limits for coalescing blocks into reads.
struct ReadLimits {
    /// The most bytes between two blocks that are cheaper to read than to skip.
    gap: u64,
    /// About how many bytes one task reads.
    job: u64,
    /// How many reads one task makes.
    reads: usize,
}

/// A job fits the processor's cache.
const ON_DISK: ReadLimits = ReadLimits { gap: 4 << 10, job: 256 << 10, reads: usize::MAX };
/// A request costs about as much as a megabyte, and requests should run at once.
const ON_STORE: ReadLimits = ReadLimits { gap: 1 << 20, job: 2 << 20, reads: 1 };
const REQUESTS_AT_ONCE: usize = 16;

pub(super) struct IndexFile {
    pub name: String,
    pub size: u64,
    pub description: Description,
    pub layout: Layout,
    context: Arc<IndexContext>,
    /// The end of the file, kept only if it holds more than the description.
    tail: Bytes,
}

/// The buckets that one task visits, and the ranges of the file that hold them.
#[derive(Default)]
struct Job {
    buckets: Vec<usize>,
    ranges: Vec<Range<u64>>,
    bytes: u64,
}

impl IndexFile {
    pub async fn open(
        context: Arc<IndexContext>,
        ListedIndexFile { name, size, .. }: ListedIndexFile,
    ) -> Result<Arc<Self>, IndexFileError> {
        let last = async |bytes: u64| match bytes.min(size) {
            0 => Ok(Bytes::new()),
            bytes => Ok::<_, IndexFileError>(context.read(&name, &[size - bytes..size; 1]).await?.remove(0)),
        };
        let mut tail = last(TAIL_BYTES).await?;
        let needed = Description::encoded_len(&tail, size)?;
        if needed > tail.len() {
            tail = last(needed as u64).await?;
        }
        let (description, layout) = Description::decode(&tail, size)?;
        let names = description.columns.iter().map(|column| &column.name);
        if description.table_id != context.table_id {
            return Err(IndexFileError::Damaged("belongs to another table"));
        }
        if !names.eq(context.keys.columns().map(|column| &column.name)) {
            return Err(IndexFileError::Damaged("belongs to an index on other columns"));
        }
        if !context.keys.hash_like(&description.columns) {
            return Err(IndexFileError::Retyped { table_version: description.table_version });
        }
        let tail = if size - (tail.len() as u64) <= layout.directory().start { tail } else { Bytes::new() };
        Ok(Arc::new(Self { name, size, description, layout, context, tail }))
    }

    /// Calls `visit` with the block of each of `buckets`, which ascend, on several cores. Gives what
    /// the calls found, in order. A block that fails its checksum gives an error in their place.
    pub async fn visit<T: Send + 'static>(
        self: &Arc<Self>,
        buckets: Vec<usize>,
        visit: impl Fn(Block<'_>, &mut Vec<T>) + Send + Sync + 'static,
    ) -> Result<impl Stream<Item = Result<Vec<T>, IndexFileError>>, IndexFileError> {
        let slots = self.read(&[self.layout.directory()]).await?.remove(0);
        let directory = Directory::new(self.layout, slots, self.description.directory_checksum);
        let directory =
            Arc::new(directory.ok_or(IndexFileError::Damaged("has a directory that fails its checksum"))?);
        let (limits, at_once) = match self.context.folder.is_local() {
            true => (ON_DISK, 4 * self.context.cores),
            false => (
                ON_STORE,
                (self.context.budget.files.limit() / 2 / ON_STORE.job as usize).min(REQUESTS_AT_ONCE),
            ),
        };
        let jobs = jobs(&directory, buckets, &limits);
        let piece = Arc::clone(self);
        let visit = Arc::new(visit);
        let start = move |job| {
            let piece = Arc::clone(&piece);
            let directory = Arc::clone(&directory);
            let visit = Arc::clone(&visit);
            tasks::join(SpawnedTask::spawn(async move { Ok(piece.run(job, &directory, &*visit).await) }))
        };
        Ok(stream::iter(jobs).map(start).buffered(at_once.max(1)).map(|done| done?))
    }

    async fn run<T>(
        &self,
        job: Job,
        directory: &Directory,
        visit: &impl Fn(Block<'_>, &mut Vec<T>),
    ) -> Result<Vec<T>, IndexFileError> {
        let _reservation = self.context.budget.files.require(job.bytes as usize)?;
        let read = self.read(&job.ranges).await?;
        let mut found = Vec::new();
        for bucket in job.buckets {
            let place = directory.place(bucket);
            let at = job.ranges.partition_point(|range| range.end < place.end);
            let offset = |position: u64| (position - job.ranges[at].start) as usize;
            let block = directory.verify(bucket, &read[at][offset(place.start)..offset(place.end)]);
            visit(block.ok_or(IndexFileError::Damaged("has a block that fails its checksum"))?, &mut found);
        }
        Ok(found)
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, IndexFileError> {
        let start = self.size - self.tail.len() as u64;
        let in_tail = |range: &Range<u64>| {
            Some(self.tail.slice(range.start.checked_sub(start)? as usize..(range.end - start) as usize))
        };
        match ranges.iter().map(in_tail).collect() {
            Some(all) => Ok(all),
            None => self.context.read(&self.name, ranges).await,
        }
    }
}

impl IndexContext {
    async fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, IndexFileError> {
        let read = self.folder.read(name, ranges).await?.ok_or(IndexFileError::Vanished)?;
        if !read.iter().map(|bytes| bytes.len() as u64).eq(ranges.iter().map(|range| range.end - range.start))
        {
            return Err(IndexFileError::Damaged("is cut short"));
        }
        self.bytes_read.fetch_add(read.iter().map(Bytes::len).sum(), Relaxed);
        Ok(read)
    }
}

fn jobs(directory: &Directory, buckets: Vec<usize>, limits: &ReadLimits) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    // An empty block need not be read: the directory's checksum already proves that it is empty.
    for bucket in buckets.into_iter().filter(|&bucket| !directory.place(bucket).is_empty()) {
        let place = directory.place(bucket);
        let is_near = |range: &Range<u64>| place.start - range.end <= limits.gap;
        let has_room = |job: &Job| {
            job.bytes < limits.job
                && (job.ranges.len() < limits.reads || job.ranges.last().is_some_and(is_near))
        };
        let mut job = jobs.pop_if(|job| has_room(job)).unwrap_or_default();
        let before = job.ranges.pop_if(|range| is_near(range)).unwrap_or(place.start..place.start);
        job.bytes += place.end - before.end;
        job.ranges.push(before.start..place.end);
        job.buckets.push(bucket);
        jobs.push(job);
    }
    jobs
}
