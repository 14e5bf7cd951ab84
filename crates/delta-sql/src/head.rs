//! The first words of a statement, up to the name of its table.

use sqlparser::ast::ObjectName;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed, is_name};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    Insert {
        evolves: bool,
        overwrites: bool,
    },
    Delete,
    Update,
    Merge,
    Deduplicate,
    Create {
        if_not_exists: bool,
    },
    Alter,
    Restore,
    Optimize,
    Reorg,
    Vacuum,
    ShowProperties,
    ShowCreate,
    /// A statement that is refused on a Delta table, and what to do instead.
    Refused(&'static str),
}

const REPLACE: Verb =
    Verb::Refused("use INSERT OVERWRITE to replace the rows, or CREATE TABLE in a new folder");

/// Of two that start alike, the longer comes first.
const OPENINGS: [(&str, Verb); 22] = [
    ("INSERT INTO", Verb::Insert { evolves: false, overwrites: false }),
    ("INSERT OVERWRITE", Verb::Insert { evolves: false, overwrites: true }),
    ("INSERT WITH SCHEMA EVOLUTION INTO", Verb::Insert { evolves: true, overwrites: false }),
    ("INSERT WITH SCHEMA EVOLUTION OVERWRITE", Verb::Insert { evolves: true, overwrites: true }),
    ("DELETE FROM", Verb::Delete),
    ("UPDATE", Verb::Update),
    ("MERGE INTO", Verb::Merge),
    (
        "MERGE WITH SCHEMA EVOLUTION INTO",
        Verb::Refused("add the columns first, with ALTER TABLE ... ADD COLUMNS"),
    ),
    ("DEDUPLICATE", Verb::Deduplicate),
    ("CREATE TABLE IF NOT EXISTS", Verb::Create { if_not_exists: true }),
    ("CREATE TABLE", Verb::Create { if_not_exists: false }),
    ("CREATE OR REPLACE TABLE", REPLACE),
    ("REPLACE TABLE", REPLACE),
    ("ALTER TABLE", Verb::Alter),
    ("RESTORE", Verb::Restore),
    ("OPTIMIZE", Verb::Optimize),
    ("VACUUM", Verb::Vacuum),
    ("REORG", Verb::Reorg),
    ("SHOW TBLPROPERTIES", Verb::ShowProperties),
    ("SHOW CREATE TABLE", Verb::ShowCreate),
    ("TRUNCATE", Verb::Refused("use DELETE FROM")),
    ("DROP TABLE", Verb::Refused("to be rid of the table, remove its folder")),
];

#[derive(Debug)]
pub struct Head {
    pub words: &'static str,
    pub verb: Verb,
    pub name: ObjectName,
    pub explained: bool,
    /// An option of `EXPLAIN` that these statements cannot honour.
    pub explain_option: Option<&'static str>,
    /// The token after the name.
    pub rest: usize,
}

impl Verb {
    /// Whether DataFusion has the statement too, for other kinds of table.
    pub fn is_shared(self) -> bool {
        !matches!(
            self,
            Self::Restore
                | Self::Deduplicate
                | Self::Optimize
                | Self::Reorg
                | Self::Vacuum
                | Self::ShowProperties
                | Self::Insert { evolves: true, .. }
        )
    }
}

impl Head {
    pub fn can_be_explained(&self) -> bool {
        use Verb::*;
        self.explain_option.is_none()
            && matches!(
                self.verb,
                Insert { .. } | Delete | Update | Merge | Deduplicate | Restore | Optimize | Reorg
            )
    }
}

/// Passes over the options of `EXPLAIN`, and gives one that is not `VERBOSE`.
fn explain_option(parser: &mut Parser<'_>) -> Option<&'static str> {
    if parser.consume_token(&Token::LParen) {
        while !matches!(parser.next_token().token, Token::RParen | Token::EOF) {}
        return Some("(options)");
    }
    let analyze = parser.takes("ANALYZE").then_some("ANALYZE");
    parser.takes("VERBOSE");
    let format = parser.takes("FORMAT").then(|| parser.advance_token()).map(|()| "FORMAT");
    analyze.or(format)
}

/// `None` if the statement is not one of ours.
pub fn head(parser: &mut Parser<'_>) -> Parsed<Option<Head>> {
    while parser.consume_token(&Token::SemiColon) {}
    let explained = parser.takes("EXPLAIN");
    let explain_option = if explained { explain_option(parser) } else { None };
    let Some(&(words, verb)) = OPENINGS.iter().find(|(words, _)| parser.takes(words)) else {
        return Ok(None);
    };
    if matches!(verb, Verb::Refused(_)) {
        parser.takes("IF EXISTS");
    }
    if is_name(&parser.peek_nth_token_ref(1).token) {
        parser.takes("TABLE");
    }
    match parser.table_name() {
        Ok(name) => Ok(Some(Head { words, verb, name, explained, explain_option, rest: parser.index() })),
        Err(_) if verb.is_shared() => Ok(None),
        Err(error) => Err(error),
    }
}
