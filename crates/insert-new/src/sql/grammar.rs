//! The grammar after the words `INSERT NEW`, and that of its spelling in Postgres.

use sqlparser::ast::{Expr, ExprWithAlias, ObjectName, Query, SelectItem, WildcardAdditionalOptions};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::Result;
use crate::logical::Item;

type Parsed<T> = Result<T, ParserError>;

#[derive(Debug)]
pub(super) struct InsertNew {
    pub target: ObjectName,
    pub columns: Option<Vec<String>>,
    pub clauses: Clauses,
    pub evolves_schema: bool,
    pub is_on_conflict: bool,
    /// Whether even named columns go by position, as in a plain INSERT.
    pub is_by_position: bool,
    pub query: Box<Query>,
    pub returning: Vec<Item>,
}

/// The clauses between the target and the query. They may come in any order, each once.
#[derive(Debug, Default)]
pub(super) struct Clauses {
    pub keys: Option<Vec<String>>,
    pub partitioned_by: Option<Vec<String>>,
    pub sequence_by: Option<Vec<Item>>,
    pub options: Option<Vec<(String, String)>>,
}

pub(super) fn parse_insert_new(parser: &mut Parser<'_>) -> Parsed<InsertNew> {
    let evolves_schema = parser.parse_keyword(Keyword::WITH);
    if evolves_schema {
        expect_word(parser, "SCHEMA")?;
        expect_word(parser, "EVOLUTION")?;
    }
    expect_word(parser, "INTO")?;
    let (target, columns) = target(parser)?;
    let clauses = clauses(parser)?;
    if !starts_query(parser, 0) {
        return parser.expected(
            "KEYS, PARTITIONED BY, SEQUENCE BY, OPTIONS, or a query (SELECT, WITH or VALUES)",
            parser.peek_token(),
        );
    }
    let query = parser.parse_query()?;
    let returning = ending(parser)?;
    Ok(InsertNew {
        target,
        columns,
        clauses,
        evolves_schema,
        is_on_conflict: false,
        is_by_position: false,
        query,
        returning,
    })
}

/// What follows `INSERT INTO`, with the clause [set apart](super::OnConflict::set_apart).
pub(super) fn parse_on_conflict(parser: &mut Parser<'_>) -> Parsed<InsertNew> {
    let (target, columns) = target(parser)?;
    let is_by_position = columns.is_none() && !parser.parse_keywords(&[Keyword::BY, Keyword::NAME]);
    if !starts_query(parser, 0) {
        return parser.expected("a query (SELECT, WITH or VALUES)", parser.peek_token());
    }
    let query = parser.parse_query()?;
    if !parser.consume_token(&Token::SemiColon) {
        return parser.expected("ON CONFLICT", parser.peek_token());
    }
    parser.expect_keywords(&[Keyword::ON, Keyword::CONFLICT])?;
    let keys = (parser.peek_token().token == Token::LParen).then(|| names(parser)).transpose()?;
    if !parser.parse_keywords(&[Keyword::DO, Keyword::NOTHING]) {
        return parser.expected("DO NOTHING, or (column, ...) DO NOTHING", parser.peek_token());
    }
    Ok(InsertNew {
        target,
        columns,
        clauses: Clauses { keys, ..Clauses::default() },
        evolves_schema: false,
        is_on_conflict: true,
        is_by_position,
        query,
        returning: ending(parser)?,
    })
}

/// The table, and its list of columns.
fn target(parser: &mut Parser<'_>) -> Parsed<(ObjectName, Option<Vec<String>>)> {
    if !matches!(parser.peek_token().token, Token::Word(_) | Token::SingleQuotedString(_)) {
        return parser.expected("a table's name, or a path in quotes such as './trips'", parser.peek_token());
    }
    let target = parser.parse_object_name(false)?;
    let has_columns = parser.peek_token().token == Token::LParen && !starts_query(parser, 0);
    Ok((target, has_columns.then(|| names(parser)).transpose()?))
}

/// `[RETURNING ...]`, and the end.
fn ending(parser: &mut Parser<'_>) -> Parsed<Vec<Item>> {
    let returning = match parser.parse_keyword(Keyword::RETURNING) {
        true => parser.parse_comma_separated(returned)?,
        false => Vec::new(),
    };
    if parser.peek_token().token != Token::EOF {
        return parser.expected("the end of the statement", parser.peek_token());
    }
    Ok(returning)
}

