//! Binds `$1` and `$name` as values. The text is already cut into tokens, so a value can never
//! become SQL.
//!
//! Text becomes one string token, which also serves as a path and takes its type from where it
//! stands, as a literal does. Any other value stays a placeholder, wrapped in its type so that the
//! plan's schema is right, and is filled in once the plan is built.

use datafusion::common::{ParamValues, ScalarValue};
use datafusion::execution::SessionState;
use insert_new_common::invalid;
use insert_new_delta::expression::Digits;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::{Error, Result};

pub(super) fn bind(
    state: &SessionState,
    tokens: Vec<TokenWithSpan>,
    params: &ParamValues,
) -> Result<Vec<TokenWithSpan>> {
    if !tokens.iter().any(|token| matches!(token.token, Token::Placeholder(_))) {
        return Ok(tokens);
    }
    let significant = |token: &&TokenWithSpan| !matches!(token.token, Token::Whitespace(_));
    // A prepared statement, a function and a view get their values later.
    let defers = matches!(
        tokens.iter().find(significant).map(|token| &token.token),
        Some(Token::Word(word)) if matches!(word.keyword, Keyword::PREPARE | Keyword::CREATE)
    );
    // For each open parenthesis, whether it holds a table function's arguments.
    let mut open = Vec::new();
    let mut bound = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        let previous = || tokens[..index].iter().rfind(significant).map(|token| &token.token);
        let value = match &token.token {
            Token::Placeholder(id) if id.starts_with('$') => match params.get_placeholders_with_values(id) {
                Err(_) if !defers => return Err(missing(id)),
                found => found.ok(),
            },
            Token::LParen => {
                let is_function = |name: &str| state.table_functions().contains_key(&name.to_lowercase());
                open.push(matches!(previous(), Some(Token::Word(word)) if is_function(&word.value)));
                None
            }
            Token::RParen => open.pop().and(None),
            _ => None,
        };
        let Some(value) = value else {
            bound.push(token.clone());
            continue;
        };
        let next = tokens[index + 1..].iter().find(significant).map(|token| &token.token);
        let in_table_function = open.last() == Some(&true);
        let wants_number = in_table_function
            || [previous(), next].into_iter().flatten().any(is_arithmetic)
            || follows_limit(previous());
        let replacement = spell(&token.token, &value.value, in_table_function, wants_number);
        bound.extend(replacement.into_iter().map(|spelt| TokenWithSpan::new(spelt, token.span)));
    }
    Ok(bound)
}

pub(super) fn missing(id: &str) -> Error {
    invalid!("no value was given for the parameter {id}; pass one with --param, or with params()")
}

fn is_arithmetic(token: &Token) -> bool {
    matches!(token, Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod)
}

fn follows_limit(previous: Option<&Token>) -> bool {
    matches!(previous, Some(Token::Word(word)) if matches!(word.keyword, Keyword::LIMIT | Keyword::OFFSET))
}

fn spell(
    placeholder: &Token,
    value: &ScalarValue,
    in_table_function: bool,
    wants_number: bool,
) -> Vec<Token> {
    // A table function is called while planning, so it cannot wait for its arguments.
    let text = match value.try_as_str().flatten() {
        Some(text) => text.to_owned(),
        None if in_table_function && value.data_type().is_numeric() && !value.is_null() => value.to_string(),
        None => {
            let data_type = Token::SingleQuotedString(value.data_type().to_string());
            let cast = Token::make_word("arrow_cast", None);
            return vec![cast, Token::LParen, placeholder.clone(), Token::Comma, data_type, Token::RParen];
        }
    };
    match text.trim().strip_prefix('-') {
        _ if !wants_number || Digits::parse(&text).is_none() => vec![Token::SingleQuotedString(text)],
        Some(magnitude) => vec![Token::Minus, Token::Number(magnitude.to_owned(), false)],
        None => vec![Token::Number(text.trim().to_owned(), false)],
    }
}
