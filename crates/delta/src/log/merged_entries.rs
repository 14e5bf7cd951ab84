//! An engine with which the Delta kernel reads many small log entries as one batch, to write a checkpoint.
//!
//! The kernel pays about half a millisecond for each batch, and its own engine makes one of each entry. Its contract
//! forbids merging them. But its checkpoint writer only keeps the first action that it sees for each file, row by
//! row, so merged entries in their order give the same checkpoint. Check that again when upgrading the kernel.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use bytes::Bytes;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    DeltaResult, DeltaResultIterator, Engine, EngineData, EvaluationHandler, FileDataReadResultIterator,
    FileMeta, FileSize, FilteredEngineData, JsonHandler, ParquetHandler, PredicateRef, StorageHandler,
};
use itertools::Itertools;
use serde_json::value::RawValue;
use url::Url;

const ENTRIES_PER_BATCH: usize = 256;

#[derive(Clone)]
pub(super) struct MergedEntries {
    pub inner: Arc<dyn Engine>,
    /// Entries that have been fetched, by their files' names. The inner engine reads any other.
    pub fetched: Arc<HashMap<String, Bytes>>,
}

impl MergedEntries {
    fn bytes_of(&self, file: &FileMeta) -> Option<&Bytes> {
        self.fetched.get(file.location.path_segments()?.next_back()?)
    }

    fn parse(&self, files: &[FileMeta], schema: SchemaRef) -> DeltaResult<Box<dyn EngineData>> {
        let entries = files.iter().filter_map(|file| self.bytes_of(file));
        let actions =
            entries.flat_map(|bytes| serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>());
        let actions: Vec<&str> = actions.map_ok(RawValue::get).try_collect()?;
        let lines = RecordBatch::try_from_iter([("json", Arc::new(StringArray::from(actions)) as ArrayRef)])?;
        self.parse_json(Box::new(ArrowEngineData::new(lines)), schema)
    }
}

impl JsonHandler for MergedEntries {
    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> DeltaResult<FileDataReadResultIterator> {
        let runs = files.chunk_by(|one, next| self.bytes_of(one).is_some() == self.bytes_of(next).is_some());
        let parts =
            runs.flat_map(|run| run.chunks(ENTRIES_PER_BATCH)).map(<[FileMeta]>::to_vec).collect_vec();
        let this = self.clone();
        let read = move |part: Vec<FileMeta>| -> DeltaResult<FileDataReadResultIterator> {
            match this.bytes_of(&part[0]) {
                Some(_) => Ok(Box::new(std::iter::once(this.parse(&part, Arc::clone(&schema))))),
                None => {
                    this.inner.json_handler().read_json_files(&part, Arc::clone(&schema), predicate.clone())
                }
            }
        };
        Ok(Box::new(parts.into_iter().map(read).flatten_ok().map(Result::flatten)))
    }

    fn parse_json(&self, lines: Box<dyn EngineData>, schema: SchemaRef) -> DeltaResult<Box<dyn EngineData>> {
        self.inner.json_handler().parse_json(lines, schema)
    }

    fn write_json_file(
        &self,
        path: &Url,
        data: DeltaResultIterator<'_, FilteredEngineData>,
        overwrite: bool,
    ) -> DeltaResult<FileSize> {
        self.inner.json_handler().write_json_file(path, data, overwrite)
    }
}

impl Engine for MergedEntries {
    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.inner.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.inner.storage_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        self.inner.parquet_handler()
    }
}
