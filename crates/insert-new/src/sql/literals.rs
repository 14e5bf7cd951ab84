//! Finds number literals that would lose digits before the statement ever saw them.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::exec::Digits;

/// Whether the statement's numbers must be read as decimals. DataFusion reads a fraction or a very
/// long integer as a 64-bit float, and in `VALUES` one fraction turns its whole column into floats.
pub(super) fn needs_decimals(tokens: &[TokenWithSpan]) -> bool {
    /// A float holds any number of this many digits.
    const SAFE_DIGITS: usize = 15;
    let has_values =
        || tokens.iter().any(|t| matches!(&t.token, Token::Word(word) if word.keyword == Keyword::VALUES));
    let mut long = tokens.iter().filter_map(|token| match &token.token {
        Token::Number(text, _) if text.len() > SAFE_DIGITS => Some(text),
        _ => None,
    });
    long.any(|text| {
        let (Some(exact), Ok(float)) = (Digits::parse(text), text.parse::<f64>()) else { return false };
        exact.precision() <= 38
            && Digits::parse(&format!("{float:e}")) != Some(exact)
            && (text.parse::<u64>().is_err() || has_values())
    })
}
