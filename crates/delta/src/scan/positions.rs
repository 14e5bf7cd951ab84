//! Columns that say where a row is stored, and which row it is. A scan gives them if its schema names them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use insert_new_common::{Result, invalid};
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::file_scan::{FileRows, ScanFile};
use crate::log::DataFile;
use crate::metadata::TableMetadata;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RowColumn {
    /// The [`DataFile::number`] of its file.
    File,
    /// Its position in that file.
    Position,
    /// Its stable row id, or NULL if the table preserves none.
    Id,
    /// Its stable row commit version.
    CommitVersion,
}

impl RowColumn {
    pub fn named(name: &str) -> Option<Self> {
        [Self::File, Self::Position, Self::Id, Self::CommitVersion]
            .into_iter()
            .find(|column| column.name() == name)
    }

    /// Fails if a column of the table has the name of one of these.
    pub fn require_free(metadata: &TableMetadata) -> Result<()> {
        match metadata.names().find(|name| Self::named(name).is_some()) {
            Some(name) => {
                Err(invalid!("this statement needs the name {name} for itself; rename that column"))
            }
            None => Ok(()),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::File => "(file)",
            Self::Position => "(position)",
            Self::Id => "(row id)",
            Self::CommitVersion => "(row commit version)",
        }
    }

    pub fn field(self) -> FieldRef {
        Arc::new(Field::new(self.name(), DataType::Int64, true))
    }

    /// The column of data files that holds this for the rows that were copied or updated.
    pub(crate) fn materialized(self, metadata: &TableMetadata) -> Option<&String> {
        let [id, version] = metadata.properties.row_id_columns.as_ref()?;
        match self {
            Self::Id => Some(id),
            Self::CommitVersion => Some(version),
            Self::File | Self::Position => None,
        }
    }

    /// `stored` is what the file holds of it.
    pub(super) fn values(self, file: &DataFile, positions: &[i64], stored: &ArrayRef) -> ArrayRef {
        let logged = |field| file.add.rest.get(field).and_then(|value| value.as_i64());
        let rows = stored.as_primitive::<Int64Type>().iter().zip(positions);
        Arc::new(match self {
            Self::File => Int64Array::from_value(file.number, positions.len()),
            Self::Position => positions.to_vec().into(),
            Self::Id => {
                let base = logged("baseRowId");
                rows.map(|(stored, position)| stored.or(base.map(|base| base + position))).collect()
            }
            Self::CommitVersion => {
                let default = logged("defaultRowCommitVersion");
                rows.map(|(stored, _)| stored.or(default)).collect()
            }
        })
    }
}

/// Row positions, by the number of their file. No set is empty.
#[derive(Debug, Default, Clone)]
pub struct RowsByFile(pub BTreeMap<i64, RoaringTreemap>);

impl RowsByFile {
    /// False if the row was there already.
    pub fn insert(&mut self, file: i64, position: i64) -> bool {
        self.0.entry(file).or_default().insert(position.cast_unsigned())
    }

    pub fn contains(&self, file: i64, position: i64) -> bool {
        self.0.get(&file).is_some_and(|rows| rows.contains(position.cast_unsigned()))
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(file, rows)| *self.0.entry(*file).or_default() |= rows);
    }

    pub fn without(&self, other: &Self) -> Self {
        let rest = self
            .0
            .iter()
            .map(|(file, rows)| (*file, other.0.get(file).map_or(rows.clone(), |gone| rows - gone)));
        Self(rest.filter(|(_, rows)| !rows.is_empty()).collect())
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(RoaringTreemap::len).sum()
    }

    /// These rows, for a scan.
    pub fn within(&self, files: &[Arc<DataFile>]) -> Vec<ScanFile> {
        let part = |file: &Arc<DataFile>| {
            let rows = self.0.get(&file.number)?.iter().map(|row| row..row + 1);
            let ranges =
                rows.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) });
            Some(ScanFile { file: Arc::clone(file), rows: FileRows::At(ranges.collect()) })
        };
        files.iter().filter_map(part).collect()
    }

    /// All other rows of `files`, for a scan.
    pub fn outside(&self, files: &[Arc<DataFile>]) -> Vec<ScanFile> {
        let part = |file: &Arc<DataFile>| {
            let Some(rows) = self.0.get(&file.number) else { return ScanFile::whole(Arc::clone(file)) };
            let mut next = 0;
            let gaps = rows
                .iter()
                .chain([u64::MAX])
                .map(|row| std::mem::replace(&mut next, row.saturating_add(1))..row);
            ScanFile {
                file: Arc::clone(file),
                rows: FileRows::At(gaps.filter(|gap| !gap.is_empty()).collect()),
            }
        };
        files.iter().map(part).collect()
    }
}
