//! The rows that go to the quarantine table.
//!
//! They are stored by an INSERT NEW of their own, keyed on the target, the reason, a hash of the
//! source row, and which of its identical copies it is. So a rerun adds nothing, racing writers
//! store each once, and two identical bad rows stay two.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef, TimeUnit, UInt32Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use foldhash::quality::FixedState;
use futures::{StreamExt, stream};
use insert_new_common::memory::MemoryShare;
use insert_new_common::rows::select;
use insert_new_common::spill::{Batches, SpillBuffer};
use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Result;
use crate::join::{AntiJoin, conflict_reason};
use crate::resolved::ResolvedInsert;

pub const QUARANTINE_KEYS: [&str; 4] = ["target", "reason", "row_hash", "occurrence"];
/// One entry of the table that counts identical rows, with room to grow.
const BYTES_PER_COUNT: usize = 64;

pub fn quarantine_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("target", DataType::Utf8, true),
        Field::new("reason", DataType::Utf8, true),
        Field::new("row", DataType::Utf8, true),
        Field::new("row_hash", DataType::Utf8, true),
        Field::new("occurrence", DataType::Int64, true),
        Field::new("quarantined_at", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), true),
        Field::new("file", DataType::Utf8, true),
        Field::new("line", DataType::Int64, true),
    ]))
}

/// The rows for the quarantine table. Numbering identical rows takes memory, so it may need several passes.
pub fn quarantined_rows(join: &AntiJoin, malformed: &SpillBuffer, memory: &MemoryShare) -> Result<Batches> {
    let rows = join.classification.quarantined.clone();
    let bytes = (rows.len() as usize + malformed.rows) * BYTES_PER_COUNT;
    let passes = bytes.div_ceil(memory.limit.max(1)).max(1);
    let reservation = memory.require(bytes / passes)?;
    let insert = Arc::clone(&join.insert);
    let held = join.held.clone();
    let malformed = malformed.clone();
    let columns =
        insert.conformer.source_at.iter().copied().chain([insert.conformer.violation_at()]).collect_vec();
    let pass = move |pass| {
        let counter = || CopyCounter { insert: Arc::clone(&insert), pass, passes, copies: HashMap::new() };
        let (mut of_held, mut of_malformed) = (counter(), counter());
        let held = select(&held, rows.clone(), columns.clone()).map(move |batch| of_held.describe(&batch?));
        held.chain(malformed.read().map(move |batch| of_malformed.describe_malformed(&batch?)))
    };
    Ok(reservation.hold_for(stream::iter(0..passes).flat_map(pass)))
}

struct CopyCounter {
    insert: Arc<ResolvedInsert>,
    pass: usize,
    passes: usize,
    /// By the hashes of a row and of its reason.
    copies: HashMap<(u128, u64), i64>,
}

struct RejectedEntry<'a> {
    reason: &'a str,
    json: String,
    hash: u128,
    /// The file and the line, of a row that never reached the query.
    place: Option<(&'a str, i64)>,
}

fn hash(text: &str) -> u128 {
    Sha256::digest(text)[..16].iter().fold(0, |hash, &byte| hash << 8 | u128::from(byte))
}

impl CopyCounter {
    /// `batch` has the source columns and then the broken rule.
    fn describe(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let insert = Arc::clone(&self.insert);
        let fields = &insert.conformer.source.fields;
        let policy = &insert.policy;
        let options =
            EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(AsText));
        let encoders =
            fields.iter().zip(batch.columns()).map(|(field, column)| make_encoder(field, column, &options));
        let mut encoders: Vec<_> = encoders.try_collect()?;
        let names = fields.iter().map(|field| Value::from(field.name().as_str()).to_string()).collect_vec();
        let compared = (0..fields.len()).filter(|&column| !policy.ignores(fields[column].name()));
        let compared = compared.sorted_by_key(|&column| fields[column].name()).collect_vec();

