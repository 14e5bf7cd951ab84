//! Writes deletion vectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use delta_kernel::actions::deletion_vector_writer::{KernelDeletionVector, StreamingDeletionVectorWriter};
use insert_new_common::{Error, Result};
use roaring::RoaringTreemap;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use super::staging::Staging;
use crate::actions::{Add, DeletionVector};
use crate::log::DataFile;

/// A file from which to delete more rows.
pub struct Deletion<'a> {
    pub file: &'a DataFile,
    /// All rows of the file, the deleted ones included.
    pub stored_rows: u64,
    pub rows: RoaringTreemap,
}

impl Staging {
    /// Stages one file with a vector for each of `deletions`. Gives that file, and the `add` of each data file.
    pub async fn write_vectors(self: &Arc<Self>, deletions: Vec<Deletion<'_>>) -> Result<(Add, Vec<Add>)> {
        let id = Uuid::new_v4();
        let mut adds = Vec::new();
        let mut bytes = Vec::new();
        let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
        for Deletion { file, stored_rows, rows } in deletions {
            let mut vector = KernelDeletionVector::new();
            vector.add_deleted_row_indexes(&rows);
            if let Some(earlier) = file.add.deletion_vector.as_deref().cloned() {
                vector.add_deleted_row_indexes(self.table.deleted_rows(earlier).await?);
            }
            let written =
                writer.write_deletion_vector(vector).map_err(|error| Error::internal(error.to_string()))?;
            let vector = DeletionVector {
                storage_type: "u".to_owned(),
                path_or_inline_dv: z85::encode(id.as_bytes()),
                offset: Some(written.offset),
                size_in_bytes: written.size_in_bytes,
                cardinality: written.cardinality,
                rest: Default::default(),
            };
            let stats = loosened(file.add.stats.as_deref(), stored_rows)
                .map_err(|error| Error::internal(error.to_string()))?;
            adds.push(Add {
                deletion_vector: Some(Box::new(vector)),
                stats: Some(stats),
                data_change: true,
                ..file.add.clone()
            });
        }
        writer.finalize().map_err(|error| Error::internal(error.to_string()))?;

        let path = format!("deletion_vector_{id}.bin");
        let mut upload = self.upload_as(path.clone()).await?;
        upload.write(bytes.into()).await?;
        upload.finish().await?;
        Ok((Add { path, ..Add::default() }, adds))
    }
}

/// The statistics, marked as bounds that the remaining rows need not reach. Numbers keep every digit.
fn loosened(stats: Option<&str>, stored_rows: u64) -> serde_json::Result<String> {
    let mut stats: BTreeMap<String, Box<RawValue>> =
        stats.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    stats.insert("numRecords".to_owned(), to_raw_value(&stored_rows)?);
    stats.insert("tightBounds".to_owned(), to_raw_value(&false)?);
    serde_json::to_string(&stats)
}
