//! The ways of reading a table other than as the rows of its latest version.
//!
//! Each is replaced, among the statement's tokens, by a table that only this statement can see:
//!
//! ```text
//! trips VERSION AS OF 3          "delta 1"."trips"
//! table_changes('trips', 3)      "delta 2"."table_changes"
//! DESCRIBE HISTORY trips         SELECT * FROM "delta 3"."history"
//! SHOW DUPLICATES IN trips       SELECT * FROM "delta 4"."duplicates" ORDER BY 1
//! ```
//!
//! So they work wherever a table does, in any dialect, and DataFusion never sees an `AS OF`, which
//! it would ignore.

mod as_of;
mod changes;
mod describe;
mod duplicates;
mod loaded_files;

use std::ops::Range;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::{MemTable, ViewTable, provider_as_source};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Statement;
use insert_new_common::invalid;
use itertools::Itertools;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::grammar::{Grammar, Parsed, is_name, is_word, select_all_from};
use crate::table::TableHandle;

pub use self::as_of::AsOf;
pub(crate) use self::as_of::AsOfClause;

struct Replacement {
    tokens: Range<usize>,
    /// What stands before the table's name.
    lead: Vec<Token>,
    name: String,
    /// What follows it.
    tail: Vec<Token>,
    provider: Arc<dyn TableProvider>,
}

pub(crate) async fn rewrite(statement: &mut Statement) -> Result<()> {
    // From the end, so that what is nested in a clause is done before the clause.
    let mut at = statement.tokens.len();
    let mut count = 0;
    while at > 0 {
        at -= 1;
        let token = &statement.tokens[at].token;
        let is_one_of = |words: &[&str]| words.iter().any(|word| is_word(token, word));
        let found = if is_one_of(&["VERSION", "TIMESTAMP", "SYSTEM_VERSION", "SYSTEM_TIME"]) {
            time_travel(statement, at).await?
        } else if is_one_of(&["table_changes"]) {
            change_feed(statement, at).await?
        } else if is_one_of(&["DESCRIBE", "DESC"]) {
            description(statement, at).await?
        } else if is_one_of(&["loaded_files"]) {
            ledger_entries(statement, at).await?
        } else if is_one_of(&["SHOW"]) {
            duplicates(statement, at).await?
        } else {
            None
        };
        let Some(Replacement { tokens, lead, name, tail, provider }) = found else { continue };
        count += 1;
        let schema = format!("delta {count}");
        // Wrapped in a view, so that no statement can write to it as if it were the table.
        let scan = LogicalPlanBuilder::scan(name.as_str(), provider_as_source(provider), None)?.build()?;
        statement.add_table(&schema, &name, Arc::new(ViewTable::new(scan, None)));
        let quoted = |text: &str| Token::make_word(text, Some('"'));
        let span = statement.tokens[tokens.start].span;
        let start = tokens.start;
        let end = tokens.end.min(statement.tokens.len());
        // Without an alias, `trips.*` would not find a table that has a schema.
        let needs_alias = lead.is_empty()
            && begins_table(statement, start)
            && statement.parse(end, |parser| parser.maybe_parse_table_alias())?.is_none();
        let alias = [Token::make_keyword("AS"), quoted(&name)].into_iter().filter(|_| needs_alias);
        let spelt =
            lead.into_iter().chain([quoted(&schema), Token::Period, quoted(&name)]).chain(alias).chain(tail);
        at = start;
        statement.tokens.splice(at..end, spelt.map(|token| TokenWithSpan::new(token, span)));
    }
    Ok(())
}

/// The tokens before `at` that are not blanks, nearest first.
fn before(statement: &Statement, at: usize) -> impl Iterator<Item = (usize, &Token)> {
    let tokens = statement.tokens[..at].iter().map(|token| &token.token).enumerate().rev();
    tokens.filter(|(_, token)| !matches!(token, Token::Whitespace(_)))
}

/// The tokens after `at` that are not blanks.
fn after(statement: &Statement, at: usize) -> impl Iterator<Item = &Token> {
    let tokens = statement.tokens[at + 1..].iter().map(|token| &token.token);
    tokens.filter(|token| !matches!(token, Token::Whitespace(_)))
}

/// Whether a table of a FROM clause could stand at `at`.
fn begins_table(statement: &Statement, at: usize) -> bool {
    before(statement, at).next().is_some_and(|(_, token)| {
        matches!(token, Token::Comma | Token::LParen)
            || ["FROM", "JOIN", "USING"].iter().any(|word| is_word(token, word))
    })
}

async fn time_travel(statement: &Statement, at: usize) -> Result<Option<Replacement>> {
    let next: Vec<_> = after(statement, at).take(3).collect();
    // `SELECT version AS of FROM t` names a column.
    let ends_alias = |token: &Token| matches!(token, Token::Comma | Token::RParen) || is_word(token, "FROM");
    if !matches!(next[..], [a, of, value] if is_word(a, "AS") && is_word(of, "OF") && !ends_alias(value)) {
        return Ok(None);
    }
    let mut earlier = before(statement, at).skip_while(|(_, token)| is_word(token, "FOR"));
    let mut start = None;
    while let Some((index, _)) = earlier.next().filter(|(_, token)| is_name(token)) {
        start = Some(index);
        if earlier.next().is_none_or(|(_, token)| *token != Token::Period) {
            break;
        }
    }
    let start = start.ok_or_else(|| invalid!("AS OF must follow the name or the path of a Delta table"))?;
    let ((name, clause), span) = statement.parse(start, |parser| {
        parser.span(|parser| Ok((parser.table_name()?, AsOfClause::parse(parser)?)))
    })?;
    let provider = clause
        .evaluate(statement, start)
        .await?
        .open(&TableHandle::existing(&statement.state, &name).await?)
        .await?;
    let name = statement.reference(&name)?.table().to_owned();
    Ok(Some(Replacement {
        tokens: start..start + span.end,
        lead: Vec::new(),
        name,
        tail: Vec::new(),
        provider,
    }))
}

