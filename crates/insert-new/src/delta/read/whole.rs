//! Reads every live row of a data file, for a query.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{FileScan, live_rows};
use crate::Result;
use crate::delta::DataFile;

impl FileScan {
    pub async fn read_whole(
        self: Arc<Self>,
        file: Arc<DataFile>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let deleted = match file.add.deletion_vector.clone() {
            Some(vector) => self.table.deleted_rows(vector).await?,
            None => Vec::new(),
        };
        let open = self.open(&file).await.map_err(|error| self.blame(&file, error))?;
        let (mut pieces, mut first_row) = (Vec::new(), 0);
        for (group, description) in open.metadata.metadata().row_groups().iter().enumerate() {
            let rows = description.num_rows() as usize;
            if rows > 0 {
                pieces.extend(open.split(group, live_rows(&deleted, first_row, rows)));
            }
            first_row += rows as u64;
        }
        Ok(stream::iter(pieces).map(super::Piece::read).try_flatten().boxed())
    }
}