        let conflict = conflict_reason(&self.insert);
        let mut entries = Vec::new();
        for (row, broken) in batch.column(fields.len()).as_primitive::<UInt32Type>().iter().enumerate() {
            let member = |(name, encoder): (&String, &mut NullableEncoder<'_>)| {
                let mut json = format!("{name}:").into_bytes();
                if encoder.is_null(row) {
                    json.extend(b"null")
                } else {
                    encoder.encode(row, &mut json)
                }
                String::from_utf8_lossy(&json).into_owned()
            };
            let members = names.iter().zip(&mut encoders).map(member).collect_vec();
            entries.push(RejectedEntry {
                reason: broken
                    .map_or(conflict.as_str(), |rule| &insert.conformer.rules[rule as usize].reason),
                json: format!("{{{}}}", members.join(",")),
                hash: hash(&compared.iter().map(|&column| &members[column]).join(",")),
                place: None,
            });
        }
        self.count(entries)
    }

    /// `batch` has the reason, the row, the file and the line.
    fn describe_malformed(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let text = |column: usize, row| batch.column(column).as_string::<i32>().value(row);
        let entry = |(row, &line): (usize, &i64)| RejectedEntry {
            reason: text(0, row),
            json: text(1, row).to_owned(),
            hash: hash(text(1, row)),
            place: Some((text(2, row), line)),
        };
        self.count(
            batch.column(3).as_primitive::<Int64Type>().values().iter().enumerate().map(entry).collect(),
        )
    }

    /// The entries of this pass, each with the number of its copy.
    fn count(&mut self, mut entries: Vec<RejectedEntry<'_>>) -> Result<RecordBatch> {
        entries.retain(|entry| (entry.hash % self.passes as u128) as usize == self.pass);
        let occurrence = |entry: &RejectedEntry<'_>| {
            let copies = self.copies.entry((entry.hash, FixedState::default().hash_one(entry.reason)));
            *copies.and_modify(|copies| *copies += 1).or_insert(1)
        };
        let occurrences = Int64Array::from_iter_values(entries.iter().map(occurrence));
        let now = TimestampMicrosecondArray::from_value(chrono::Utc::now().timestamp_micros(), entries.len());
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::new_repeated(self.insert.table.to_string(), entries.len())),
            Arc::new(StringArray::from_iter_values(entries.iter().map(|entry| entry.reason))),
            Arc::new(StringArray::from_iter_values(entries.iter().map(|entry| &entry.json))),
            Arc::new(StringArray::from_iter_values(
                entries.iter().map(|entry| format!("{:032x}", entry.hash)),
            )),
            Arc::new(occurrences),
            Arc::new(now.with_timezone("UTC")),
            Arc::new(entries.iter().map(|entry| entry.place.map(|(file, _)| file)).collect::<StringArray>()),
            Arc::new(entries.iter().map(|entry| entry.place.map(|(_, line)| line)).collect::<Int64Array>()),
        ];
        Ok(RecordBatch::try_new(quarantine_schema(), columns)?)
    }
}

/// Writes what Arrow's JSON would lose: NaN, infinity, times beyond the calendar, and maps whose
/// keys are not text.
#[derive(Debug)]
struct AsText;

struct TextEncoder<'a> {
    formatter: ArrayFormatter<'a>,
    is_float: bool,
    /// The integers behind a date or a timestamp, written if it cannot be formatted.
    counts: Option<ArrayRef>,
}

impl EncoderFactory for AsText {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_float = array.data_type().is_floating();
        let is_time =
            matches!(array.data_type(), DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
        if !is_float && !is_time && array.as_map_opt().is_none_or(|map| map.key_type().is_string()) {
            return Ok(None);
        }
        const FORMAT: FormatOptions<'static> = FormatOptions::new().with_null("NULL");
        let counts = is_time.then(|| cast(array, &DataType::Int64)).transpose()?;
        let encoder = TextEncoder { formatter: ArrayFormatter::try_new(array, &FORMAT)?, is_float, counts };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.logical_nulls())))
    }
}

impl Encoder for TextEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.formatter.value(row).try_to_string().unwrap_or_else(|error| match &self.counts {
            Some(counts) => counts.as_primitive::<Int64Type>().value(row).to_string(),
            None => error.to_string(),
        });
        let is_number = self.is_float && text.parse().is_ok_and(f64::is_finite);
        out.extend(if is_number { text } else { Value::from(text).to_string() }.bytes());
    }
}
