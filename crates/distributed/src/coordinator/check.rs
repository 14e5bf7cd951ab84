//! Checks the batch against the table's files. The shards choose the rows, and each row is read once.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::ScanCounts;
use datafusion_insert_new::resolved::{Pass, ResolvedInsert};
use insert_new_common::divide::split_ranges;
use insert_new_common::rows::RowSet;
use insert_new_delta::log::DataFile;
use itertools::Itertools;

use super::group::WorkerGroup;
use crate::nodes::WorkerScanExec;
use crate::protocol::{Blob, ChosenRows, Route, RowSource, WorkerRequest};

pub struct Check<'a> {
    pub group: &'a WorkerGroup,
    pub insert: &'a ResolvedInsert,
    /// Increases with each check, so that a worker can reject a late task of an abandoned one.
    pub number: u32,
    pub files: &'a [Arc<DataFile>],
    /// How many files each worker reads at once.
    pub readers: usize,
}

#[derive(Default)]
pub struct PassResult {
    pub found_any: bool,
    pub read: ScanCounts,
    pub rows_by_worker: Vec<u64>,
}

impl Check<'_> {
    pub async fn pass(&self, pass: Pass) -> Result<PassResult> {
        let wanted = self.choose(pass).await?;
        if wanted.is_empty() {
            return Ok(PassResult::default());
        }
        let sizes = wanted.iter().map(|(_, rows, _)| rows.len()).collect_vec();
        let stored = |(item, ranks): (usize, std::ops::Range<u64>)| {
            let (file, rows, _) = &wanted[item];
            let mut rows = rows.clone();
            rows.remove_biggest(rows.len() - ranks.end);
            rows.remove_smallest(ranks.start);
            Blob::of_rows(rows).map(|rows| RowSource::Stored {
                pass,
                file: self.files[*file].add.without_stats(),
                rows,
            })
        };
        let workers = self.group.size();
        let schema = self.insert.scan(pass).schema();
        let splits = split_ranges(&sizes, workers * self.readers).into_iter();
        let splits = splits.map(|split| split.into_iter().map(stored).collect()).collect::<Result<_>>()?;

        let rows = Arc::new(WorkerScanExec::new(Arc::clone(&schema), splits, workers));
        let request = WorkerRequest::Probe { check: self.number, pass };
        let probed = self.group.shuffle::<bool>(rows, Route::Stored, &schema, &request).await?;
        let bytes = wanted.iter().map(|(.., bytes)| bytes).sum();
        Ok(PassResult {
            found_any: probed.answers.contains(&true),
            read: ScanCounts { files: wanted.len(), rows: probed.sent.iter().sum(), bytes },
            rows_by_worker: probed.sent,
        })
    }

    /// Each file that any shard wants rows of, with those rows and about how many bytes they are.
    async fn choose(&self, pass: Pass) -> Result<Vec<(usize, RowSet, u64)>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let files = self.files.iter().map(|file| file.add.clone()).collect();
        let choices: Vec<Vec<ChosenRows>> =
            self.group.ask_all(&WorkerRequest::Choose { check: self.number, pass, files }).await?;
        let mut wanted = BTreeMap::<usize, (RowSet, u64)>::new();
        for choice in choices.into_iter().flatten() {
            let (rows, bytes) = wanted.entry(choice.file).or_default();
            *rows |= choice.rows.rows()?;
            *bytes = choice.bytes.max(*bytes);
        }
        Ok(wanted.into_iter().map(|(file, (rows, bytes))| (file, rows, bytes)).collect())
    }
}
