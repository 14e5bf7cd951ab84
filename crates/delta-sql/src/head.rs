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
    Create {
        if_not_exists: bool,
    },
    Alter,
    Restore,
    Optimize,
    Vacuum,
    /// A statement that is refused on a Delta table, and what to do instead.
    Refused(&'static str),
}

const REPLACE: Verb =
    Verb::Refused("use INSERT OVERWRITE to replace the rows, or CREATE TABLE in a new folder");

/// Of two that start alike, the longer comes first.
const OPENINGS: [(&str, Verb); 19] = [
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
    ("CREATE TABLE IF NOT EXISTS", Verb::Create { if_not_exists: true }),
    ("CREATE TABLE", Verb::Create { if_not_exists: false }),
    ("CREATE OR REPLACE TABLE", REPLACE),
    ("REPLACE TABLE", REPLACE),
    ("ALTER TABLE", Verb::Alter),
    ("RESTORE", Verb::Restore),
    ("OPTIMIZE", Verb::Optimize),
    ("VACUUM", Verb::Vacuum),
    ("REORG", Verb::Refused("OPTIMIZE rewrites small files")),
    ("TRUNCATE", Verb::Refused("use DELETE FROM")),
    ("DROP TABLE", Verb::Refused("to be rid of the table, remove its folder")),
];

#[derive(Debug)]
pub struct Head {
    pub words: &'static str,
    pub verb: Verb,
    pub name: ObjectName,
    pub explained: bool,
    /// The token after the name.
    pub rest: usize,
}

impl Verb {
    /// Whether DataFusion has the statement too, for other kinds of table.
    pub fn is_shared(self) -> bool {
        !matches!(self, Self::Restore | Self::Optimize | Self::Vacuum | Self::Insert { evolves: true, .. })
    }
}

/// `None` if the statement is not one of ours.
pub fn head(parser: &mut Parser<'_>) -> Parsed<Option<Head>> {
    while parser.consume_token(&Token::SemiColon) {}
    let explained = parser.takes("EXPLAIN");
    while explained && (parser.takes("ANALYZE") || parser.takes("VERBOSE")) {}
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
        Ok(name) => Ok(Some(Head { words, verb, name, explained, rest: parser.index() })),
        Err(_) if verb.is_shared() => Ok(None),
        Err(error) => Err(error),
    }
}
