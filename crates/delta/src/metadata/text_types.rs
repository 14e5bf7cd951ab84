//! `CHAR(n)` and `VARCHAR(n)`, which Delta stores as plain text.
//!
//! Spark records such a column's whole type in its metadata, as in `struct<a:varchar(3),b:array<char(2)>>`.

use arrow::datatypes::{DataType, Field, FieldRef};
use itertools::Itertools;

use crate::expression::{quote_name, type_name};

pub const DECLARED_TEXT_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// The most characters that a text column takes, if it has a limit.
pub fn text_length(column: &Field) -> Option<usize> {
    length_of(column.metadata().get(DECLARED_TEXT_TYPE)?)
}

/// Whether it is a `CHAR(n)`, whose values are equal whatever blanks they end in.
pub fn is_padded(column: &Field) -> bool {
    column.metadata().get(DECLARED_TEXT_TYPE).is_some_and(|declared| declared.starts_with("char("))
}

fn length_of(declared: &str) -> Option<usize> {
    declared.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?.parse().ok()
}

/// The column's declared type, and the condition in Spark SQL that its lengths impose.
pub(super) fn length_check(column: &Field) -> Option<(&str, String)> {
    let declared = column.metadata().get(DECLARED_TEXT_TYPE)?;
    Some((declared, condition(&quote_name(column.name()), column.data_type(), declared)?))
}

/// `None` if no part of `value` has a limit. A struct's fields go by position, as in Spark.
fn condition(value: &str, data_type: &DataType, declared: &str) -> Option<String> {
    let parts = parts_of(declared);
    let each = |array: &str, element: &Field, declared: &&str| {
        Some(format!("forall({array}, x -> {})", condition("x", element.data_type(), declared)?))
    };
    let conditions = match (data_type, parts.as_deref()) {
        (DataType::Utf8, _) => vec![format!("character_length({value}) <= {}", length_of(declared)?)],
        (DataType::List(item), Some([element])) => Vec::from_iter(each(value, item, element)),
        (DataType::Map(entry, _), Some(parts)) => {
            let sides = ["map_keys", "map_values"].iter().zip(super::children(entry.data_type())).zip(parts);
            sides.filter_map(|((side, field), part)| each(&format!("{side}({value})"), field, part)).collect()
        }
        (DataType::Struct(fields), Some(parts)) => {
            let within = |(field, part): (&FieldRef, &&str)| {
                let declared = field_type(part, field)?;
                let condition =
                    condition(&format!("{value}.{}", quote_name(field.name())), field.data_type(), declared)?;
                Some(format!("({condition})"))
            };
            fields.iter().zip(parts).filter_map(within).collect()
        }
        _ => Vec::new(),
    };
    (!conditions.is_empty()).then(|| format!("{value} IS NULL OR {}", conditions.iter().join(" AND ")))
}

/// The declared type of a column whose structs have gained fields. Spark would not see those that it lacks.
pub(super) fn redeclared(column: &Field) -> Option<String> {
    Some(declare(column.data_type(), Some(column.metadata().get(DECLARED_TEXT_TYPE)?)))
}

fn declare(data_type: &DataType, declared: Option<&str>) -> String {
    let parts = declared.and_then(parts_of).unwrap_or_default();
    match data_type {
        DataType::List(item) => format!("array<{}>", declare(item.data_type(), parts.first().copied())),
        DataType::Struct(fields) => {
            let field = |(at, field): (usize, &FieldRef)| {
                let declared = parts.get(at).and_then(|part| field_type(part, field));
                let is_plain = field.name().chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                let name = if is_plain { field.name().clone() } else { quote_name(field.name()) };
                format!("{name}:{}", declare(field.data_type(), declared))
            };
            format!("struct<{}>", fields.iter().enumerate().map(field).join(","))
        }
        DataType::Map(entry, _) if declared.is_none() => {
            let sides = super::children(entry.data_type());
            format!("map<{}>", sides.iter().map(|side| declare(side.data_type(), None)).join(","))
        }
        DataType::Timestamp(_, zone) => if zone.is_some() { "timestamp" } else { "timestamp_ntz" }.to_owned(),
        _ => declared.map_or_else(|| type_name(data_type).to_lowercase(), str::to_owned),
    }
}

/// The type in a struct's `name:type`.
fn field_type<'a>(part: &'a str, field: &Field) -> Option<&'a str> {
    part.strip_prefix(&format!("{}:", field.name())).or(part.split_once(':').map(|(_, it)| it))
}

/// What a nested type has between its angle brackets.
fn parts_of(declared: &str) -> Option<Vec<&str>> {
    declared.split_once('<').map(|(_, rest)| split_parts(rest.strip_suffix('>').unwrap_or(rest)))
}

/// Cuts at the commas that lie within no brackets.
fn split_parts(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        character == ',' && depth == 0
    };
    list.split(is_separator).collect()
}
