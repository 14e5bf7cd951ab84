//! Finds Postgres's `ON CONFLICT` clause among the tokens of an `INSERT INTO`.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub struct OnConflict {
    /// The position of its `ON`.
    at: usize,
    /// With `DO UPDATE` the statement is a MERGE, and otherwise an INSERT NEW.
    pub updates: bool,
}

impl OnConflict {
    /// `None` unless `tokens` have the clause outside all brackets.
    pub fn find(tokens: &[TokenWithSpan]) -> Option<Self> {
        use Keyword::{CONFLICT, DO, NoKeyword, ON, UPDATE};
        let mut depth = 0;
        let mut words = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            match &token.token {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::Whitespace(_) => {}
                Token::Word(word) if depth == 0 => words.push((at, word.keyword)),
                Token::Comma => {}
                _ if depth == 0 => words.push((at, NoKeyword)),
                _ => {}
            }
        }
        // A join's condition may start with a column called `conflict`, but it has no DO.
        let action =
            words.windows(2).position(|pair| matches!(pair, [(_, DO), (_, UPDATE | Keyword::NOTHING)]))?;
        let clause = words[..action].windows(2).rfind(|pair| matches!(pair, [(_, ON), (_, CONFLICT)]))?;
        Some(Self { at: clause[0].0, updates: words[action + 1].1 == UPDATE })
    }

    /// Puts a semicolon before the clause. Without it, the query's parser may take `ON` for an alias or a join's.
    pub fn set_apart(&self, tokens: &mut Vec<TokenWithSpan>) {
        tokens.insert(self.at, TokenWithSpan::new(Token::SemiColon, tokens[self.at].span));
    }
}
