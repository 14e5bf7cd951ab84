//! Everything that was ever truly committed, kept apart from the store and from the code under test.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use bytes::Bytes;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::path::Path;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use futures::FutureExt;
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::Value;

use crate::store::Witness;
use crate::world::World;

pub type Row = HashMap<String, String>;

#[derive(Debug, Clone, Default)]
pub struct Version {
    pub operation: String,
    /// Paths within the table.
    pub added: Vec<String>,
    pub live: BTreeSet<String>,
    pub columns: Vec<String>,
    pub metadata: Value,
    /// Live files that the store lacked at the moment of the commit.
    pub missing: Vec<String>,
}

#[derive(Clone)]
pub struct History {
    world: World,
    tables: Arc<Mutex<HashMap<String, Vec<Version>>>>,
    files: Arc<Mutex<HashMap<String, Vec<Row>>>>,
}

impl History {
    pub fn new(world: &World) -> Self {
        Self { world: world.clone(), tables: Arc::default(), files: Arc::default() }
    }

    pub fn witness(&self) -> Witness {
        let history = self.clone();
        Arc::new(move |path, payload| history.record(path.as_ref(), payload.clone().into()))
    }

    pub fn record(&self, path: &str, bytes: Bytes) {
        match path.split('/').collect_vec()[..] {
            [table, "_delta_log", name] => {
                if let Some(Ok(version)) = name.strip_suffix(".json").map(str::parse) {
                    self.record_entry(table, version, &bytes);
                }
            }
            [_, name] if name.ends_with(".parquet") => {
                drop(self.files.lock().insert(name.to_owned(), rows_of(bytes)))
            }
            _ => {}
        }
    }

    fn record_entry(&self, table: &str, number: usize, bytes: &[u8]) {
        let mut tables = self.tables.lock();
        let versions = tables.entry(table.to_owned()).or_default();
        assert!(number <= versions.len(), "version {number} leaves a gap");
        // An entry in a slot that log clean-up freed is no part of the table.
        if number < versions.len() {
            return;
        }
        let mut version = Version { added: Vec::new(), ..versions.last().cloned().unwrap_or_default() };
        for action in serde_json::Deserializer::from_slice(bytes).into_iter::<Value>().map(Result::unwrap) {
            let text = |kind: &str, field: &str| action[kind][field].as_str().map(str::to_owned);
            version.operation = text("commitInfo", "operation").unwrap_or(version.operation);
            version.added.extend(text("add", "path"));
            version.live.retain(|path| Some(path) != text("remove", "path").as_ref());
            if let Some(schema) = text("metaData", "schemaString") {
                version.metadata = action["metaData"].clone();
                let schema: Value = serde_json::from_str(&schema).unwrap();
                version.columns = schema["fields"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|field| field["name"].to_string())
                    .collect();
            }
        }
        version.live.extend(version.added.clone());
        version.missing = self.missing(table, &version);
        versions.push(version);
    }

    pub fn missing(&self, table: &str, version: &Version) -> Vec<String> {
        let exists = |file: &str| {
            self.world.store.head(&Path::from_iter([table, file])).now_or_never().unwrap().is_ok()
        };
        version.live.iter().filter(|file| !exists(file)).cloned().collect()
    }

    pub fn versions(&self, table: &str) -> Vec<Version> {
        self.tables.lock().get(table).cloned().unwrap_or_default()
    }

    pub fn rows<'a>(&self, files: impl IntoIterator<Item = &'a String>) -> Vec<Row> {
        files.into_iter().flat_map(|file| self.files.lock()[file].clone()).collect()
    }
}

fn rows_of(file: Bytes) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().map(Result::unwrap)
    {
        let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
        let values =
            |row| batch.columns().iter().map(move |column| array_value_to_string(column, row).unwrap());
        rows.extend((0..batch.num_rows()).map(|row| names.clone().zip(values(row)).collect::<Row>()));
    }
    rows
}
