//! Functions of text. Places and lengths count characters.

use arrow::datatypes::DataType::*;
use datafusion_spark::function::string as spark;
use insert_new_common::Result;
use itertools::Itertools;

use super::Call;
use crate::expression::plan::Context;
use crate::expression::types::STRING;
use crate::expression::value::{Row, Value};

/// A longer result of `repeat`, `lpad` or `rpad` fails the row, where it could exhaust the memory.
const MAX_BYTES: usize = 16 << 20;

pub(super) fn call(context: &Context, name: &str, args: &[Value]) -> Call {
    match (name, args) {
        ("length" | "char_length" | "character_length" | "octet_length", [bytes])
            if bytes.data_type == BinaryView =>
        {
            return Ok(Some(Value::of_udf(spark::length(), args.into(), Int32, Int32)));
        }
        // Spark has other versions of most of these functions for bytes and arrays.
        _ if args.iter().any(|arg| arg.data_type == BinaryView || arg.data_type.is_nested()) => {
            return Ok(None);
        }
        _ => {}
    }
    let texts = || context.typed(args, &vec![STRING; args.len()]);
    let counted = || context.typed(args, &[STRING, Int32, STRING]);
    let to_text = |args, function: fn(Row<'_>) -> Option<String>| Value::of_rows(args, STRING, function);
    let test = |function: fn(Row<'_>) -> bool| {
        Ok(Some(Value::of_rows(texts()?, Boolean, move |row| Some(function(row)))))
    };
    let int = |value: i32| Value::of(Int32, value);
    Ok(Some(match (name, args) {
        ("length" | "char_length" | "character_length", [_]) => {
            Value::of_udf(spark::length(), texts()?, Int32, Int32)
        }
        ("octet_length", [_]) => Value::of_rows(texts()?, Int32, |row| i32::try_from(row.text(0).len()).ok()),
        ("ascii", [_]) => Value::of_udf(spark::ascii(), texts()?, Int32, Int32),
        ("concat", [_, ..]) => Value::of_udf(spark::concat(), texts()?, STRING, STRING),
        ("concat_ws", [_, _, ..]) => Value::of_udf(spark::concat_ws(), texts()?, Utf8, STRING),
        ("substring" | "substr", [_, _] | [_, _, _]) => substring(context, args)?,
        ("left", [text, count]) => substring(context, &[text.clone(), int(1)?, count.clone()])?,
        ("right", [_, _]) => to_text(counted()?, |row| {
            let surplus = row.text(0).chars().count().saturating_sub(count(row, 1));
            Some(row.text(0).chars().skip(surplus).collect())
        }),
        ("upper" | "ucase", [_]) => to_text(texts()?, |row| Some(row.text(0).to_uppercase())),
        ("lower" | "lcase", [_]) => to_text(texts()?, |row| Some(row.text(0).to_lowercase())),
        ("reverse", [_]) => to_text(texts()?, |row| Some(row.text(0).chars().rev().collect())),
        ("trim" | "ltrim" | "rtrim", [text]) => {
            context.call(name, &[Value::of(STRING, " ")?, text.clone()])?
        }
        ("trim", [_, _]) => {
            to_text(texts()?, |row| Some(row.text(1).trim_matches(|c| row.text(0).contains(c)).into()))
        }
        ("ltrim", [_, _]) => {
            to_text(texts()?, |row| Some(row.text(1).trim_start_matches(|c| row.text(0).contains(c)).into()))
        }
        ("rtrim", [_, _]) => {
            to_text(texts()?, |row| Some(row.text(1).trim_end_matches(|c| row.text(0).contains(c)).into()))
        }
        ("lpad" | "rpad", [text, length]) => {
            context.call(name, &[text.clone(), length.clone(), Value::of(STRING, " ")?])?
        }
        ("lpad", [_, _, _]) => to_text(counted()?, |row| pad(row).map(|(text, padding)| padding + &text)),
        ("rpad", [_, _, _]) => to_text(counted()?, |row| pad(row).map(|(text, padding)| text + &padding)),
        ("repeat", [_, _]) => to_text(counted()?, |row| {
            (row.text(0).len() * count(row, 1) <= MAX_BYTES).then(|| row.text(0).repeat(count(row, 1)))
        }),
        ("replace", [text, old]) => {
            context.call(name, &[text.clone(), old.clone(), Value::of(STRING, "")?])?
        }
        ("replace", [_, _, _]) => to_text(texts()?, |row| {
            Some(if row.text(1).is_empty() {
                row.text(0).into()
            } else {
                row.text(0).replace(row.text(1), row.text(2))
            })
        }),
        ("translate", [_, _, _]) => to_text(texts()?, |row| {
            let translate = |c| {
                row.text(1)
                    .chars()
                    .position(|from| from == c)
                    .map_or(Some(c), |at| row.text(2).chars().nth(at))
            };
            // Spark marks a character to drop with NUL.
            (!row.text(2).contains('\0')).then(|| row.text(0).chars().filter_map(translate).collect())
        }),
        ("substring_index", [_, _, _]) => to_text(context.typed(args, &[STRING, STRING, Int32])?, |row| {
            Some(substring_index(row.text(0), row.text(1), row.int(2)).into())
        }),
        ("contains", [_, _]) => return test(|row| row.text(0).contains(row.text(1))),
        ("startswith", [_, _]) => return test(|row| row.text(0).starts_with(row.text(1))),
        ("endswith", [_, _]) => return test(|row| row.text(0).ends_with(row.text(1))),
        ("locate" | "position", [part, text]) => context.call("instr", &[text.clone(), part.clone()])?,
        ("instr", [_, _]) => Value::of_rows(texts()?, Int32, |row| {
            let place = row.text(0).find(row.text(1)).map_or(0, |at| row.text(0)[..at].chars().count() + 1);
            i32::try_from(place).ok()
        }),
        _ => return Ok(None),
    }))
}

/// A negative count is as good as zero.
fn count(row: Row<'_>, at: usize) -> usize {
    row.int(at).try_into().unwrap_or(0)
}

fn substring(context: &Context, args: &[Value]) -> Result<Value> {
    let mut args = context.typed(args, &[STRING, Int32, Int32])?;
    let length = match args.get(2) {
        Some(length) => length.clone(),
        None => Value::of(Int32, i32::MAX)?,
    };
    // datafusion-spark fails on a negative length.
    let length = Value::of_rows(vec![length], Int64, |row| Some(row.int(0).max(0)));
    args = vec![args[0].clone(), args[1].clone().relayout(&Int64), length];
    Ok(Value::of_udf(spark::substring(), args, STRING, STRING))
}

/// The text, cut to the length asked for, and the padding that it lacks.
fn pad(row: Row<'_>) -> Option<(String, String)> {
    let length = Some(count(row, 1)).filter(|&length| length <= MAX_BYTES)?;
    let text: String = row.text(0).chars().take(length).collect();
    let padding = row.text(2).chars().cycle().take(length - text.chars().count()).collect();
    Some((text, padding))
}

/// What lies before the `count`th delimiter, or after it if counted from the end. Delimiters may overlap.
fn substring_index<'a>(text: &'a str, delimiter: &str, count: i64) -> &'a str {
    if delimiter.is_empty() || count == 0 {
        return "";
    }
    let starts =
        text.char_indices().map(|(at, _)| at).filter(|&at| text[at..].starts_with(delimiter)).collect_vec();
    let nth = count.unsigned_abs() as usize - 1;
    match count > 0 {
        true => starts.get(nth).map_or(text, |&at| &text[..at]),
        false => starts.iter().rev().nth(nth).map_or(text, |&at| &text[at + delimiter.len()..]),
    }
}
