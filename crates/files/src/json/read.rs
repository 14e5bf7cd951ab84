//! The second pass: from objects to rows.

use serde_json::value::RawValue;

use super::records::Layout;
use crate::error::FileError;
use crate::input::Chunk;
use crate::rows::{RowError, RowsBuilder};
use crate::values::json::{Members, Value};

/// Bounds memory: each `{}` in an array of wide structs becomes a NULL in every field.
const MAX_VALUES_IN_CHUNK: usize = 1 << 26;

pub fn read(layout: &Layout, chunk: &Chunk, rows: &mut RowsBuilder<'_>) -> Result<(), FileError> {
    let mut values: Vec<Option<&RawValue>> = vec![None; layout.names.len()];
    let mut budget = MAX_VALUES_IN_CHUNK;
    layout.style.for_each_record(chunk, |position, members| {
        let line = position.line;
        values.fill(None);
        let error = match members {
            Ok(Members(members)) => {
                let mut has_repeat = false;
                for (index, (name, value)) in members.into_iter().enumerate() {
                    let column = column(layout, &name, index).ok_or(FileError::Changed)?;
                    has_repeat |= values[column].replace(value).is_some();
                }
                has_repeat.then_some(RowError::RepeatedMember)
            }
            Err(error) => Some(error),
        };
        if let Some(error) = error {
            rows.reject(position, error);
            return Ok(());
        }
        let row = rows.begin(position);
        let pushed = rows
            .builders
            .iter_mut()
            .try_for_each(|(column, builder)| builder.push_json(values[*column], row, &mut budget));
        pushed.ok_or_else(|| {
            let limit =
                format!("more than the limit of {MAX_VALUES_IN_CHUNK} values, absent members included");
            FileError::at(
                line,
                format!("the row has {limit}; read its column as text, with types => 'column STRING'"),
            )
        })
    })
}

/// Members mostly come in one order, so `index` is tried first.
fn column(layout: &Layout, name: &str, index: usize) -> Option<usize> {
    match layout.names.get_index(index) {
        Some(usual) if usual.eq_ignore_ascii_case(name) => Some(index),
        _ => layout.names.get_index_of(&name.to_lowercase()),
    }
}

pub fn value(layout: &Layout, record: &str, wanted: usize) -> Option<String> {
    let Members(members) = serde_json::from_str(record).ok()?;
    let (_, raw) = members.into_iter().find(|(name, _)| column(layout, name, wanted) == Some(wanted))?;
    Some(if let Value::String(text) = Value::new(raw) { text.into_owned() } else { raw.get().to_owned() })
}
