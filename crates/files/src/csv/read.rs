//! The second pass: from records to rows.

use itertools::Itertools;
use serde_json::Value;

use super::layout::Layout;
use super::records::{Record, Records};
use crate::input::Chunk;
use crate::options::OddRows;
use crate::problem::Problem;
use crate::rows::{Flaw, Place, Rows};

pub fn read(layout: &Layout, chunk: &Chunk, rows: &mut Rows<'_>) -> Result<(), Problem> {
    let (mut records, mut record) =
        (Records::new(chunk.text()?, layout.dialect, chunk.line), Record::default());
    while records.read(&mut record)? {
        let offset = chunk.offset + record.span.start as u64;
        if record.is_blank() || !layout.odd.wanted.contains(&offset) {
            continue;
        }
        let place = Place { span: record.span.clone(), line: record.line };
        if layout.is_ragged(&record) {
            rows.refuse(place, Flaw::Ragged { fields: record.fields.len(), columns: layout.names.len() });
        } else if let Some(oddity) = layout.odd.of(&record, offset, &layout.header) {
            if layout.odd.treatment == OddRows::Reject {
                rows.refuse(place, Flaw::Odd(oddity.reason()));
            }
        } else {
            let row = rows.begin(place);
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
