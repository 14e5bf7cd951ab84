//! Reads a data file's live rows without a filter: for a query, or for another machine's keys.

use std::ops::Range;
use std::sync::Arc;

use super::{FileScan, OpenFile, Piece, live_rows};
use crate::Result;
use crate::delta::DataFile;

impl FileScan {
    /// The row groups that start within `bytes` of the file's size, taking all rows as equally large.
    pub async fn pieces_within(
        self: Arc<Self>,
        file: Arc<DataFile>,
        bytes: Range<u64>,
    ) -> Result<Vec<Piece>> {
        let (open, deleted) = self.open_live(&file).await?;
        let groups = open.metadata.metadata().row_groups();
        let all_rows: u128 = groups.iter().map(|group| group.num_rows() as u128).sum();
        let (mut pieces, mut first_row) = (Vec::new(), 0);
        for (group, description) in groups.iter().enumerate() {
            let rows = description.num_rows() as usize;
            let start = || (u128::from(first_row) * u128::from(file.size()) / all_rows) as u64;
            if rows > 0 && bytes.contains(&start()) {
                pieces.extend(open.split(group, live_rows(&deleted, first_row, rows)));
            }
            first_row += rows as u64;
        }
        Ok(pieces)
    }

    /// `rows` are ascending stretches of physical rows.
    pub async fn pieces_at(
        self: Arc<Self>,
        file: Arc<DataFile>,
        rows: Vec<Range<u64>>,
    ) -> Result<Vec<Piece>> {
        let (open, deleted) = self.open_live(&file).await?;
        Ok(open.pieces_at(&rows, &deleted))
    }

    /// The file, and the rows that its deletion vector hides.
    pub(super) async fn open_live(
        self: &Arc<Self>,
        file: &Arc<DataFile>,
    ) -> Result<(Arc<OpenFile>, Vec<u64>)> {
        let deleted = match file.add.deletion_vector.clone() {
            Some(vector) => self.table.deleted_rows(vector).await?,
            None => Vec::new(),
        };
        Ok((self.open(file).await.map_err(|error| self.blame(file, error))?, deleted))
    }
}
