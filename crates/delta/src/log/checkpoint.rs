//! Reads a checkpoint, classic, multi-part or V2, as the same actions that commit files hold.
//!
//! Each row goes through JSON, so that one parser reads both and no field is lost. Only the statistics,
//! which are most of an `add`, are copied directly.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{Field, FieldRef, Schema, TimeUnit};
use arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::object_store::ObjectMeta;
use datafusion::object_store::path::Path;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::{Error, Result};
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::segment::LogSegment;
use crate::actions::{Action, Add};
use crate::store::TableRoot;

/// Kinds of action, each with a field that it always has.
type Kinds = &'static [(&'static str, &'static str)];

pub(super) const TOMBSTONES: Kinds = &[("remove", "path"), ("sidecar", "path")];
/// The actions that a snapshot is built from.
pub(super) const STATE: Kinds = &[
    ("add", "path"),
    ("metaData", "id"),
    ("protocol", "minReaderVersion"),
    ("domainMetadata", "domain"),
    ("sidecar", "path"),
];
/// Typed copies of an `add`'s statistics and partition values.
const PARSED: [&str; 2] = ["stats_parsed", "partitionValues_parsed"];
const FILES_AT_ONCE: usize = 4;

/// The log from its last checkpoint that can be read.
pub(super) struct ReadableLog {
    /// It lacks the damaged checkpoints.
    pub segment: LogSegment,
    /// The actions of its last checkpoint, if it has one.
    pub checkpoint: Vec<Action>,
    pub damaged: Vec<(u64, String)>,
}

impl TableRoot {
    /// Passes over a damaged checkpoint only if an earlier one, or the start of the log, is followed by
    /// every entry up to the latest version. The state is then certain.
    pub(super) async fn readable_log(&self, until: u64, kinds: Kinds) -> Result<ReadableLog> {
        let mut damaged = Vec::new();
        let mut segment = self.list_since_checkpoint(until).await?;
        while let Some((&version, files)) = segment.checkpoints.last_key_value() {
            let problem = match self.read_checkpoint(version, files, kinds).await {
                Ok(checkpoint) => return Ok(ReadableLog { segment, checkpoint, damaged }),
                Err(Error::DamagedTable { problem, .. }) => problem,
                Err(other) => return Err(other),
            };
            damaged.push((version, problem));
            segment = self.list_without(&damaged, until).await?;
            let (newest, problem) = &damaged[0];
            let from = segment.last_checkpoint().map_or(0, |version| version + 1);
            if segment.latest().is_none_or(|(latest, _)| latest < *newest)
                || segment.first_gap(from).is_some()
            {
                return Err(self.damaged(format!("{problem}, and the entries that lead to it are gone")));
            }
        }
        Ok(ReadableLog { segment, checkpoint: Vec::new(), damaged })
    }

    async fn read_checkpoint(&self, version: u64, files: &[ObjectMeta], kinds: Kinds) -> Result<Vec<Action>> {
        let paths = files.iter().map(|file| file.location.clone()).collect();
        let mut actions = self.read_checkpoint_files(version, paths, kinds).await?;
        // A sidecar's path is a name or a URI, but the file is always in `_sidecars`.
        let sidecar = |action: &Action| {
            let name = action.sidecar.as_ref()?.path.rsplit('/').next()?;
            Some(
                self.log_folder()
                    .join("_sidecars")
                    .join(percent_decode_str(name).decode_utf8_lossy().as_ref()),
            )
        };
        let sidecars = actions.iter().filter_map(sidecar).collect();
        actions.extend(self.read_checkpoint_files(version, sidecars, kinds).await?);
        Ok(actions)
    }

    async fn read_checkpoint_files(
        &self,
        version: u64,
        paths: Vec<Path>,
        kinds: Kinds,
    ) -> Result<Vec<Action>> {
        let read = |path: Path| async move {
            let name = path.filename().unwrap_or_default();
            let unreadable = |problem: String| {
                self.damaged(format!("its checkpoint at version {version} cannot be read ({name} {problem})"))
            };
            let bytes = self.get(&path).await?.ok_or_else(|| unreadable("is missing".into()))?;
            if path.extension() == Some("json") {
                return Action::parse_lines(&bytes).map_err(unreadable);
            }
            // In a task, since the Parquet reader can panic on a damaged file.
            let decoded =
                SpawnedTask::spawn(
                    async move { parse_parquet(bytes, kinds).map_err(|error| error.to_string()) },
                )
                .await;
            decoded
                .map_err(|panic| panic.to_string())
                .flatten()
                .map_err(|error| unreadable(format!("is corrupt: {error}")))
        };
        stream::iter(paths).map(read).buffered(FILES_AT_ONCE).boxed().try_concat().await
    }
}

