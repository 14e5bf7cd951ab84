//! Reads a data file's rows by their physical positions, which is how an index knows them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::parquet::arrow::arrow_reader::RowSelection;

use super::{BATCH_ROWS, FileScan, OpenFile, Piece, live_rows};
use crate::Result;
use crate::delta::DataFile;

/// All rows of a file, even those that a deletion vector hides: a RESTORE can bring them back.
#[derive(Debug, Clone)]
pub(crate) struct PhysicalRows(Arc<OpenFile>);

impl FileScan {
    pub async fn physical_rows(self: Arc<Self>, file: Arc<DataFile>) -> Result<PhysicalRows> {
        self.open(&file).await.map(PhysicalRows).map_err(|error| self.blame(&file, error))
    }
}

impl PhysicalRows {
    pub fn count(&self) -> u64 {
        self.0.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as u64).sum()
    }

    /// The pieces that give `rows`, in order.
    pub fn pieces(&self, rows: Range<u64>) -> Vec<Piece> {
        self.0.pieces_at(&[rows], &[])
    }

    pub fn miscounted(&self) -> crate::Error {
        let path = &self.0.file.add.path;
        self.0.scan.table.damaged(format!("its data file {path} lacks rows that its footer counts"))
    }
}

impl OpenFile {
    pub(super) fn pieces_at(self: &Arc<Self>, wanted: &[Range<u64>], deleted: &[u64]) -> Vec<Piece> {
        let (mut pieces, mut first) = (Vec::new(), 0);
        for (group, description) in self.metadata.metadata().row_groups().iter().enumerate() {
            let (rows, end) = (description.num_rows() as usize, first + description.num_rows() as u64);
            let from_first = &wanted[wanted.partition_point(|stretch| stretch.end <= first)..];
            let within = from_first.iter().take_while(|stretch| stretch.start < end).map(|stretch| {
                stretch.start.saturating_sub(first) as usize..(stretch.end.min(end) - first) as usize
            });
            let selection = RowSelection::from_consecutive_ranges(within, rows);
            if selection.selects_any() {
                pieces.extend(self.split(group, selection.intersection(&live_rows(deleted, first, rows))));
            }
            first = end;
        }
        // A batch of text keeps its pages alive, so a batch of scattered rows must not span many.
        for piece in &mut pieces {
            let from_first = piece.rows.iter().skip_while(|selector| selector.skip).collect::<Vec<_>>();
            let spanned = from_first.iter().rev().skip_while(|selector| selector.skip).map(|s| s.row_count);
            piece.batch_rows = (BATCH_ROWS * piece.rows.row_count()).div_ceil(spanned.sum());
        }
        pieces
    }
}
