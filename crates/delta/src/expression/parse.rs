//! Parses an expression by Spark's grammar, where that differs from sqlparser's.

use std::any::TypeId;

use insert_new_common::{Result, invalid};
use sqlparser::ast::{BinaryOperator, Expr};
use sqlparser::dialect::{DatabricksDialect, Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

#[derive(Debug)]
struct Spark;

impl Dialect for Spark {
    /// sqlparser goes by this to read `array(1, 2)` and `exists(a, x -> ...)` as calls.
    fn dialect(&self) -> TypeId {
        TypeId::of::<DatabricksDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn supports_lambda_functions(&self) -> bool {
        true
    }

    fn supports_bang_not_operator(&self) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat)
            .then(|| Ok(self.prec_value(Precedence::PlusMinus)))
    }

    /// Left to itself, sqlparser would take all that follows for these operators' right side.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, DIV, FROM, IS, NOT};
        let build: fn(Box<Expr>, Box<Expr>) -> Expr = if parser.parse_keyword(DIV) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::MyIntegerDivide, right }
        } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| build(Box::new(left.clone()), Box::new(right))))
    }
}

/// In the result, text is unescaped, and a number ends in its suffix, such as the D of `1.5D`.
pub(super) fn parse(sql: &str) -> Result<Expr> {
    let raw =
        Tokenizer::new(&Spark, sql).with_unescape(false).tokenize().map_err(|error| invalid!("{error}"))?;
    let mut tokens: Vec<Token> = Vec::new();
    for token in raw {
        let token = match (tokens.last(), token) {
            (Some(Token::Word(prefix)), Token::SingleQuotedString(text))
                if prefix.quote_style.is_none() && prefix.value.eq_ignore_ascii_case("r") =>
            {
                if text.contains('\'') {
                    return Err(invalid!("a raw string cannot hold a quote"));
                }
                tokens.pop();
                Token::SingleQuotedString(text)
            }
            (Some(Token::Number(digits, _)), Token::Word(suffix)) => {
                let number = Token::Number(format!("{digits}{suffix}"), false);
                tokens.pop();
                number
            }
            (_, Token::Number(digits, true)) => Token::Number(digits + "L", false),
            (_, Token::SingleQuotedString(text)) => Token::SingleQuotedString(unescape(&text, '\'')?),
            (_, Token::DoubleQuotedString(text)) => Token::DoubleQuotedString(unescape(&text, '"')?),
            (_, Token::Word(word)) if word.quote_style.is_some() => {
                Token::make_word(&word.value.replace("``", "`"), word.quote_style)
            }
            (_, other) => other,
        };
        tokens.push(token);
    }
    let mut parser = Parser::new(&Spark).with_tokens(tokens);
    let parsed = parser.parse_expr().and_then(|expr| parser.expect_token(&Token::EOF).map(|_| expr));
    parsed.map_err(|error| invalid!("{error}"))
}

fn unescape(raw: &str, quote: char) -> Result<String> {
    // Java's text is UTF-16, so two escapes may spell the halves of one character.
    let mut units = Vec::new();
    let mut rest = raw;
    while let Some(first) = rest.chars().next() {
        let (code, length) = match first {
            '\\' => escape(&rest[1..]).map_or(('\\'.into(), 1), |(code, length)| (code, length + 1)),
            _ if first == quote => (quote.into(), 2),
            _ => (first.into(), first.len_utf8()),
        };
        match char::from_u32(code) {
            Some(character) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            None => units.push(u16::try_from(code).map_err(|_| invalid!("'{raw}' escapes no character"))?),
        }
        rest = rest.get(length..).unwrap_or_default();
    }
    String::from_utf16(&units).map_err(|_| invalid!("'{raw}' holds half of a surrogate pair"))
}

/// The code point that follows a backslash, and how many bytes spell it. `None` keeps the backslash.
fn escape(text: &str) -> Option<(u32, usize)> {
    let number = |from: usize, to: usize, radix| {
        let digits = text.get(from..to).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
        Some((u32::from_str_radix(digits, radix).ok()?, to))
    };
    let first = text.chars().next()?;
    let character = match first {
        'u' if let Some(code) = number(1, 5, 16) => return Some(code),
        'U' if let Some(code) = number(1, 9, 16) => return Some(code),
        '0' | '1' if let Some(code) = number(0, 3, 8) => return Some(code),
        '%' | '_' => return None,
        '0' => '\0',
        'b' => '\u{8}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\u{1a}',
        other => other,
    };
    Some((character.into(), first.len_utf8()))
}
