//! Text to tokens to one statement, with errors that give a line and a column.

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use insert_new_common::invalid;
use sqlparser::dialect::{Dialect, dialect_from_str};
use sqlparser::keywords::Keyword;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::dialect::{InsertNewDialect, is_insert_new};
use super::grammar::InsertNew;
use crate::{Error, Result};

pub(super) fn tokenize(state: &SessionState, sql: &str) -> Result<Vec<TokenWithSpan>> {
    Tokenizer::new(session_dialect(state)?.as_ref(), sql)
        .tokenize_with_location()
        .map_err(|error| Error::syntax(error.message, error.location.line, error.location.column))
}

/// If the statement is an INSERT NEW, DataFusion's statement holds only its `EXPLAIN`, if any.
pub(super) fn parse(
    state: &SessionState,
    tokens: Vec<TokenWithSpan>,
) -> Result<(Statement, Option<InsertNew>)> {
    let tokens = spell_out_time_zone(tokens);
    let limit = state.config_options().sql_parser.recursion_limit.get();
    if !is_insert_new(&tokens) {
        return Ok((parse_one(session_dialect(state)?.as_ref(), tokens, limit)?, None));
    }
    let dialect = InsertNewDialect::new(session_dialect(state)?, limit);
    Ok((parse_one(&dialect, tokens, limit)?, dialect.into_parsed()))
}

/// DataFusion knows `SET TIME ZONE = 'UTC'`, but not the standard form without the equals sign.
fn spell_out_time_zone(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut start =
        tokens.iter().enumerate().filter(|(_, token)| !matches!(token.token, Token::Whitespace(_)));
    let mut is_next = |keyword| matches!(start.next(), Some((_, t)) if matches!(&t.token, Token::Word(word) if word.keyword == keyword));
    if [Keyword::SET, Keyword::TIME, Keyword::ZONE].into_iter().all(&mut is_next)
        && let Some((at, TokenWithSpan { token: Token::SingleQuotedString(_), .. })) = start.next()
    {
        tokens.insert(at, TokenWithSpan::wrap(Token::Eq));
    }
    tokens
}

pub(super) fn session_dialect(state: &SessionState) -> Result<Box<dyn Dialect>> {
    let name = &state.config_options().sql_parser.dialect;
    dialect_from_str(name)
        .ok_or_else(|| invalid!("the SQL dialect {name} is unknown; SET datafusion.sql_parser.dialect"))
}

fn parse_one(dialect: &dyn Dialect, tokens: Vec<TokenWithSpan>, recursion_limit: usize) -> Result<Statement> {
    let last = tokens.iter().rfind(|token| !matches!(token.token, Token::Whitespace(_) | Token::SemiColon));
    let end = last.map_or((1, 1), |token| (token.span.end.line, token.span.end.column));
    let is_options =
        |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.keyword == Keyword::OPTIONS);
    let may_hold_secrets = !is_insert_new(&tokens) && tokens.iter().any(is_options);
    let mut parser =
        DFParserBuilder::new(tokens).with_dialect(dialect).with_recursion_limit(recursion_limit).build()?;
    let mut statements =
        parser.parse_statements().map_err(|error| syntax_error(error, end, may_hold_secrets))?;
    match (statements.pop_front(), statements.is_empty()) {
        (Some(statement), true) => Ok(statement),
        (Some(_), false) => Err(invalid!("the text holds several statements; run them one at a time")),
        (None, _) => Err(invalid!("the text holds no statement")),
    }
}

/// sqlparser puts the place at the end of its message, and leaves it out at the end of the text.
pub(super) fn syntax_error(error: DataFusionError, end: (u64, u64), may_hold_secrets: bool) -> Error {
    let DataFusionError::SQL(cause, _) = error.find_root() else { return error.into() };
    let text = match cause.as_ref() {
        ParserError::ParserError(text) | ParserError::TokenizerError(text) => text.as_str(),
        ParserError::RecursionLimitExceeded => {
            return invalid!(
                "the statement is nested too deeply; flatten it, or raise datafusion.sql_parser.recursion_limit"
            );
        }
    };
    let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, (line.parse().ok()?, column.parse().ok()?)))
    });
    let (message, (line, column)) = placed.unwrap_or((text, end));
    let message =
        message.split_once(", found").filter(|_| may_hold_secrets).map_or(message, |(expected, _)| expected);
    let message = message
        .replacen("Expected: ", "expected ", 1)
        .replace("found: EOF", "found the end of the statement");
    Error::syntax(message.replacen(", found: ", ", found ", 1), line, column)
}
