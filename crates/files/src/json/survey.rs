//! The first pass over a file: the shape of its objects, and evidence on each member.

use futures::TryStreamExt;
use serde_json::value::RawValue;

use super::records::{Layout, Style};
use crate::infer::Findings;
use crate::input::{CHUNK_BYTES, Chunk, Text, blocking};
use crate::options::{MOST_COLUMNS, Options};
use crate::problem::Problem;
use crate::values::Node;
use crate::values::json::{DEEPEST, Members, Value};

pub async fn survey(text: Text, options: &Options) -> Result<Findings<Layout>, Problem> {
    let (text, (style, start)) = text.with(|text| Ok(Style::detect(text.sample(0)?.text))).await?;
    let layout = |names| Layout { style, start, names };
    let tally = |chunk: Chunk| blocking(move || Tally::of(style, &chunk));
    let mut tallies =
        layout(Default::default()).chunks(text, CHUNK_BYTES).map_ok(tally).try_buffered(options.workers);
    let mut all = Tally::default();
    while let Some(tally) = tallies.try_next().await? {
        all.row.merge(&tally.row, true);
        all.rows += tally.rows;
        all.first_flaw = all.first_flaw.or(tally.first_flaw);
        if all.row.size() > MOST_COLUMNS {
            return Err(too_wide(None));
        }
    }
    if let (0, Some(problem)) = (all.rows, all.first_flaw) {
        return Err(problem);
    }
    if all.rows > 0 && all.row.members.is_empty() {
        return Err(Problem::whole("its objects have no members, and so it has no columns; check the file"));
    }
    Ok(Findings {
        layout: Some(layout(all.row.members.keys().cloned().collect())),
        columns: all
            .row
            .members
            .into_values()
            .enumerate()
            .map(|(index, (name, node))| (name, index, node))
            .collect(),
        rows: all.rows,
        warnings: Vec::new(),
    })
}

fn too_wide(line: Option<u64>) -> Problem {
    let text = format!(
        "its objects have more than the limit of {MOST_COLUMNS} distinct members; keep keys that are data in arrays"
    );
    Problem::Invalid { line, message: text }
}

#[derive(Default)]
struct Tally {
    row: Node,
    rows: u64,
    /// To explain a file in which nothing is a row.
    first_flaw: Option<Problem>,
}

impl Tally {
    fn of(style: Style, chunk: &Chunk) -> Result<Self, Problem> {
        let (mut tally, mut walk) = (Self::default(), Walk { line: 0, new_members: 0 });
        style.each(chunk, |place, row| match row {
            Ok(members) => {
                (tally.rows, walk.line) = (tally.rows + 1, place.line);
                walk.object(&mut tally.row, &members, 0)
            }
            Err(flaw) => {
                tally.first_flaw.get_or_insert_with(|| {
                    Problem::at(place.line, format!("{flaw}; write one object for each row"))
                });
                Ok(())
            }
        })?;
        Ok(tally)
    }
}

struct Walk {
    line: u64,
    new_members: usize,
}

impl Walk {
    fn object(&mut self, node: &mut Node, members: &Members<'_>, depth: usize) -> Result<(), Problem> {
        node.has_objects = true;
        for (name, value) in &members.0 {
            let (member, is_new) = node.member(name, depth == 0);
            self.new_members += usize::from(is_new);
            // Pooled members count until the chunk ends, hence the slack.
            if self.new_members > 4 * MOST_COLUMNS {
                return Err(too_wide(Some(self.line)));
            }
            self.value(member, value, depth + 1)?;
        }
        Ok(())
    }

    fn value(&mut self, node: &mut Node, raw: &RawValue, depth: usize) -> Result<(), Problem> {
        if depth > DEEPEST {
            return Err(Problem::at(
                self.line,
                format!("the JSON nests deeper than the limit of {DEEPEST} levels; flatten it"),
            ));
        }
        match Value::new(raw) {
            Value::Null | Value::Invalid => {}
            Value::Word(word) => node.scalars.add(word, self.line),
            Value::Number(number) => node.scalars.add_number(number),
            Value::String(text) => node.scalars.add_quoted(&text, self.line),
            Value::Object(members) => self.object(node, &members, depth)?,
            Value::Array(items) => {
                let item = node.item.get_or_insert_default();
                items.into_iter().try_for_each(|raw| self.value(item, raw, depth + 1))?;
            }
        }
        Ok(())
    }
}
