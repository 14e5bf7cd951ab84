//! The rows that go to the quarantine table.
//!
//! They are stored by an INSERT NEW of their own, keyed on the target, the reason, a hash of the
//! source row, and which of its identical copies it is. So a rerun adds nothing, racing writers
//! store each once, and two identical bad rows stay two.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit, UInt32Type};
use foldhash::quality::FixedState;
use futures::{StreamExt, stream};
use insert_new_common::json::json_members;
use insert_new_common::memory::MemoryShare;
use insert_new_common::rows::select;
use insert_new_common::spill::{Batches, SpillBuffer};
use itertools::Itertools;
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
    let passes = bytes.div_ceil(memory.limit().max(1)).max(1);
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
        let mut members_of = json_members(fields, batch.columns())?;
        let compared = (0..fields.len()).filter(|&column| !policy.ignores(fields[column].name()));
        let compared = compared.sorted_by_key(|&column| fields[column].name()).collect_vec();

        let conflict = conflict_reason(&self.insert);
        let mut entries = Vec::new();
        for (row, broken) in batch.column(fields.len()).as_primitive::<UInt32Type>().iter().enumerate() {
            let members = members_of(row);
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
