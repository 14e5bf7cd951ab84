//! The types of columns, by Spark's names.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use insert_new_delta::expression::type_name;
use itertools::Itertools;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed};

const MAX_NESTING: usize = 32;

/// The type, and how Spark records it if it is or holds a `CHAR(n)` or a `VARCHAR(n)`.
pub fn column_type(parser: &mut Parser<'_>) -> Parsed<(DataType, Option<String>)> {
    let mut types = Types::default();
    let start = parser.peek_token();
    let (data_type, declared) = types.parse(parser)?;
    if types.closed_ahead {
        return parser.fails("as many '>' as '<'");
    }
    // Spark parses the record again, and does not quote the names in it.
    if types.has_length && types.has_odd_name {
        return parser.expected("field names of letters, digits and _ in a type with CHAR or VARCHAR", start);
    }
    Ok((data_type, types.has_length.then_some(declared)))
}

#[derive(Default)]
struct Types {
    depth: usize,
    /// The tokenizer reads `>>` as one token, which closes the outer type too.
    closed_ahead: bool,
    has_length: bool,
    has_odd_name: bool,
}

impl Types {
    /// The type, and its name as Spark prints it.
    fn parse(&mut self, parser: &mut Parser<'_>) -> Parsed<(DataType, String)> {
        let start = parser.peek_token();
        let simple = match parser.name()?.to_uppercase().as_str() {
            sized @ ("VARCHAR" | "CHAR") if parser.peek_token_ref().token == Token::LParen => {
                let [length] = parser.list(Parser::parse_literal_uint)?[..] else {
                    return parser.fails("one length");
                };
                self.has_length = true;
                return Ok((DataType::Utf8, format!("{}({length})", sized.to_lowercase())));
            }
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
        let name = match &simple {
            DataType::Timestamp(_, Some(_)) => "timestamp".to_owned(),
            DataType::Timestamp(_, None) => "timestamp_ntz".to_owned(),
            other => type_name(other).to_lowercase().replace(' ', ""),
        };
        Ok((simple, name))
    }

    fn nested(&mut self, parser: &mut Parser<'_>, kind: &str) -> Parsed<(DataType, String)> {
        parser.expect_token(&Token::Lt)?;
        self.depth += 1;
        let mut fields = Vec::new();
        let mut parts = Vec::new();
        loop {
            let name = match (kind, fields.len()) {
                ("ARRAY", 0) => "element".to_owned(),
                ("MAP", 0) => "key".to_owned(),
                ("MAP", 1) => "value".to_owned(),
                ("STRUCT", _) => parser.name().inspect(|_| _ = parser.consume_token(&Token::Colon))?,
                _ => return parser.fails("fewer types"),
            };
            self.has_odd_name |= !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let (data_type, declared) = self.parse(parser)?;
            parts.push(if kind == "STRUCT" { format!("{name}:{declared}") } else { declared });
            fields.push(Field::new(name, data_type, kind != "MAP" || !fields.is_empty()));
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
        let data_type = match kind {
            "ARRAY" => DataType::List(Arc::new(fields.remove(0))),
            "MAP" => DataType::Map(Arc::new(Field::new_struct("key_value", fields, false)), false),
            _ => DataType::Struct(fields.into()),
        };
        Ok((data_type, format!("{}<{}>", kind.to_lowercase(), parts.iter().join(","))))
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