fn clauses(parser: &mut Parser<'_>) -> Parsed<Clauses> {
    let mut clauses = Clauses::default();
    loop {
        let start = parser.peek_token();
        let repeated = if parse_word(parser, "KEYS") {
            clauses.keys.replace(names(parser)?).is_some()
        } else if parse_word(parser, "PARTITIONED") {
            expect_word(parser, "BY")?;
            clauses.partitioned_by.replace(names(parser)?).is_some()
        } else if parse_word(parser, "SEQUENCE") {
            expect_word(parser, "BY")?;
            clauses.sequence_by.replace(parser.parse_comma_separated(sequence_item)?).is_some()
        } else if parse_word(parser, "OPTIONS") {
            clauses.options.replace(parenthesised(parser, option)?).is_some()
        } else {
            return Ok(clauses);
        };
        if repeated {
            return parser.expected("each clause at most once", start);
        }
    }
}

fn parse_word(parser: &mut Parser<'_>, expected: &str) -> bool {
    let found = matches!(
        &parser.peek_token_ref().token,
        Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected)
    );
    if found {
        parser.advance_token();
    }
    found
}

fn expect_word(parser: &mut Parser<'_>, expected: &str) -> Parsed<()> {
    if parse_word(parser, expected) { Ok(()) } else { parser.expected(expected, parser.peek_token()) }
}

/// Whether a query, perhaps in parentheses, starts `ahead` tokens from here.
fn starts_query(parser: &Parser<'_>, ahead: usize) -> bool {
    const MAX_PARENTHESES: usize = 64;
    let token = |at| &parser.peek_nth_token_ref(at).token;
    let first = (ahead..ahead + MAX_PARENTHESES).find(|&at| *token(at) != Token::LParen).unwrap_or(ahead);
    // A list of columns may well start with one called `values`.
    let is_a_name = matches!(token(first + 1), Token::Comma | Token::RParen);
    let keywords = [Keyword::SELECT, Keyword::WITH, Keyword::VALUES, Keyword::FROM];
    !is_a_name && matches!(token(first), Token::Word(word) if keywords.contains(&word.keyword))
}

fn parenthesised<T>(parser: &mut Parser<'_>, item: fn(&mut Parser<'_>) -> Parsed<T>) -> Parsed<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(item(parser)?);
    }
    if parser.consume_token(&Token::RParen) {
        Ok(items)
    } else {
        parser.expected("',' or ')'", parser.peek_token())
    }
}

fn names(parser: &mut Parser<'_>) -> Parsed<Vec<String>> {
    parenthesised(parser, |parser| name(parser, "a column's name"))
}

pub(super) fn name(parser: &mut Parser<'_>, what: &str) -> Parsed<String> {
    let token = parser.next_token();
    match &token.token {
        Token::Word(word) => Ok(word.value.clone()),
        Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) | Token::Number(text, _) => {
            Ok(text.clone())
        }
        _ => parser.expected(what, token),
    }
}

fn option(parser: &mut Parser<'_>) -> Parsed<(String, String)> {
    let option = name(parser, "an option's name")?;
    parser.expect_token(&Token::Eq)?;
    Ok((option, name(parser, "a value such as 'reject'")?))
}

fn sequence_item(parser: &mut Parser<'_>) -> Parsed<Item> {
    // In `SEQUENCE BY at (SELECT ...)`, `at` is no function.
    let before_query = parser.peek_nth_token_ref(1).token == Token::LParen && starts_query(parser, 1);
    let expr =
        if before_query { Expr::Identifier(parser.parse_identifier()?) } else { parser.parse_expr()? };
    if parser.peek_one_of_keywords(&[Keyword::ASC, Keyword::DESC]).is_some() {
        return parser
            .expected("no direction, since duplicates = 'first' or 'last' gives it", parser.peek_token());
    }
    Ok(Item::Sql(Box::new(ExprWithAlias { expr, alias: None })))
}

fn returned(parser: &mut Parser<'_>) -> Parsed<Item> {
    let start = parser.peek_token();
    match parser.parse_select_item()? {
        SelectItem::UnnamedExpr(expr) => Ok(Item::Sql(Box::new(ExprWithAlias { expr, alias: None }))),
        SelectItem::ExprWithAlias { expr, alias } => {
            Ok(Item::Sql(Box::new(ExprWithAlias { expr, alias: Some(alias) })))
        }
        SelectItem::Wildcard(options) if options == WildcardAdditionalOptions::default() => {
            Ok(Item::AllColumns)
        }
        _ => parser.expected("an expression or a plain *", start),
    }
}
