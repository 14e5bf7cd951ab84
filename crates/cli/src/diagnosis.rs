//! Puts an error at its place in the statement, and suggests the nearest name.

use std::fmt::Write as _;
use std::path::Path;

use datafusion::common::{SchemaError, Span};
use datafusion::error::DataFusionError;
use datafusion_insert_new::Error;
use unicode_width::UnicodeWidthStr;

use crate::catalog::paths;
use crate::keywords;
use crate::script::lexer::{Kind, Token, tokens};
use crate::script::{Statement, holds_secret};
use crate::terminal::printable;

/// `script` names the statement's file. `tables` is asked only about an unknown table.
pub fn diagnose(
    error: &Error,
    statement: &Statement,
    script: Option<&str>,
    tables: impl FnOnce() -> Vec<String>,
) -> String {
    let text = statement.text.as_str();
    let message = message(error, &statement.text);
    let place = offset(error, &message, text);
    let (line, column) = line_and_column(statement, place.unwrap_or(0));
    let mut diagnosis = match (error, script) {
        (Error::Syntax { .. }, _) => {
            let script = script.map(|script| format!("{script}: ")).unwrap_or_default();
            format!("{script}syntax error at line {line}, column {column}: {message}")
        }
        (_, Some(script)) => format!("{script}, line {line}: {message}"),
        (_, None) => message.clone(),
    };
    if let Some(place) = place.filter(|_| !holds_secret(text)) {
        diagnosis += &excerpt(text, place);
        if let Some(nearest) = suggestion(error, &message, text, place, tables) {
            let _ = write!(diagnosis, "\nDid you mean {nearest}?");
        }
    }
    diagnosis
}

/// The name that is closest to `wanted` in spelling, if one is close.
pub fn nearest<T: AsRef<str>>(wanted: &str, names: impl IntoIterator<Item = T>) -> Option<T> {
    const MAX_NAME: usize = 1000;
    let lower = Some(wanted).filter(|wanted| wanted.len() <= MAX_NAME)?.to_lowercase();
    let distance = |name: &T| strsim::damerau_levenshtein(&name.as_ref().to_lowercase(), &lower);
    names.into_iter().min_by_key(distance).filter(|name| distance(name) <= wanted.len().div_ceil(4).min(3))
}

fn message(error: &Error, text: &str) -> String {
    match error {
        Error::Syntax { message, .. } => match message.split_once(", found") {
            Some((expected, _)) if holds_secret(text) => expected.to_owned(),
            _ => message.clone(),
        },
        // The error's full text would spell out the catalog and the schema.
        Error::Query(error)
            if let Some(found) = error.diagnostic().filter(|d| d.message.starts_with("table '")) =>
        {
            found.message.clone()
        }
        other => other.to_string(),
    }
}

/// The byte of `text` that the error is about.
fn offset(error: &Error, message: &str, text: &str) -> Option<usize> {
    let (line, column) = match error {
        Error::Syntax { line, column, .. } => (*line, *column),
        Error::Query(error) => span(error).map(|span| (span.start.line, span.start.column))?,
        Error::InvalidStatement { .. } | Error::InvalidTarget { .. } => return mentioned(message, text),
        _ => return None,
    };
    let start: usize = text.split_inclusive('\n').take(line.checked_sub(1)? as usize).map(str::len).sum();
    let before = text[start..].chars().take(column.checked_sub(1)? as usize);
    Some(start + before.map(char::len_utf8).sum::<usize>())
}

fn span(error: &DataFusionError) -> Option<Span> {
    error.diagnostic().and_then(|diagnostic| diagnostic.span).or_else(|| match error.find_root() {
        DataFusionError::SchemaError(error, _) if let SchemaError::FieldNotFound { field, .. } = &**error => {
            field.spans().first()
        }
        _ => None,
    })
}

