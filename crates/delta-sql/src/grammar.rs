//! Small pieces of grammar that the statements share.
//!
//! Each statement is parsed here and not by sqlparser's own rules, which accept many clauses of
//! other engines. So a clause that we do not honour cannot parse.

use std::ops::Range;

use datafusion_insert_new::extension::Statement;
use sqlparser::ast::{Expr, ObjectName};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub type Parsed<T> = Result<T, ParserError>;

pub fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

pub fn is_name(token: &Token) -> bool {
    matches!(token, Token::Word(_) | Token::SingleQuotedString(_))
}

pub trait Grammar: Sized {
    /// Whether the next tokens are `words`, which are separated by blanks.
    fn sees(&self, words: &str) -> bool;
    /// Consumes `words` if they are next.
    fn takes(&mut self, words: &str) -> bool;
    fn needs(&mut self, words: &str) -> Parsed<()>;
    /// Fails if one of `clauses` is next.
    fn refuses(&self, clauses: &[&str], hint: &str) -> Parsed<()>;
    fn fails<T>(&self, expected: &str) -> Parsed<T>;
    fn ends(&mut self) -> Parsed<()>;
    fn table_name(&mut self) -> Parsed<ObjectName>;
    fn name(&mut self) -> Parsed<String>;
    fn text(&mut self) -> Parsed<String>;
    fn alias(&mut self) -> Parsed<Option<String>>;
    /// The columns of `KEYS (column, ...)`, if that is next.
    fn keys(&mut self) -> Parsed<Vec<String>>;
    /// The expression after `word`, if that is next.
    fn condition(&mut self, word: &str) -> Parsed<Option<Expr>>;
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>>;
    /// The tokens that `part` consumes, counted from where the parser began.
    fn span<T>(&mut self, part: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<(T, Range<usize>)>;
}

impl Grammar for Parser<'_> {
    fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(&self.peek_nth_token_ref(ahead).token, word))
    }

    fn takes(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        words.split(' ').filter(|_| found).for_each(|_| self.advance_token());
        found
    }

    fn needs(&mut self, words: &str) -> Parsed<()> {
        if self.takes(words) { Ok(()) } else { self.fails(words) }
    }

    fn refuses(&self, clauses: &[&str], hint: &str) -> Parsed<()> {
        let Some(clause) = clauses.iter().find(|clause| self.sees(clause)) else { return Ok(()) };
        let place = self.peek_token_ref().span.start;
        Err(ParserError::ParserError(format!("{clause} is not supported here; {hint}{place}")))
    }

    fn fails<T>(&self, expected: &str) -> Parsed<T> {
        self.expected(expected, self.peek_token())
    }

    fn ends(&mut self) -> Parsed<()> {
        while self.consume_token(&Token::SemiColon) {}
        if self.peek_token_ref().token == Token::EOF {
            Ok(())
        } else {
            self.fails("the end of the statement")
        }
    }

    fn table_name(&mut self) -> Parsed<ObjectName> {
        match is_name(&self.peek_token_ref().token) {
            true => self.parse_object_name(false),
            false => self.fails("a table's name, or a path in quotes such as './trips'"),
        }
    }

    fn name(&mut self) -> Parsed<String> {
        Ok(self.parse_identifier()?.value)
    }

    fn text(&mut self) -> Parsed<String> {
        let token = self.next_token();
        match token.token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => Ok(text),
            Token::Word(word) if word.quote_style == Some('"') => Ok(word.value),
            _ => self.expected("text in quotes", token),
        }
    }

    fn alias(&mut self) -> Parsed<Option<String>> {
        const CLAUSES: [&str; 6] = ["SET", "USING", "WHERE", "LIMIT", "ORDER", "RETURNING"];
        let is_bare =
            matches!(self.peek_token_ref().token, Token::Word(_)) && !CLAUSES.iter().any(|c| self.sees(c));
        (self.takes("AS") || is_bare).then(|| self.name()).transpose()
    }

    fn keys(&mut self) -> Parsed<Vec<String>> {
        if self.takes("KEYS") { self.list(Self::name) } else { Ok(Vec::new()) }
    }

    fn condition(&mut self, word: &str) -> Parsed<Option<Expr>> {
        self.takes(word).then(|| self.parse_expr()).transpose()
    }

    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.parse_comma_separated(item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    fn span<T>(&mut self, part: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<(T, Range<usize>)> {
        let start = self.index();
        Ok((part(self)?, start..self.index()))
    }
}

/// `words`, followed by the statement's tokens in `span`, which is counted from `start`.
pub fn excerpt(
    statement: &Statement,
    words: &[Token],
    start: usize,
    span: Range<usize>,
) -> Vec<TokenWithSpan> {
    let tokens = statement.tokens.iter().skip(start + span.start).take(span.len()).cloned();
    words.iter().cloned().map(TokenWithSpan::wrap).chain(tokens).collect()
}

pub fn select_all_from() -> Vec<Token> {
    vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
}

/// Whether a query, perhaps in parentheses, is next.
pub fn sees_query(parser: &Parser<'_>) -> bool {
    const MAX_PARENTHESES: usize = 64;
    let token = |ahead| &parser.peek_nth_token_ref(ahead).token;
    (0..MAX_PARENTHESES).find(|&ahead| *token(ahead) != Token::LParen).is_some_and(|first| {
        let is_a_column = matches!(token(first + 1), Token::Comma | Token::RParen);
        !is_a_column && ["SELECT", "WITH", "VALUES", "FROM"].iter().any(|word| is_word(token(first), word))
    })
}
