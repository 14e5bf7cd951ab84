//! Chooses the files that could hold a key of the batch, without opening any of them.

use std::sync::Arc;

use itertools::Itertools;

use crate::delta::{Choice, DataFile, FileScan};
use crate::exec::index::Index;
use crate::keys::KeyFilter;

/// By the log's statistics, and then by the index.
pub(super) async fn choose(
    scan: &FileScan,
    index: Option<&Index>,
    files: &[Arc<DataFile>],
    filter: &KeyFilter,
) -> Vec<Choice> {
    // Newest first: a rerun's keys are there, and finding them all ends the scan.
    let candidates = files.iter().rev().filter(|file| scan.needs(file, filter)).cloned().collect_vec();
    match index.filter(|index| index.exists()) {
        Some(index) => index.narrow(candidates, filter.keys()).await,
        None => candidates.into_iter().map(|file| Choice { file, rows: None }).collect(),
    }
}
