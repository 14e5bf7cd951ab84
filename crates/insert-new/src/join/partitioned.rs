//! Reads the stored keys once for a batch whose keys are in many slices, by scattering them to disk as well.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use insert_new_common::keys::Keys;
use insert_new_common::memory::{MemoryShare, own_bytes};
use insert_new_common::spill::{SpillBuffer, SpillBufferWriter};
use insert_new_delta::scan::{FileRows, ScanFile};
use itertools::Itertools;
use parking_lot::Mutex;

use super::snapshot_side::{SnapshotSide, WantedRows};
use crate::Result;

/// The stored rows that any slice wants, by the number of their file.
#[derive(Default)]
pub struct WantedByAny(BTreeMap<i64, WantedRows>);

impl WantedByAny {
    pub fn add(&mut self, wanted: Vec<WantedRows>) {
        let join = |one: Range<u64>, next: Range<u64>| match next.start <= one.end {
            true => Ok(one.start..one.end.max(next.end)),
            false => Err((one, next)),
        };
        for mut more in wanted.into_iter().filter(|wanted| !wanted.rows.is_empty()) {
            let known = self.0.remove(&more.file.number).map(|known| known.rows).unwrap_or_default();
            more.rows =
                known.into_iter().chain(more.rows).sorted_by_key(|rows| rows.start).coalesce(join).collect();
            self.0.insert(more.file.number, more);
        }
    }

    pub fn rows(&self) -> u64 {
        self.0.values().flat_map(|wanted| &wanted.rows).map(|rows| rows.end - rows.start).sum()
    }

    /// Reads them, and gives those of each slice. `None` if they take more than `max_bytes`.
    pub async fn scatter(
        self,
        stored: &SnapshotSide,
        slices: usize,
        max_bytes: usize,
        share: &MemoryShare,
    ) -> Result<Option<Vec<SpillBuffer>>> {
        let bytes = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&bytes);
        let disk = share.nothing();
        let writers: Arc<[_]> = (0..slices).map(|_| Mutex::new(SpillBufferWriter::new(&disk))).collect();
        let shared = Arc::clone(&writers);
        let scatter = move |batch: RecordBatch| {
            let size = own_bytes(&batch);
            if counted.fetch_add(size, Relaxed) + size > max_bytes {
                return Ok(false);
            }
            let hashes = Keys::new(batch.columns())?.hashes();
            for (writer, rows) in shared.iter().zip(rows_by_slice(hashes.into_iter().enumerate(), slices)) {
                let part = take_record_batch(&batch, &rows)?;
                writer.lock().push(part)?;
            }
            Ok(true)
        };
        let part = |WantedRows { file, rows, .. }| ScanFile { file, rows: FileRows::At(rows) };
        stored.read(self.0.into_values().map(part).collect(), None, scatter).await?;
        if bytes.load(Relaxed) > max_bytes {
            return Ok(None);
        }
        let finish = |writer: &Mutex<_>| {
            std::mem::replace(&mut *writer.lock(), SpillBufferWriter::new(&disk)).finish()
        };
        writers.iter().map(finish).try_collect().map(Some)
    }
}

/// Deals rows, each with the hash of its key, to `slices`.
pub fn rows_by_slice(
    hashes: impl Iterator<Item = (usize, u64)>,
    slices: usize,
) -> impl Iterator<Item = UInt32Array> {
    let mut members = vec![Vec::new(); slices];
    for (row, hash) in hashes {
        // The hash table uses the lowest and the highest bits, so slices use the middle.
        members[(hash >> 32) as usize % (1 << 24) % slices].push(row as u32);
    }
    members.into_iter().map(UInt32Array::from)
}
