//! Builds one column of any type, from the fields of CSV or the values of JSON.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StringViewBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion_insert_new::Result;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::json::{Value, compact};
use super::keywords::is_missing;
use super::number::DecimalMark;
use super::scalar_builder::ScalarBuilder;
use super::spec::ParseSpec;

pub enum ColumnBuilder<'a> {
    Scalar(Box<ScalarBuilder<'a>>),
    Nested(Box<Nested<'a>>),
}

pub struct Nested<'a> {
    shape: Shape<'a>,
    nulls: NullBufferBuilder,
    bad_rows: Vec<u32>,
}

enum Shape<'a> {
    List { field: &'a FieldRef, lengths: Vec<usize>, items: ColumnBuilder<'a> },
    Map { field: &'a FieldRef, lengths: Vec<usize>, keys: Box<StringViewBuilder>, values: ColumnBuilder<'a> },
    Struct { fields: &'a Fields, by_name: HashMap<String, usize>, members: Vec<ColumnBuilder<'a>> },
}

impl<'a> ColumnBuilder<'a> {
    pub fn new(spec: &'a ParseSpec, rows: usize) -> Self {
        let shape = match spec {
            ParseSpec::Scalar(scalar) => return Self::Scalar(ScalarBuilder::new(scalar, rows).into()),
            ParseSpec::List(field, item) => {
                Shape::List { field, lengths: Vec::new(), items: Self::new(item, rows) }
            }
            ParseSpec::Map(field, value) => Shape::Map {
                field,
                lengths: Vec::new(),
                keys: Box::default(),
                values: Self::new(value, rows),
            },
            ParseSpec::Struct(fields, members) => Shape::Struct {
                by_name: fields
                    .iter()
                    .enumerate()
                    .map(|(index, field)| (field.name().to_lowercase(), index))
                    .collect(),
                members: members.iter().map(|member| Self::new(member, rows)).collect(),
                fields,
            },
        };
        Self::Nested(Box::new(Nested { shape, nulls: NullBufferBuilder::new(rows), bad_rows: Vec::new() }))
    }

    /// For an array, a struct or a map, `text` must be JSON.
    #[inline]
    pub fn push_text(&mut self, text: Option<&str>, row: u32) {
        match self {
            Self::Scalar(builder) => builder.push(text, row),
            Self::Nested(nested) => nested.push_text(text, row),
        }
    }

    /// Subtracts one from `budget` for each value at any depth. Returns `None` when it runs out.
    pub fn push_json(&mut self, raw: Option<&RawValue>, row: u32, budget: &mut usize) -> Option<()> {
        *budget = budget.checked_sub(1)?;
        let builder = match self {
            Self::Scalar(builder) => builder,
            Self::Nested(nested) => return nested.push(raw.map_or(Value::Null, Value::new), row, budget),
        };
        match raw {
            Some(raw) if builder.takes_text() && raw.get().starts_with(['{', '[']) => {
                builder.push(Some(&compact(raw.get())), row)
            }
            _ => match raw.map_or(Value::Null, Value::new) {
                Value::Null => builder.push(None, row),
                Value::Word(word) => builder.push(Some(word), row),
                Value::Number(number) => builder.push_marked(Some(number), DecimalMark::Point, row),
                Value::String(text) => builder.push(Some(&text), row),
                Value::Array(_) | Value::Object(_) | Value::Invalid => builder.push_bad_value(row),
            },
        }
        Some(())
    }

    /// Adds the rows that did not fit to `bad_rows`.
    pub fn finish(self, bad_rows: &mut Vec<u32>) -> Result<ArrayRef> {
        let mut nested = match self {
            Self::Scalar(builder) => return builder.finish(bad_rows),
            Self::Nested(nested) => *nested,
        };
        bad_rows.extend(nested.bad_rows);
        let len = nested.nulls.len();
        let nulls = nested.nulls.finish();
        Ok(match nested.shape {
            Shape::List { field, lengths, items } => Arc::new(ListArray::try_new(
                Arc::clone(field),
                OffsetBuffer::from_lengths(lengths),
                items.finish(bad_rows)?,
                nulls,
            )?),
            Shape::Map { field, lengths, mut keys, values } => {
                let pair = if let DataType::Struct(pair) = field.data_type() {
                    pair.clone()
                } else {
                    Fields::empty()
                };
                let entries = StructArray::try_new(
                    pair,
                    vec![Arc::new(keys.finish()), values.finish(bad_rows)?],
                    None,
                )?;
                Arc::new(MapArray::try_new(
                    Arc::clone(field),
                    OffsetBuffer::from_lengths(lengths),
                    entries,
                    nulls,
                    false,
                )?)
            }
            Shape::Struct { fields, members, .. } => {
                let members = members.into_iter().map(|member| member.finish(bad_rows)).try_collect()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, len)?)
            }
        })
    }
}

impl Nested<'_> {
    fn push_text(&mut self, text: Option<&str>, row: u32) {
        let parse = |text| serde_json::from_str(text).map_or(Value::Invalid, Value::new);
        // No limit is needed: the user declared this type, so the file cannot make it wider.
        let mut budget = usize::MAX;
        self.push(text.map_or(Value::Null, parse), row, &mut budget);
    }

    fn push(&mut self, value: Value<'_>, row: u32, budget: &mut usize) -> Option<()> {
        let mut fits = match &value {
            Value::String(text) => is_missing(text),
            other => matches!(other, Value::Null),
        };
        let mut is_valid = false;
        match (&mut self.shape, value) {
            (Shape::List { lengths, items, .. }, Value::Array(raws)) => {
                (fits, is_valid) = (true, true);
                lengths.push(raws.len());
                raws.into_iter().try_for_each(|raw| items.push_json(Some(raw), row, budget))?;
            }
            (Shape::Map { lengths, keys, values, .. }, Value::Object(members)) => {
                (fits, is_valid) = (members.0.iter().map(|(key, _)| key).all_unique(), true);
                lengths.push(members.0.len());
                for (key, raw) in members.0 {
                    keys.append_value(key);
                    values.push_json(Some(raw), row, budget)?;
                }
            }
            (Shape::List { lengths, .. } | Shape::Map { lengths, .. }, _) => lengths.push(0),
            (Shape::Struct { by_name, members, .. }, value) => {
                let mut raws = vec![None; members.len()];
                if let Value::Object(given) = value {
                    let mut place = |(name, raw): (std::borrow::Cow<'_, str>, _)| {
                        let index = by_name.get(name.as_ref()).or_else(|| by_name.get(&name.to_lowercase()));
                        index.is_some_and(|&index| raws[index].replace(raw).is_none())
                    };
                    (fits, is_valid) = (given.0.into_iter().all(&mut place), true);
                }
                members
                    .iter_mut()
                    .zip(raws)
                    .try_for_each(|(member, raw)| member.push_json(raw, row, budget))?;
            }
        }
        self.nulls.append(is_valid);
        self.bad_rows.extend((!fits).then_some(row));
        Some(())
    }
}
