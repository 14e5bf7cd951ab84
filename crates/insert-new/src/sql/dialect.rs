//! The sqlparser dialect that knows `INSERT NEW`.
//!
//! It takes only that statement, and hands its query and expressions to the session's own
//! dialect. Other statements never come here, so it cannot change how they parse.

use std::cell::RefCell;

use sqlparser::ast::{Expr, Statement, Value};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::grammar::{InsertNew, parse_insert_new, parse_on_conflict};
use super::on_conflict::OnConflict;
use crate::Result;

#[derive(Debug)]
pub(super) struct InsertNewDialect {
    base: Box<dyn Dialect>,
    recursion_limit: usize,
    /// sqlparser's `Statement` has no variant for `INSERT NEW`, so the parsed statement is left here.
    parsed: RefCell<Option<InsertNew>>,
}

impl InsertNewDialect {
    pub fn new(base: Box<dyn Dialect>, recursion_limit: usize) -> Self {
        Self { base, recursion_limit, parsed: RefCell::default() }
    }

    pub fn into_parsed(self) -> Option<InsertNew> {
        self.parsed.into_inner()
    }
}

/// Whether `tokens` are `[EXPLAIN ...] INSERT NEW ...` in either spelling, and not an insert into a table called `new`.
pub(super) fn is_insert_new(tokens: &[TokenWithSpan]) -> bool {
    let keyword =
        |token: &Token| if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
    let significant =
        tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_)));
    let mut words = significant.skip_while(|token| **token == Token::SemiColon).peekable();
    let explained = words.peek().is_some_and(|first| keyword(first) == Keyword::EXPLAIN);
    let start: Vec<_> =
        words.skip_while(|token| explained && keyword(token) != Keyword::INSERT).take(4).collect();
    match start.iter().map(|token| keyword(token)).collect::<Vec<_>>()[..] {
        [Keyword::INSERT, Keyword::NEW, Keyword::WITH, next] => next == Keyword::SCHEMA,
        [Keyword::INSERT, Keyword::NEW, Keyword::VALUES | Keyword::SELECT | Keyword::DEFAULT, ..] => false,
        [Keyword::INSERT, Keyword::NEW, ..] => !matches!(start.get(2), Some(Token::LParen | Token::Period)),
        [Keyword::INSERT, Keyword::INTO, ..] => {
            OnConflict::find(tokens).is_some_and(|clause| !clause.updates)
        }
        _ => false,
    }
}

impl Dialect for InsertNewDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        self.base.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        self.base.is_identifier_part(character)
    }

    fn supports_explain_with_utility_options(&self) -> bool {
        self.base.supports_explain_with_utility_options()
    }

    fn parse_statement(&self, parser: &mut Parser) -> Option<Result<Statement, ParserError>> {
        let is_on_conflict = parser.parse_keywords(&[Keyword::INSERT, Keyword::INTO]);
        if !is_on_conflict && !parser.parse_keywords(&[Keyword::INSERT, Keyword::NEW]) {
            return None;
        }
        let mut tokens = Vec::new();
        while !matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon) {
            tokens.push(parser.next_token());
        }
        if is_on_conflict && let Some(clause) = OnConflict::find(&tokens) {
            clause.set_apart(&mut tokens);
        }
        let parse = if is_on_conflict { parse_on_conflict } else { parse_insert_new };
        let rest = Parser::new(self.base.as_ref()).with_recursion_limit(self.recursion_limit);
        Some(parse(&mut rest.with_tokens_with_locations(tokens)).map(|statement| {
            self.parsed.replace(Some(statement));
            // A placeholder that DataFusion refuses to plan, so it can never run as anything else.
            Statement::Assert { condition: Expr::value(Value::Boolean(false)), message: None }
        }))
    }
}
