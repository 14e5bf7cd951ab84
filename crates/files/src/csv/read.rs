//! The second pass: from records to rows.

use itertools::Itertools;
use serde_json::Value;

use super::layout::Layout;
use super::records::{Record, Records};
use crate::error::FileError;
use crate::input::Chunk;
use crate::options::NonDataPolicy;
use crate::rows::{RowError, RowPosition, RowsBuilder};

pub fn read(layout: &Layout, chunk: &Chunk, rows: &mut RowsBuilder<'_>) -> Result<(), FileError> {
    let mut records = Records::new(chunk.text()?, layout.dialect, chunk.line);
    let mut record = Record::default();
    while records.read(&mut record)? {
        let offset = chunk.offset + record.span.start as u64;
        if record.is_blank() || !layout.non_data.wanted.contains(&offset) {
            continue;
        }
        let position = RowPosition { span: record.span.clone(), line: record.line };
        if layout.is_ragged(&record) {
            rows.reject(
                position,
                RowError::Ragged { fields: record.fields.len(), columns: layout.names.len() },
            );
        } else if let Some(kind) = layout.non_data.of(&record, offset, &layout.header) {
            if layout.non_data.policy == NonDataPolicy::Reject {
                rows.reject(position, RowError::NonData(kind.reason()));
            }
        } else {
            let row = rows.begin(position);
            for (column, builder) in &mut rows.builders {
                builder.push_text(record.fields.get(*column).and_then(|field| layout.value(field)), row);
            }
        }
    }
    Ok(())
}

/// The fields of a record that has been read before.
pub fn values(layout: &Layout, text: &str) -> Vec<Option<String>> {
    let mut record = Record::default();
    drop(Records::new(text, layout.dialect, 1).read(&mut record));
    record.fields.iter().map(|field| layout.value(field).map(str::to_owned)).collect()
}

pub fn to_json(layout: &Layout, text: &str) -> String {
    let member = |(name, value): (&String, Option<String>)| {
        format!("{}:{}", Value::from(name.as_str()), Value::from(value))
    };
    format!("{{{}}}", layout.names.iter().zip(values(layout, text)).map(member).join(","))
}