fn parse_parquet(bytes: Bytes, kinds: Kinds) -> ParquetResult<Vec<Action>> {
    let footer = Arc::new(ParquetMetaDataReader::new().parse_and_finish(&bytes)?);
    let builder =
        ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, reader_metadata(footer, Arc::clone)?);
    let is_wanted = |field: &FieldRef| kinds.iter().any(|(kind, _)| kind == field.name());
    let mask =
        ProjectionMask::roots(builder.parquet_schema(), builder.schema().fields.iter().positions(is_wanted));
    let mut actions = Vec::new();
    for batch in builder.with_projection(mask).build()? {
        let batch = batch?;
        for &(kind, required) in kinds {
            if let Some(column) = batch.column_by_name(kind).and_then(|column| column.as_struct_opt()) {
                parse_column(kind, column, required, &mut actions)?;
            }
        }
    }
    Ok(actions)
}

fn parse_column(
    kind: &str,
    column: &StructArray,
    required: &str,
    actions: &mut Vec<Action>,
) -> ParquetResult<()> {
    let Some(required) = column.column_by_name(required) else { return Ok(()) };
    let stats = column
        .column_by_name("stats")
        .and_then(|stats| stats.as_string_opt::<i32>())
        .filter(|_| kind == "add");
    let is_encoded = |(field, values): &(FieldRef, ArrayRef)| {
        let is_copied = stats.is_some() && field.name() == "stats";
        let is_absent = kind == "add" && field.name() != "path" && values.null_count() == values.len();
        !(PARSED.contains(&field.name().as_str()) || is_copied || is_absent)
    };
    let fields = column.fields().iter().cloned().zip(column.columns().iter().cloned());
    let plain = StructArray::from(fields.filter(is_encoded).collect_vec());
    let field = Arc::new(Field::new(kind, plain.data_type().clone(), true));
    // A null partition value must keep its key.
    let options = EncoderOptions::default().with_explicit_nulls(kind == "add");
    let mut encoder = make_encoder(&field, &plain, &options)?;
    let typed_stats =
        column.fields().find(PARSED[0]).map(|(at, field)| make_encoder(field, column.column(at), &options));
    let mut typed_stats = typed_stats.and_then(Result::ok);

    let mut line = Vec::new();
    for row in (0..column.len()).filter(|&row| column.is_valid(row) && required.is_valid(row)) {
        line.clear();
        write!(line, r#"{{"{kind}":"#)?;
        encoder.encode(row, &mut line);
        line.push(b'}');
        let mut action: Action =
            serde_json::from_slice(&line).map_err(|error| ParquetError::External(error.into()))?;
        if let (Some(add), Some(stats)) = (&mut action.add, stats) {
            add.stats = stats.is_valid(row).then(|| stats.value(row).to_owned());
        }
        // With delta.checkpoint.writeStatsAsJson = false, the typed statistics are the only ones.
        if let (Some(add @ Add { stats: None, .. }), Some(typed)) =
            (action.add.as_deref_mut(), &mut typed_stats)
        {
            add.stats = (!typed.is_null(row)).then(|| to_json(typed, row));
        }
        actions.push(action);
    }
    Ok(())
}

fn to_json(encoder: &mut NullableEncoder<'_>, row: usize) -> String {
    let mut json = Vec::new();
    encoder.encode(row, &mut json);
    String::from_utf8(json).unwrap_or_default()
}

/// How to read a Parquet file of any writer. `retype` may change each top-level field's layout.
pub(crate) fn reader_metadata(
    footer: Arc<ParquetMetaData>,
    retype: impl Fn(&FieldRef) -> FieldRef,
) -> ParquetResult<ArrowReaderMetadata> {
    // An Arrow schema in the file would bring back its writer's dictionaries and time zones.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), options.clone())?;
    // As nanoseconds, an INT96 timestamp overflows outside the years 1677 to 2262.
    let coerced = Int96Coercer::new(plain.parquet_schema(), plain.schema(), &TimeUnit::Microsecond).coerce();
    let fields = coerced.as_ref().unwrap_or(plain.schema()).fields.iter().map(retype).collect_vec();
    ArrowReaderMetadata::try_new(footer, options.with_schema(Arc::new(Schema::new(fields))))
}
