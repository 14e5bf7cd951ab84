//! An index's columns, known by their physical names so that a rename changes nothing.

use arrow::datatypes::DataType;
use insert_new_common::keys::Keys;
use insert_new_delta::log::DataFile;
use insert_new_delta::metadata::{SchemaEditor, TableMetadata, is_padded, widens};
use insert_new_delta::scan::is_ancient;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::hash::stable_hashes;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IndexedColumn {
    /// As data files name it.
    pub name: String,
    /// As the log spells it.
    #[serde(rename = "type")]
    pub data_type: String,
}

/// Sorted by physical name, so that the order of `KEYS` does not matter.
#[derive(Debug)]
pub struct IndexKeys(Vec<Key>);

#[derive(Debug)]
struct Key {
    column: IndexedColumn,
    /// Its place in `KEYS`.
    position: usize,
    data_type: DataType,
    is_partition: bool,
    is_padded: bool,
}

impl IndexKeys {
    pub fn new(metadata: &TableMetadata, keys: &[usize]) -> Self {
        let key = |(position, &column): (usize, &usize)| {
            let data_type = metadata.columns[column].data_type().clone();
            let logged = SchemaEditor { last_id: None }.data_type(&data_type);
            let name = metadata.physical_name(column);
            let logged = logged.as_str().unwrap_or_default();
            Key {
                column: IndexedColumn { name: name.to_owned(), data_type: logged.to_owned() },
                is_partition: metadata.partition_columns.contains(&column),
                is_padded: is_padded(&metadata.columns[column]),
                position,
                data_type,
            }
        };
        Self(keys.iter().enumerate().map(key).sorted_by(|a, b| a.column.name.cmp(&b.column.name)).collect())
    }

    pub fn columns(&self) -> impl Iterator<Item = &IndexedColumn> {
        self.0.iter().map(|key| &key.column)
    }

    /// `keys` are in the order of `KEYS`.
    pub fn hashes(&self, keys: &Keys) -> Vec<u64> {
        stable_hashes(keys.len(), self.0.iter().map(|key| (&keys.columns[key.position], &key.data_type)))
    }

    /// Whether the index can answer for `keys`. The first release hashed a date in Spark's legacy calendar
    /// as the file had it, so a key from the centuries in which the calendars differ could be missed.
    pub fn can_find(&self, keys: &Keys) -> bool {
        let mut times = self.0.iter().filter(|key| key.data_type.is_temporal());
        !times.any(|key| {
            (0..keys.len()).any(|row| is_ancient(keys.columns[key.position].value(row), &key.data_type))
        })
    }

    /// Whether hashes taken when these columns had the `earlier` types still hold.
    pub fn hash_like(&self, earlier: &[IndexedColumn]) -> bool {
        let holds = |(then, now): (&IndexedColumn, &IndexedColumn)| {
            then.data_type == now.data_type || widens(&then.data_type, &now.data_type)
        };
        earlier.iter().zip(self.columns()).all(holds)
    }

    pub fn folder_name(&self) -> String {
        format!("index-{}", digest(self.columns().map(|column| column.name.as_str())))
    }

    /// A digest of all that determines a data file's keys. Not its deletion vector, which only hides rows.
    pub fn file_key(&self, file: &DataFile) -> String {
        let path = percent_decode_str(&file.add.path).decode_utf8_lossy();
        let size = file.add.size.to_string();
        // A partition value is parsed from text, and 0.1 as a float is not 0.1 as a double.
        let partition = self.0.iter().filter(|key| key.is_partition).flat_map(|key| {
            [key.column.data_type.as_str(), file.add.partition_text(&key.column.name).unwrap_or_default()]
        });
        // The first release hashed a CHAR with its padding. Under another digest, its entries go unused.
        let unpadded = self.0.iter().filter(|key| key.is_padded).map(|_| "unpadded");
        digest([path.as_ref(), size.as_str()].into_iter().chain(partition).chain(unpadded))
    }
}

fn digest<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    let append = |hasher: Sha256, text: &str| {
        hasher.chain_update((text.len() as u32).to_le_bytes()).chain_update(text)
    };
    let digest = texts.fold(Sha256::new(), append).finalize();
    format!("{:032x}", digest[..16].iter().fold(0, |number, &byte| number << 8 | u128::from(byte)))
}
