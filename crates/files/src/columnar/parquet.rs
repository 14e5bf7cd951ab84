//! Reads Parquet with the decoder and the pruning that Delta tables have.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{
    DataType, Field, FieldRef, Schema, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use datafusion::datasource::file_format::parquet::{
    Int96Coercer, transform_binary_to_string, transform_schema_to_view,
};
use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::basic::{LogicalType, Type as PhysicalType};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::parquet::schema::types::Type;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::memory::MemoryShare;
use insert_new_delta::log::ValueRange;
use insert_new_delta::scan::{FileBytes, ParquetFile, Pruning, Rebaser, RowGroupPart, ScanFilter};
use insert_new_delta::write::plain_type;
use itertools::Itertools;

use super::{Description, StoredRows, StoredType};
use crate::error::FileError;
use crate::input::Input;
use crate::options::ParquetSettings;

/// What to read of one file.
pub struct Request {
    pub settings: ParquetSettings,
    pub memory: MemoryShare,
    /// How many cores the whole file may use.
    pub cores: usize,
    /// The columns by their positions, ascending.
    pub columns: Vec<usize>,
    /// Those of `columns` that are INT96 keys, which may not lose their nanoseconds unnoticed.
    pub int96_keys: Vec<usize>,
    /// The row groups that start within these bytes.
    pub bytes: Range<u64>,
    pub filter: Option<Arc<dyn ScanFilter>>,
    /// The position and the query's type of each column that the filter tests, where the file has it.
    pub tested: Vec<Option<(usize, DataType)>>,
}

fn invalid(error: ParquetError) -> FileError {
    FileError::Decoding("Parquet", error.into())
}

pub async fn describe(input: &Input, settings: ParquetSettings) -> Result<Description, FileError> {
    let (_, metadata) = open(input, settings, PageIndexPolicy::Skip).await.map_err(invalid)?;
    let footer = metadata.metadata();
    let schema = metadata.parquet_schema();
    let is_legacy = Rebaser::of(footer.file_metadata()).is_some();
    let mut leaves = vec![None; metadata.schema().fields.len()];
    for leaf in (0..schema.num_columns()).filter(|&leaf| schema.get_column_root(leaf).is_primitive()) {
        leaves.get_mut(schema.get_column_root_idx(leaf)).into_iter().for_each(|root| *root = Some(leaf));
    }
    let column = |(field, leaf): (&FieldRef, Option<usize>)| {
        let root = leaf.filter(|_| !field.data_type().is_nested()).map(|leaf| schema.get_column_root(leaf));
        let is_all_null = footer.row_groups().iter().all(|group| {
            let nulls = leaf.and_then(|leaf| group.column(leaf).statistics()?.null_count_opt());
            group.num_rows() == 0 || (root.is_some() && nulls == Some(group.num_rows().cast_unsigned()))
        });
        let stored = StoredType {
            data_type: if is_legacy {
                Rebaser::rebased_type(field.data_type())
            } else {
                field.data_type().clone()
            },
            is_nullable: field.is_nullable(),
            is_all_null,
            is_uuid: root
                .is_some_and(|root| root.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid)),
            is_int96: root.is_some_and(is_int96),
        };
        (field.name().clone(), stored)
    };
    let columns = metadata.schema().fields.iter().zip(leaves).map(column).collect();
    Ok(Description { columns, rows: footer.file_metadata().num_rows().cast_unsigned() })
}

fn is_int96(field: &Type) -> bool {
    field.is_primitive() && field.get_physical_type() == PhysicalType::INT96
}

async fn open(
    input: &Input,
    settings: ParquetSettings,
    page_index: PageIndexPolicy,
) -> ParquetResult<(FileBytes, ArrowReaderMetadata)> {
    let mut bytes = FileBytes::open(Arc::new(input.clone()), input.size()).await?;
    let footer = bytes.footer(page_index).await?;
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), ArrowReaderOptions::new())?;
    let mut schema = int96_in_micros(&plain, settings).unwrap_or_else(|| Schema::clone(plain.schema()));
    if settings.binary_as_string {
        schema = transform_binary_to_string(&schema);
    }
    if settings.uses_views {
        schema = transform_schema_to_view(&schema);
    }
    Ok(match schema == **plain.schema() {
        true => (bytes, plain),
        false => (
            bytes,
            ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(schema.into()))?,
        ),
    })
}

/// Nanoseconds would overflow outside the years 1677 to 2262. An INT96 counts from 1970 in UTC. It needs
/// that zone only where the session has another, in which a timestamp without one would be read. An Arrow schema
/// in the file overrules this.
fn int96_in_micros(plain: &ArrowReaderMetadata, settings: ParquetSettings) -> Option<Schema> {
    let coercer = Int96Coercer::new(plain.parquet_schema(), plain.schema(), &TimeUnit::Microsecond);
    let coerced = coercer.with_timezone(settings.has_zone.then(|| "UTC".into())).coerce()?;
    if !has_arrow_schema(plain.metadata()) {
        return Some(coerced);
    }
    let field =
        |(coerced, declared): (&FieldRef, &FieldRef)| match (coerced.data_type(), declared.data_type()) {
            (&DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
                Field::clone(coerced).with_data_type(DataType::Timestamp(unit, zone.clone()))
            }
            _ => Field::clone(coerced),
        };
    Some(Schema::new(coerced.fields.iter().zip(&plain.schema().fields).map(field).collect_vec()))
}

