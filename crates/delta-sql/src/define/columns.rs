//! Column definitions, with Spark's names for the types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed};
use crate::text_length::DECLARED_TEXT_TYPE;

const MAX_NESTING: usize = 32;

/// `name type [NOT NULL] [COMMENT 'text']`
pub fn column(parser: &mut Parser<'_>) -> Parsed<Field> {
    parser.refuses(&["CONSTRAINT", "CHECK"], "add it afterwards, with ALTER TABLE ... ADD CONSTRAINT")?;
    parser.refuses(&["PRIMARY KEY", "FOREIGN KEY", "UNIQUE"], "pin keys with the property insertNew.keys")?;
    let (name, mut metadata) = (parser.name()?, HashMap::new());
    let sized = ["VARCHAR", "CHAR"].into_iter().find(|word| parser.sees(word));
    let data_type = match sized.filter(|_| parser.peek_nth_token_ref(1).token == Token::LParen) {
        Some(word) => {
            parser.advance_token();
            let [length] = parser.list(Parser::parse_literal_uint)?[..] else {
                return parser.fails("one length");
            };
            metadata.insert(DECLARED_TEXT_TYPE.to_owned(), format!("{}({length})", word.to_lowercase()));
            DataType::Utf8
        }
        None => {
            let mut types = Types::default();
            let data_type = types.parse(parser)?;
            if types.closed_ahead {
                return parser.fails("as many '>' as '<'");
            }
            data_type
        }
    };
    let mut nullable = true;
    loop {
        if parser.takes("NOT NULL") {
            nullable = false;
        } else if parser.takes("COMMENT") {
            metadata.insert("comment".to_owned(), parser.text()?);
        } else if !(nullable && parser.takes("NULL")) {
            break;
        }
    }
    parser.refuses(&["CONSTRAINT", "CHECK"], "add it afterwards, with ALTER TABLE ... ADD CONSTRAINT")?;
    parser.refuses(&["PRIMARY KEY", "UNIQUE"], "pin keys with the property insertNew.keys")?;
    parser.refuses(
        &["DEFAULT", "GENERATED", "IDENTITY"],
        "compute the value in the query that loads the table",
    )?;
    parser.refuses(&["FIRST", "AFTER"], "a new column comes last")?;
    Ok(Field::new(name, data_type, nullable).with_metadata(metadata))
}

#[derive(Default)]
struct Types {
    depth: usize,
    /// The tokenizer reads `>>` as one token, which closes the outer type too.
    closed_ahead: bool,
}

impl Types {
    fn parse(&mut self, parser: &mut Parser<'_>) -> Parsed<DataType> {
        let start = parser.peek_token();
        let simple = match parser.name()?.to_uppercase().as_str() {
            "BOOLEAN" | "BOOL" => DataType::Boolean,
            "TINYINT" | "BYTE" => DataType::Int8,
            "SMALLINT" | "SHORT" => DataType::Int16,
            "INT" | "INTEGER" => DataType::Int32,
            "BIGINT" | "LONG" => DataType::Int64,
            "FLOAT" | "REAL" => DataType::Float32,
            "DOUBLE" => {
                parser.takes("PRECISION");
                DataType::Float64
            }
            "STRING" | "VARCHAR" | "TEXT" => DataType::Utf8,
            "BINARY" | "BYTEA" => DataType::Binary,
            "DATE" => DataType::Date32,
            "TIMESTAMP" if parser.takes("WITHOUT TIME ZONE") => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            "TIMESTAMP_NTZ" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "TIMESTAMP" | "TIMESTAMPTZ" | "TIMESTAMP_LTZ" => {
                parser.takes("WITH TIME ZONE");
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            "DECIMAL" | "DEC" | "NUMERIC" => decimal(parser)?,
            nested @ ("ARRAY" | "MAP" | "STRUCT") if self.depth < MAX_NESTING => {
                return self.nested(parser, nested);
            }
            _ => {
                let types = "a Delta type: BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL, STRING, \
                             BINARY, DATE, TIMESTAMP, TIMESTAMP_NTZ, ARRAY<...>, MAP<...> or STRUCT<...>";
                return parser.expected(types, start);
            }
        };
        Ok(simple)
    }

    fn nested(&mut self, parser: &mut Parser<'_>, kind: &str) -> Parsed<DataType> {
        parser.expect_token(&Token::Lt)?;
        self.depth += 1;
        let mut fields = Vec::new();
        loop {
            let name = match (kind, fields.len()) {
                ("ARRAY", 0) => "element".to_owned(),
                ("MAP", 0) => "key".to_owned(),
                ("MAP", 1) => "value".to_owned(),
                ("STRUCT", _) => parser.name().inspect(|_| _ = parser.consume_token(&Token::Colon))?,
                _ => return parser.fails("fewer types"),
            };
            fields.push(Field::new(name, self.parse(parser)?, kind != "MAP" || !fields.is_empty()));
            if self.closed_ahead || !parser.consume_token(&Token::Comma) {
                break;
            }
        }
        if kind == "MAP" && fields.len() < 2 {
            return parser.fails("the type of the map's values");
        }
        if !std::mem::take(&mut self.closed_ahead) {
            self.closed_ahead = parser.consume_token(&Token::ShiftRight);
            if !self.closed_ahead {
                parser.expect_token(&Token::Gt)?;
            }
        }
        self.depth -= 1;
        Ok(match kind {
            "ARRAY" => DataType::List(Arc::new(fields.remove(0))),
            "MAP" => DataType::Map(Arc::new(Field::new_struct("key_value", fields, false)), false),
            _ => DataType::Struct(fields.into()),
        })
    }
}

fn decimal(parser: &mut Parser<'_>) -> Parsed<DataType> {
    let start = parser.peek_token();
    let given =
        if start.token == Token::LParen { parser.list(Parser::parse_literal_uint)? } else { vec![10] };
    match given[..] {
        [digits @ 1..=38] => Ok(DataType::Decimal128(digits as u8, 0)),
        [digits @ 1..=38, scale] if scale <= digits => Ok(DataType::Decimal128(digits as u8, scale as i8)),
        _ => parser.expected("a precision from 1 to 38, and a scale no greater", start),
    }
}
