//! The first pass over a JSON file: collects the shape of its objects and statistics on each member.

use futures::TryStreamExt;
use serde_json::value::RawValue;

use super::records::{Layout, Style};
use crate::error::FileError;
use crate::inferred::Inferred;
use crate::input::{CHUNK_BYTES, Chunk, Text};
use crate::options::{MAX_COLUMNS, Options};
use crate::values::ColumnStats;
use crate::values::json::{MAX_DEPTH, Members, Value};

pub async fn infer(text: Text, options: &Options) -> Result<Inferred<Layout>, FileError> {
    let (text, (style, start)) = text.run_blocking(|text| Ok(Style::detect(text.sample(0)?.text))).await?;
    let (style, start) = if options.is_json_lines { (Style::Lines, 0) } else { (style, start) };
    let layout = |names| Layout { style, start, names };
    let effort = text.effort;
    let collect_stats = |chunk: Chunk| effort.run(move || RowStats::of(style, &chunk));
    let mut chunk_stats = layout(Default::default())
        .chunks(text, CHUNK_BYTES)
        .map_ok(collect_stats)
        .try_buffered(options.concurrency);
    let mut all = RowStats::default();
    while let Some(stats) = chunk_stats.try_next().await? {
        all.row.merge(&stats.row, true);
        all.rows += stats.rows;
        all.first_error = all.first_error.or(stats.first_error);
        if all.row.size() > MAX_COLUMNS {
            return Err(too_wide(None));
        }
    }
    // A round of a pipe may well hold only a broken line, which is then a bad row like any other.
    if let (0, Some(error), false) = (all.rows, all.first_error, options.is_json_lines) {
        return Err(error);
    }
    if all.rows > 0 && all.row.members.is_empty() {
        return Err(FileError::new("its objects have no members, and so it has no columns; check the file"));
    }
    Ok(Inferred {
        layout: Some(layout(all.row.members.keys().cloned().collect())),
        columns: all
            .row
            .members
            .into_values()
            .enumerate()
            .map(|(index, (name, stats))| (name, index, stats))
            .collect(),
        rows: all.rows,
        warnings: Vec::new(),
    })
}

fn too_wide(line: Option<u64>) -> FileError {
    let text = format!(
        "its objects have more than the limit of {MAX_COLUMNS} distinct members; keep keys that are data in arrays"
    );
    FileError::Invalid { line, message: text }
}

#[derive(Default)]
struct RowStats {
    row: ColumnStats,
    rows: u64,
    /// Reported if the file turns out to have no valid row.
    first_error: Option<FileError>,
}

impl RowStats {
    fn of(style: Style, chunk: &Chunk) -> Result<Self, FileError> {
        let mut stats = Self::default();
        let mut profiler = Profiler { line: 0, new_members: 0 };
        style.for_each_record(chunk, |position, row| match row {
            Ok(members) => {
                stats.rows += 1;
                profiler.line = position.line;
                profiler.object(&mut stats.row, &members, 0)
            }
            Err(error) => {
                stats.first_error.get_or_insert_with(|| {
                    FileError::at(position.line, format!("{error}; write one object for each row"))
                });
                Ok(())
            }
        })?;
        Ok(stats)
    }
}

struct Profiler {
    line: u64,
    new_members: usize,
}

impl Profiler {
    fn object(
        &mut self,
        stats: &mut ColumnStats,
        members: &Members<'_>,
        depth: usize,
    ) -> Result<(), FileError> {
        stats.has_objects = true;
        for (name, value) in &members.0 {
            let (member, is_new) = stats.member(name, depth == 0);
            self.new_members += usize::from(is_new);
            // Looser than `MAX_COLUMNS`, because this count includes members that have since been pooled.
            if self.new_members > 4 * MAX_COLUMNS {
                return Err(too_wide(Some(self.line)));
            }
            self.value(member, value, depth + 1)?;
        }
        Ok(())
    }

    fn value(&mut self, stats: &mut ColumnStats, raw: &RawValue, depth: usize) -> Result<(), FileError> {
        if depth > MAX_DEPTH {
            return Err(FileError::at(
                self.line,
                format!("the JSON nests deeper than the limit of {MAX_DEPTH} levels; flatten it"),
            ));
        }
        match Value::new(raw) {
            Value::Null | Value::Invalid => {}
            Value::Word(word) => stats.scalars.add(word, self.line),
            Value::Number(number) => stats.scalars.add_number(number),
            Value::String(text) => stats.scalars.add_quoted(&text, self.line),
            Value::Object(members) => self.object(stats, &members, depth)?,
            Value::Array(items) => {
                let item = stats.item.get_or_insert_default();
                items.into_iter().try_for_each(|raw| self.value(item, raw, depth + 1))?;
            }
        }
        Ok(())
    }
}
