//! `CREATE INDEX [IF NOT EXISTS] ON target (key, ...)` and `DROP INDEX [IF EXISTS] ON target (key, ...)`.

use insert_new_common::invalid;
use itertools::Itertools;
use sqlparser::ast::ObjectName;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Result;
use crate::extension::{Command, CommandOutput, Effect, Statement};
use crate::index::IndexedTable;
use crate::target::Target;

struct IndexStatement {
    creates: bool,
    /// `IF NOT EXISTS` or `IF EXISTS`.
    is_conditional: bool,
    target: ObjectName,
    keys: Vec<String>,
}

/// `None` if the statement is about no index. Writes nothing.
pub(super) fn index_command(statement: &Statement) -> Result<Option<Command>> {
    use Keyword::*;
    let keyword = |token: &TokenWithSpan| match &token.token {
        Token::Whitespace(_) | Token::SemiColon => None,
        Token::Word(word) => Some(word.keyword),
        _ => Some(NoKeyword),
    };
    let opening = statement.tokens.iter().filter_map(keyword).take(8).collect_vec();
    let explaining = opening.iter().take_while(|word| matches!(word, EXPLAIN | ANALYZE | VERBOSE)).count();
    match opening[explaining..] {
        [CREATE, UNIQUE, INDEX, ..] => {
            return Err(invalid!(
                "an index cannot be UNIQUE: it only speeds up INSERT NEW, and binds no writer. Leave UNIQUE out; \
                 ALTER TABLE ... ADD PRIMARY KEY keeps a key unique"
            ));
        }
        [CREATE, OR, REPLACE, INDEX, ..] => {
            return Err(invalid!("an index needs no OR REPLACE; CREATE INDEX repairs one that exists"));
        }
        [CREATE | DROP, INDEX, ..] if explaining > 0 => {
            return Err(invalid!(
                "EXPLAIN does not support CREATE INDEX or DROP INDEX; run the statement itself"
            ));
        }
        [CREATE | DROP, INDEX, ..] => {}
        _ => return Ok(None),
    }
    let IndexStatement { creates, is_conditional, target, keys } = statement.parse(0, parse)?;
    let table = IndexedTable::open(statement.state.clone(), Target::of_sql(&statement.state, &target)?);
    Ok(Some(Command::new(Effect::Defines, move |_| async move {
        let table = table.await?;
        if creates {
            return Ok(table.create(&keys, is_conditional).await?.to_batch()?.into());
        }
        table.drop(&keys, is_conditional).await.map(|()| CommandOutput::default())
    })))
}

fn parse(parser: &mut Parser<'_>) -> Result<IndexStatement, ParserError> {
    while parser.consume_token(&Token::SemiColon) {}
    let creates = parser.expect_one_of_keywords(&[Keyword::CREATE, Keyword::DROP])? == Keyword::CREATE;
    parser.expect_keyword_is(Keyword::INDEX)?;
    let is_conditional = match creates {
        true => parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]),
        false => parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]),
    };
    if !parser.parse_keyword(Keyword::ON) {
        return parser.expected("ON table (key, ...), since an index has no name", parser.peek_token());
    }
    if !matches!(parser.peek_token().token, Token::Word(_) | Token::SingleQuotedString(_)) {
        return parser.expected("a table's name, or a path in quotes such as './trips'", parser.peek_token());
    }
    let target = parser.parse_object_name(false)?;
    if !parser.consume_token(&Token::LParen) {
        return parser.expected("(key, ...), the columns that loads give as KEYS", parser.peek_token());
    }
    let mut keys = vec![super::grammar::name(parser, "a column's name")?];
    while parser.consume_token(&Token::Comma) {
        keys.push(super::grammar::name(parser, "a column's name")?);
    }
    if !parser.consume_token(&Token::RParen) {
        return parser
            .expected("',' or ')', since an index takes no expression or order", parser.peek_token());
    }
    while parser.consume_token(&Token::SemiColon) {}
    if parser.peek_token().token != Token::EOF {
        return parser
            .expected("the end of the statement, since an index has no options", parser.peek_token());
    }
    Ok(IndexStatement { creates, is_conditional, target, keys })
}