async fn change_feed(statement: &Statement, at: usize) -> Result<Option<Replacement>> {
    if after(statement, at).next() != Some(&Token::LParen) || !begins_table(statement, at) {
        return Ok(None);
    }
    let (call, span) = statement.parse(at, |parser| parser.span(changes::Call::parse))?;
    let provider = call.open(statement, at).await?;
    Ok(Some(Replacement {
        tokens: at..at + span.end,
        lead: Vec::new(),
        name: "table_changes".into(),
        tail: Vec::new(),
        provider,
    }))
}

async fn ledger_entries(statement: &Statement, at: usize) -> Result<Option<Replacement>> {
    const NAME: &str = "loaded_files";
    // The session's own function of that name wins, so that no existing SQL changes its meaning.
    let is_call = after(statement, at).next() == Some(&Token::LParen) && begins_table(statement, at);
    if !is_call || statement.state.table_functions().contains_key(NAME) {
        return Ok(None);
    }
    let call = |parser: &mut Parser<'_>| {
        parser.advance_token();
        parser.expect_token(&Token::LParen)?;
        let name = parser.table_name()?;
        parser.expect_token(&Token::RParen).map(|_| name)
    };
    let (name, span) = statement.parse(at, |parser| parser.span(call))?;
    let batch = loaded_files::entries(&changes::table_argument(statement, &name).await?).await?;
    let provider = Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?);
    Ok(Some(Replacement {
        tokens: at..at + span.end,
        lead: Vec::new(),
        name: NAME.into(),
        tail: Vec::new(),
        provider,
    }))
}

async fn description(statement: &Statement, at: usize) -> Result<Option<Replacement>> {
    let next: Vec<_> = after(statement, at).take(2).collect();
    let is_history = next.first().is_some_and(|word| is_word(word, "HISTORY"));
    if !matches!(next[..], [word, name] if (is_history || is_word(word, "DETAIL")) && is_name(name))
        || before(statement, at)
            .next()
            .is_some_and(|(_, token)| !matches!(token, Token::LParen | Token::SemiColon))
    {
        return Ok(None);
    }
    let grammar = |parser: &mut Parser<'_>| -> Parsed<_> {
        parser.advance_token();
        parser.advance_token();
        let name = parser.table_name()?;
        let limit = (is_history && parser.takes("LIMIT")).then(|| parser.parse_literal_uint()).transpose()?;
        match parser.peek_token_ref().token {
            Token::EOF | Token::SemiColon | Token::RParen => Ok((name, limit, parser.index())),
            _ => parser.fails("the end of the statement"),
        }
    };
    let (name, limit, length) = statement.parse(at, grammar)?;
    let table = TableHandle::existing(&statement.state, &name).await?;
    let (name, batch) = match is_history {
        true => ("history", describe::history(&table, limit).await?),
        false => ("detail", describe::detail(&table).await?),
    };
    let provider = Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?);
    Ok(Some(Replacement {
        tokens: at..at + length,
        lead: select_all_from(),
        name: name.into(),
        tail: Vec::new(),
        provider,
    }))
}

async fn duplicates(statement: &Statement, at: usize) -> Result<Option<Replacement>> {
    let starts_query = |(_, token): (_, &Token)| {
        matches!(token, Token::LParen | Token::SemiColon) || is_word(token, "EXPLAIN")
    };
    if !after(statement, at).next().is_some_and(|word| is_word(word, "DUPLICATES"))
        || !before(statement, at).next().is_none_or(starts_query)
    {
        return Ok(None);
    }
    let grammar = |parser: &mut Parser<'_>| -> Parsed<_> {
        parser.needs("SHOW DUPLICATES")?;
        parser.needs("IN")?;
        let (name, keys) = (parser.table_name()?, parser.keys()?);
        match parser.peek_token_ref().token {
            Token::EOF | Token::SemiColon | Token::RParen => Ok((name, keys, parser.index())),
            _ if parser.sees("LIMIT") => Ok((name, keys, parser.index())),
            _ => parser.fails("KEYS, LIMIT or the end of the statement"),
        }
    };
    let (name, keys, length) = statement.parse(at, grammar)?;
    let provider = duplicates::counts(&TableHandle::existing(&statement.state, &name).await?, &keys).await?;
    let by_keys = (1..provider.schema().fields.len()).map(|column| Token::Number(column.to_string(), false));
    let tail = ["ORDER", "BY"]
        .map(Token::make_keyword)
        .into_iter()
        .chain(Itertools::intersperse(by_keys, Token::Comma));
    let name = "duplicates".into();
    Ok(Some(Replacement {
        tokens: at..at + length,
        lead: select_all_from(),
        name,
        tail: tail.collect(),
        provider,
    }))
}