fn has_arrow_schema(footer: &ParquetMetaData) -> bool {
    footer
        .file_metadata()
        .key_value_metadata()
        .into_iter()
        .flatten()
        .any(|entry| entry.key == ARROW_SCHEMA_META_KEY)
}

/// Whether statistics in the `stored` type say anything about values that were converted to `wanted`.
fn has_usable_bounds(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::{Boolean, Date32, Decimal128, Timestamp, Utf8View};
    (stored.is_integer() && wanted.is_integer())
        || (plain_type(stored) == *wanted
            && matches!(wanted, Boolean | Date32 | Decimal128(..) | Timestamp(..) | Utf8View))
}

/// One stream for each part of a row group that may hold wanted rows.
pub async fn read(
    input: &Input,
    request: Request,
) -> Result<impl Iterator<Item = BoxStream<'static, Result<StoredRows, FileError>>> + use<>, FileError> {
    let (reader, parts) = Reader::open(input, request).await.map_err(invalid)?;
    Ok(parts
        .into_iter()
        .map(move |part| stream::iter([reader.rows(part)]).try_flatten().map_err(invalid).boxed()))
}

struct Reader {
    file: ParquetFile,
    /// The INT96 keys again, as nanoseconds.
    nanos: Option<ParquetFile>,
    memory: MemoryShare,
    cores_per_row_group: usize,
}

impl Reader {
    async fn open(input: &Input, request: Request) -> ParquetResult<(Self, Vec<RowGroupPart>)> {
        let (bytes, metadata) = open(input, request.settings, PageIndexPolicy::Optional).await?;
        let mut nanos = None;
        if !request.int96_keys.is_empty() {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let in_nanos = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
            nanos = Some(ParquetFile::new(bytes.clone(), in_nanos, request.int96_keys));
        }
        let file = ParquetFile::new(bytes, metadata, request.columns);
        let pruning = request.filter.as_ref().map(|filter| {
            let fields = &file.metadata.schema().fields;
            let usable = request.tested.iter().map(|column| {
                let (at, wanted) = column.as_ref()?;
                has_usable_bounds(fields.get(*at)?.data_type(), wanted).then_some((*at, wanted))
            });
            Pruning {
                filter: filter.as_ref(),
                columns: usable.collect(),
                known: vec![ValueRange::UNKNOWN; request.tested.len()],
            }
        });
        let parts = file.parts_within(request.bytes, pruning, &[]).await?;
        let cores_per_row_group = request.cores / file.metadata.metadata().num_row_groups().max(1);
        Ok((Self { file, nanos, memory: request.memory, cores_per_row_group }, parts))
    }

    fn rows(&self, part: RowGroupPart) -> ParquetResult<BoxStream<'static, ParquetResult<StoredRows>>> {
        let mut ahead = self.file.positions(&part).collect_vec();
        ahead.reverse();
        let rebaser = Rebaser::of(self.file.metadata.metadata().file_metadata());
        let columns = self.file.roots().to_vec();
        let keys = self.nanos.as_ref().map_or(Vec::new(), |nanos| nanos.roots().to_vec());
        let nanos = match &self.nanos {
            Some(nanos) => nanos
                .batches(part.clone(), None, &self.memory)?
                .map_ok(|batch| batch.columns().to_vec())
                .boxed(),
            None => stream::repeat_with(|| Ok(Vec::new())).boxed(),
        };
        let rows = move |(batch, nanos): (ParquetResult<RecordBatch>, ParquetResult<Vec<ArrayRef>>)| {
            let batch = batch?;
            let rounded =
                |(&key, nanos)| (key, rounded(batch.column(columns.partition_point(|&at| at < key)), nanos));
            Ok(StoredRows {
                rounded: keys.iter().zip(&nanos?).map(rounded).collect(),
                positions: take_positions(&mut ahead, batch.num_rows() as u64),
                batch: match rebaser {
                    Some(rebaser) if batch.num_columns() > 0 => rebased(rebaser, &batch)?,
                    _ => batch,
                },
            })
        };
        Ok(self
            .file
            .batches_in_tasks(part, self.cores_per_row_group, &self.memory)?
            .zip(nanos)
            .map(rows)
            .boxed())
    }
}

fn rebased(rebaser: Rebaser, batch: &RecordBatch) -> ParquetResult<RecordBatch> {
    let names = batch.schema_ref().fields.iter().map(|field| field.name());
    let columns: Vec<_> = batch.columns().iter().map(|column| rebaser.rebase(column)).try_collect()?;
    Ok(RecordBatch::try_from_iter(names.zip(columns))?)
}

/// The rows that have digits beyond microseconds. Where `nanos` has overflowed, its low bits are still right.
fn rounded(micros: &ArrayRef, nanos: &ArrayRef) -> BooleanBuffer {
    let both = micros
        .as_primitive_opt::<TimestampMicrosecondType>()
        .zip(nanos.as_primitive_opt::<TimestampNanosecondType>());
    BooleanBuffer::collect_bool(micros.len(), |row| {
        micros.is_valid(row)
            && both.is_some_and(|(micros, nanos)| micros.value(row).wrapping_mul(1000) != nanos.value(row))
    })
}

/// Takes the first `count` positions of ranges that are stacked with the first on top.
fn take_positions(ahead: &mut Vec<Range<u64>>, mut count: u64) -> Vec<Range<u64>> {
    let mut taken = Vec::new();
    while count > 0
        && let Some(range) = ahead.pop()
    {
        let end = range.end.min(range.start + count);
        count -= end - range.start;
        taken.push(range.start..end);
        ahead.extend((end < range.end).then_some(end..range.end));
    }
    taken
}
