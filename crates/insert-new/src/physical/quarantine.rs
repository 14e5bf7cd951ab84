//! The rows that go to the quarantine table.
//!
//! They are stored by an INSERT NEW of their own, keyed on the target, a hash of the source row, and which of its
//! identical copies it is. So a rerun adds nothing, racing writers store each once, and two identical bad rows stay
//! two. The hash leaves out NULLs, so that a new column does not make an old row look new.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit, UInt32Type};
use futures::{StreamExt, stream};
use insert_new_common::json::json_members;
use insert_new_common::memory::MemoryShare;
use insert_new_common::rows::select;
use insert_new_common::spill::{Batches, SpillBuffer};
use insert_new_common::text_hash;
use itertools::Itertools;

use crate::Result;
use crate::join::{AntiJoin, conflict_reason};
use crate::resolved::ResolvedInsert;
use crate::source_files::{InvalidFile, own_columns};

pub const QUARANTINE_KEYS: [&str; 3] = ["target", "row_hash", "occurrence"];
/// The columns that a quarantine table of the first release lacks.
pub const RUN_COLUMNS: [&str; 2] = ["run_id", "user_metadata"];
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
        Field::new(RUN_COLUMNS[0], DataType::Utf8, true),
        Field::new(RUN_COLUMNS[1], DataType::Utf8, true),
    ]))
}

/// The rows for the quarantine table. Numbering identical rows takes memory, so it may need several passes.
/// In the columns `hashed_nulls`, a NULL is part of the hash, as it was in the first release.
pub fn quarantined_rows(
    join: &AntiJoin,
    malformed: &SpillBuffer,
    run: &str,
    hashed_nulls: Vec<String>,
    memory: &MemoryShare,
) -> Result<Batches> {
    let run = run.to_owned();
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
        let counter = || CopyCounter {
            hashed_nulls: hashed_nulls.clone(),
            pass,
            passes,
            ..CopyCounter::new(&insert, &run)
        };
        let (mut of_held, mut of_malformed) = (counter(), counter());
        let held = select(&held, rows.clone(), columns.clone()).map(move |batch| of_held.describe(&batch?));
        held.chain(malformed.read().map(move |batch| of_malformed.describe_malformed(&batch?)))
    };
    Ok(reservation.hold_for(stream::iter(0..passes).flat_map(pass)))
}

/// One row for each file that cannot be read.
pub(super) fn quarantined_files(
    insert: &Arc<ResolvedInsert>,
    run: &str,
    files: &BTreeMap<String, InvalidFile>,
) -> Result<RecordBatch> {
    let entries = files.iter().map(|(file, InvalidFile { line, problem })| {
        let json = serde_json::json!({ "file": file }).to_string();
        RejectedEntry {
            reason: problem,
            hash: text_hash(&format!("{json} {line:?} {problem}")),
            json,
            file: Some(file),
            line: line.map(u64::cast_signed),
        }
    });
    CopyCounter::new(insert, run).count(entries.collect())
}

struct CopyCounter {
    insert: Arc<ResolvedInsert>,
    run: String,
    hashed_nulls: Vec<String>,
    pass: usize,
    passes: usize,
    /// By the hash of a row.
    copies: HashMap<u128, i64>,
}

struct RejectedEntry<'a> {
    reason: &'a str,
    json: String,
    hash: u128,
    file: Option<&'a str>,
    line: Option<i64>,
}

impl CopyCounter {
    fn new(insert: &Arc<ResolvedInsert>, run: &str) -> Self {
        let (hashed_nulls, copies) = Default::default();
        Self { insert: Arc::clone(insert), run: run.to_owned(), hashed_nulls, pass: 0, passes: 1, copies }
    }

    /// `batch` has the source columns, perhaps with the rows' origins, and then the broken rule.
    fn describe(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let insert = Arc::clone(&self.insert);
        let all = &insert.conformer.source.fields;
        let fields = all[..own_columns(all)].into();
        let mut members_of = json_members(&fields, batch.columns())?;
        let compared = (0..fields.len()).filter(|&column| !insert.policy.ignores(fields[column].name()));
        let nulls = |column: usize| {
            batch
                .column(column)
                .logical_nulls()
                .filter(|_| !self.hashed_nulls.contains(fields[column].name()))
        };
        let compared = compared
            .sorted_by_key(|&column| fields[column].name())
            .map(|column| (column, nulls(column)))
            .collect_vec();
        let origins = match &batch.columns()[fields.len()..all.len()] {
            [files, lines] => Some((cast(files, &DataType::Utf8)?, lines.as_primitive::<Int64Type>())),
            _ => None,
        };
        let origins = origins.as_ref().map(|(files, lines)| (files.as_string::<i32>(), *lines));

        let conflict = conflict_reason(&self.insert);
        let mut entries = Vec::new();
        for (row, broken) in batch.column(all.len()).as_primitive::<UInt32Type>().iter().enumerate() {
            let members = members_of(row);
            let hashed =
                compared.iter().filter(|(_, nulls)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            let origin = origins.filter(|(files, _)| files.is_valid(row));
            entries.push(RejectedEntry {
                reason: broken
                    .map_or(conflict.as_str(), |rule| &insert.conformer.rules[rule as usize].reason),
                json: format!("{{{}}}", members.join(",")),
                hash: text_hash(&hashed.map(|(column, _)| &members[*column]).join(",")),
                file: origin.map(|(files, _)| files.value(row)),
                line: origin.map(|(_, lines)| lines.value(row)),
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
            hash: text_hash(text(1, row)),
            file: Some(text(2, row)),
            line: Some(line),
        };
        self.count(
            batch.column(3).as_primitive::<Int64Type>().values().iter().enumerate().map(entry).collect(),
        )
    }

    /// The entries of this pass, each with the number of its copy.
    fn count(&mut self, mut entries: Vec<RejectedEntry<'_>>) -> Result<RecordBatch> {
        entries.retain(|entry| (entry.hash % self.passes as u128) as usize == self.pass);
        let occurrence = |entry: &RejectedEntry<'_>| {
            *self.copies.entry(entry.hash).and_modify(|copies| *copies += 1).or_insert(1)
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
            Arc::new(entries.iter().map(|entry| entry.file).collect::<StringArray>()),
            Arc::new(entries.iter().map(|entry| entry.line).collect::<Int64Array>()),
            Arc::new(StringArray::new_repeated(&self.run, entries.len())),
            Arc::new(StringArray::from(vec![self.insert.policy.user_metadata.as_deref(); entries.len()])),
        ];
        Ok(RecordBatch::try_new(quarantine_schema(), columns)?)
    }
}