/// The library's errors have no position, so find the token in `text` that `message` names.
fn mentioned(message: &str, text: &str) -> Option<usize> {
    let (complaint, valid) = message.split_once("choose from ").unwrap_or((message, ""));
    let complaint = complaint.split("did you mean").next().unwrap_or_default();
    let has_word =
        |text: &str, word: &str| text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|w| w == word);
    let is_meant = |token: &Token<'_>| match token.kind {
        Kind::Text => complaint.contains(token.text),
        Kind::Parameter => complaint.contains(&format!("parameter {};", token.text)),
        Kind::Word | Kind::Name if valid.is_empty() => {
            complaint.contains(&format!("no table named {}.", token.value()))
        }
        // The unknown name comes last, after any that say where it was looked for.
        Kind::Word | Kind::Name => {
            !keywords::contains(token.text)
                && has_word(complaint, &token.value())
                && !has_word(valid, &token.value())
        }
        _ => false,
    };
    const MAX_TOKENS: usize = 10_000;
    let meant = tokens(text).take(MAX_TOKENS).filter(is_meant);
    let rank =
        |token: &Token<'_>| std::cmp::Reverse(complaint.rfind(&token.value()).filter(|_| !valid.is_empty()));
    meant.min_by_key(rank).map(|token| token.start)
}

/// Counted from 1, in the script.
fn line_and_column(statement: &Statement, place: usize) -> (u64, u64) {
    let before = &statement.text[..place];
    let (indent, last) = before.rsplit_once('\n').map_or((statement.column, before), |(_, last)| (0, last));
    (statement.line + before.matches('\n').count() as u64 + 1, indent + last.chars().count() as u64 + 1)
}

/// The line around `place`, and a caret below it. It fits 80 columns, so that the caret stays in line.
fn excerpt(text: &str, place: usize) -> String {
    const BEFORE: usize = 50;
    const MAX_WIDTH: usize = 76;
    let shown = |character: char| printable(&character.to_string()).replace('\t', " ");
    let fitting = |characters: &mut dyn Iterator<Item = char>, room: usize| {
        let (mut pieces, mut used) = (Vec::new(), 0);
        for piece in characters.take_while(|character| !matches!(character, '\n' | '\r')).map(shown) {
            used += piece.width().max(1);
            pieces.push(if used > room { "…".to_owned() } else { piece });
            if used > room {
                break;
            }
        }
        pieces
    };
    let before: String = fitting(&mut text[..place].chars().rev(), BEFORE).into_iter().rev().collect();
    let after = fitting(&mut text[place..].chars(), MAX_WIDTH.saturating_sub(before.width())).concat();
    format!("\n  {before}{after}\n  {}^", " ".repeat(before.width()))
}

/// DataFusion suggests columns and functions itself, and the library its columns and options.
fn suggestion(
    error: &Error,
    message: &str,
    text: &str,
    place: usize,
    tables: impl FnOnce() -> Vec<String>,
) -> Option<String> {
    let mut last_two = [None, None];
    for token in tokens(text).take_while(|token| token.start <= place).filter(Token::is_code) {
        last_two = [Some(token), last_two[0]];
    }
    let found = last_two[0]?;
    if matches!(error, Error::Syntax { .. }) {
        // A misspelt keyword often passes for an alias, and the parser stumbles one word later.
        let stumbled = found.start == place && found.kind != Kind::Symbol;
        let words = last_two.into_iter().flatten().filter(|token| stumbled && token.kind == Kind::Word);
        let mut unknown = words.filter(|word| word.text.len() > 2 && !keywords::contains(word.text));
        return unknown.find_map(|word| nearest(word.text, keywords::of_clauses())).map(str::to_owned);
    }
    let name = found.value();
    if message.starts_with("table '") || message.contains("no table named") {
        return nearest(&name, tables());
    }
    if found.kind != Kind::Text || message.contains("choose from") || Path::new(&name).exists() {
        return None;
    }
    let (folder, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
    let siblings = paths(folder);
    let siblings = siblings.iter().map(|path| path[folder.len()..].trim_end_matches('/'));
    nearest(file, siblings).filter(|near| *near != file).map(|near| format!("'{folder}{near}'"))
}
