//! One pass over some of the table's files: the shards choose rows, and each is read just once.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::crew::Crew;
use super::protocol::{Choice, Order};
use super::{Blob, Route, Rows, cut};
use crate::Result;
use crate::delta::{DataFile, PortableFile};
use crate::exec::Load;
use crate::exec::join::{Pass, Read};
use crate::exec::nodes::LanesExec;
use crate::exec::rows::RowSet;

pub(super) struct Check<'a> {
    pub crew: &'a Crew,
    pub load: &'a Load,
    /// Counts up, so that a worker can tell a late task of a check that was given up.
    pub number: u32,
    pub files: &'a [Arc<DataFile>],
    /// How many files each worker reads at once.
    pub readers: usize,
}

#[derive(Default)]
pub(super) struct Passed {
    pub found_any: bool,
    pub read: Read,
    pub rows_by_worker: Vec<u64>,
}

impl Check<'_> {
    pub async fn pass(&self, pass: Pass) -> Result<Passed> {
        let wanted = self.choose(pass).await?;
        if wanted.is_empty() {
            return Ok(Passed::default());
        }
        let sizes = wanted.iter().map(|(_, rows, _)| rows.len()).collect_vec();
        let stored = |(item, ranks): (usize, std::ops::Range<u64>)| {
            let (file, rows, _) = &wanted[item];
            let mut rows = rows.clone();
            rows.remove_biggest(rows.len() - ranks.end);
            rows.remove_smallest(ranks.start);
            Blob::of_rows(rows).map(|rows| Rows::Stored {
                pass,
                file: PortableFile::bare(&self.files[*file]),
                rows,
            })
        };
        let (workers, schema) = (self.crew.size(), self.load.scan(&pass.columns(self.load)).schema());
        let lanes = cut(&sizes, workers * self.readers).into_iter();
        let lanes = lanes.map(|lane| lane.into_iter().map(stored).collect()).collect::<Result<_>>()?;

        let (rows, order) = (
            Arc::new(LanesExec::new(Arc::clone(&schema), lanes, workers)),
            Order::Probe { check: self.number, pass },
        );
        let probed = self.crew.shuffle::<bool>(rows, Route::Stored, &schema, &order).await?;
        let bytes = wanted.iter().map(|(.., bytes)| bytes).sum();
        Ok(Passed {
            found_any: probed.answers.contains(&true),
            read: Read { files: wanted.len(), rows: probed.sent.iter().sum(), bytes },
            rows_by_worker: probed.sent,
        })
    }

    /// Each file that any shard wants rows of, with those rows and about how many bytes they are.
    async fn choose(&self, pass: Pass) -> Result<Vec<(usize, RowSet, u64)>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let files = self.files.iter().map(|file| PortableFile::of(file)).collect();
        let choices: Vec<Vec<Choice>> =
            self.crew.ask_all(&Order::Choose { check: self.number, pass, files }).await?;
        let mut wanted = BTreeMap::<usize, (RowSet, u64)>::new();
        for choice in choices.into_iter().flatten() {
            let (rows, bytes) = wanted.entry(choice.file).or_default();
            *rows |= choice.rows.rows()?;
            *bytes = choice.bytes.max(*bytes);
        }
        Ok(wanted.into_iter().map(|(file, (rows, bytes))| (file, rows, bytes)).collect())
    }
}
