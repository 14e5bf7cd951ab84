//! `LIKE`, and the functions of regular expressions. A regular expression must be a constant.

use std::sync::Arc;

use arrow::array::{AsArray, ListBuilder, Scalar, StringViewBuilder};
use arrow::compute::like;
use arrow::datatypes::DataType::*;
use arrow::datatypes::Field;
use insert_new_common::{Result, invalid};

use super::Call;
use crate::expression::java_regex::JavaRegex;
use crate::expression::plan::Context;
use crate::expression::types::{STRING, array_of};
use crate::expression::value::Value;

pub(super) fn call(context: &Context, name: &str, args: &[Value]) -> Call {
    let [text, pattern, rest @ ..] = args else { return Ok(None) };
    let pattern =
        pattern.text().ok_or_else(|| invalid!("the regular expression of {name} must be constant text"))?;
    let regex = JavaRegex::new(pattern)?;
    if regex.repeats_empty_group && !matches!(name, "rlike" | "regexp_like") {
        return Err(invalid!("{name} does not support '{pattern}', which repeats a group that can be empty"));
    }
    let text = vec![context.coerce(text, &STRING)?];
    Ok(Some(match (name, rest) {
        ("rlike" | "regexp_like", []) => {
            Value::of_rows(text, Boolean, move |row| Some(regex.for_text(row.text(0))?.is_match(row.text(0))))
        }
        ("regexp_extract", [] | [_]) => {
            let group =
                rest.first().map_or(Some(1), Value::integer).and_then(|group| usize::try_from(group).ok());
            let Some(group) = group.filter(|&group| group <= regex.groups()) else {
                return Err(invalid!(
                    "regexp_extract needs the constant number of a group that '{pattern}' has"
                ));
            };
            Value::of_rows(text, STRING, move |row| {
                let found = regex.for_text(row.text(0))?.captures(row.text(0));
                Some(found.and_then(|found| found.get(group)).map_or("", |part| part.as_str()).to_owned())
            })
        }
        ("regexp_replace", [replacement]) => {
            let args = [text, vec![context.coerce(replacement, &STRING)?]].concat();
            Value::of_rows(args, STRING, move |row| replace(&regex, row.text(0), row.text(1)))
        }
        ("split", []) if !pattern.is_empty() => Value::of_arrays(text, array_of(STRING), move |arrays| {
            let mut lists =
                ListBuilder::new(StringViewBuilder::new()).with_field(Field::new("element", STRING, true));
            for text in arrays[0].as_string_view() {
                let parts =
                    text.map(|text| split(&regex, text).ok_or_else(|| invalid!("'{text}' cannot be split")));
                lists.append_option(parts.transpose()?.map(|parts| parts.into_iter().map(Some)));
            }
            Ok(Arc::new(lists.finish()))
        }),
        _ => return Ok(None),
    }))
}

/// In `replacement`, `$1` is a group and a backslash quotes the next character.
fn replace(regex: &JavaRegex, text: &str, replacement: &str) -> Option<String> {
    let mut result = String::new();
    let mut copied = 0;
    for found in regex.matches(text)? {
        result += &text[copied..found.get(0)?.start()];
        copied = found.get(0)?.end();
        let mut rest = replacement.chars().peekable();
        while let Some(next) = rest.next() {
            match next {
                '\\' => result.push(rest.next()?),
                '$' => {
                    let mut group =
                        Some(rest.next()?.to_digit(10)? as usize).filter(|&first| first < found.len())?;
                    // A further digit counts only while it still names a group.
                    while let Some(digit) = rest.peek().and_then(|digit| digit.to_digit(10))
                        && group * 10 + (digit as usize) < found.len()
                    {
                        group = group * 10 + digit as usize;
                        rest.next();
                    }
                    result += found.get(group).map_or("", |part| part.as_str());
                }
                other => result.push(other),
            }
        }
    }
    Some(result + &text[copied..])
}

fn split<'t>(regex: &JavaRegex, text: &'t str) -> Option<Vec<&'t str>> {
    let mut parts = Vec::new();
    let mut from = 0;
    for found in regex.matches(text)? {
        // An empty match at the start cuts nothing off.
        let delimiter = found.get(0)?;
        if delimiter.end() > 0 {
            parts.push(&text[from..delimiter.start()]);
            from = delimiter.end();
        }
    }
    parts.push(&text[from..]);
    Some(parts)
}

impl Context {
    pub(in crate::expression) fn like(
        &self,
        args: &[Value],
        escape: char,
        ignores_case: bool,
    ) -> Result<Value> {
        let mut args = self.typed(args, &[STRING, STRING])?;
        if let Some(pattern) = args[1].text().filter(|pattern| with_backslashes(pattern, escape).is_none()) {
            return Err(invalid!("the pattern '{pattern}' may have {escape} only before _, % and itself"));
        }
        if ignores_case {
            args = args.chunks(1).map(|arg| self.call("lower", arg)).collect::<Result<_>>()?;
        }
        let pattern =
            Value::of_rows(args.split_off(1), STRING, move |row| with_backslashes(row.text(0), escape));
        let constant = pattern.constant.clone().map(Scalar::new);
        args.push(pattern);
        Ok(Value::of_arrays(args, Boolean, move |arrays| {
            Ok(Arc::new(match &constant {
                Some(pattern) => like(&arrays[0], pattern)?,
                None => like(&arrays[0], &arrays[1])?,
            }))
        }))
    }
}

/// A `LIKE` pattern as Arrow takes it. Spark lets only `_`, `%` and the escape itself be escaped.
fn with_backslashes(pattern: &str, escape: char) -> Option<String> {
    let mut result = String::new();
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        let is_escaped = next == escape;
        let next =
            if is_escaped { rest.next().filter(|next| ['_', '%', escape].contains(next))? } else { next };
        if next == '\\' || (is_escaped && matches!(next, '_' | '%')) {
            result.push('\\');
        }
        result.push(next);
    }
    Some(result)
}
