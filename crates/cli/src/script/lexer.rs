//! Cuts SQL into tokens, also where it is unfinished or wrong, and a line at a time.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Blank,
    Comment,
    Word,
    Number,
    /// In single quotes or dollar quotes.
    Text,
    /// In double quotes or backticks.
    Name,
    Parameter,
    Symbol,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// In bytes.
    pub start: usize,
    /// Whether the input ended before the closing quote, or within a comment.
    pub is_open: bool,
}

impl Token<'_> {
    pub fn is_code(&self) -> bool {
        !matches!(self.kind, Kind::Blank | Kind::Comment)
    }

    /// Whether this is one of the keywords or symbols in `list`, which blanks separate.
    pub fn is(&self, list: &str) -> bool {
        list.split(' ').any(|word| self.text.eq_ignore_ascii_case(word))
    }

    /// The token without its plain quotes.
    pub fn value(&self) -> String {
        let Some(inner) = self.text.strip_prefix(QUOTES) else { return self.text.to_owned() };
        let quote = &self.text[..1];
        let inner = if self.is_open { inner } else { inner.strip_suffix(quote).unwrap_or(inner) };
        inner.replace(&quote.repeat(2), quote)
    }
}

const QUOTES: [char; 3] = ['\'', '"', '`'];

#[derive(Debug, Default)]
enum Inside {
    #[default]
    Code,
    /// Up to this closing mark. In `E'...'` a backslash escapes.
    Quotes {
        kind: Kind,
        closing: String,
        escapes: bool,
    },
    BlockComment {
        depth: usize,
    },
}

/// Remembers an open quote or comment from one line to the next.
#[derive(Debug, Default)]
pub struct Lexer {
    inside: Inside,
}

pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut lexer, mut start) = (Lexer::default(), 0);
    std::iter::from_fn(move || lexer.token_at(text, start).inspect(|token| start += token.text.len()))
}

impl Lexer {
    pub fn is_in_code(&self) -> bool {
        matches!(self.inside, Inside::Code)
    }

    /// The token at `start`, which is where the last one ended, or 0 in a new line.
    pub fn token_at<'a>(&mut self, text: &'a str, start: usize) -> Option<Token<'a>> {
        let rest = &text[start..];
        let first = rest.chars().next()?;
        let (mut kind, mut length) =
            if self.is_in_code() { self.open(first, rest) } else { (Kind::Blank, 0) };
        while length < rest.len() && !self.is_in_code() {
            let (inner, step) = self.step_inside(&rest[length..]);
            (kind, length) = (inner, length + step);
        }
        let is_open =
            !self.is_in_code() || (rest.starts_with("--") && kind == Kind::Comment && length == rest.len());
        Some(Token { kind, text: &rest[..length], start, is_open })
    }

    fn open(&mut self, first: char, rest: &str) -> (Kind, usize) {
        let run = |text: &str, belongs: fn(char) -> bool| text.find(|c| !belongs(c)).unwrap_or(text.len());
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut quotes = |kind, closing: &str, escapes, length| {
            self.inside = Inside::Quotes { kind, closing: closing.to_owned(), escapes };
            (kind, length)
        };
        match first {
            '\'' => quotes(Kind::Text, "'", false, 1),
            '"' | '`' => quotes(Kind::Name, &rest[..1], false, 1),
            'E' | 'e' if rest[1..].starts_with('\'') => quotes(Kind::Text, "'", true, 2),
            '$' => match 1 + run(&rest[1..], in_word) {
                tag if rest[tag..].starts_with('$') => quotes(Kind::Text, &rest[..=tag], false, tag + 1),
                name => (Kind::Parameter, name),
            },
            '-' if rest.starts_with("--") => (Kind::Comment, run(rest, |c| c != '\n')),
            '/' if rest.starts_with("/*") => {
                self.inside = Inside::BlockComment { depth: 1 };
                (Kind::Comment, 2)
            }
            _ if first.is_whitespace() => (Kind::Blank, run(rest, char::is_whitespace)),
            _ if first.is_ascii_digit() => (Kind::Number, run(rest, |c| c.is_ascii_digit() || c == '.')),
            // A dollar within a name opens no quotes.
            _ if in_word(first) => (Kind::Word, run(rest, |c| c.is_alphanumeric() || "_$".contains(c))),
            _ => (Kind::Symbol, first.len_utf8()),
        }
    }

    fn step_inside(&mut self, rest: &str) -> (Kind, usize) {
        let length_of = |characters| rest.chars().take(characters).map(char::len_utf8).sum();
        let (kind, length, closes) = match &mut self.inside {
            Inside::Quotes { kind, escapes: true, .. } if rest.starts_with('\\') => {
                (*kind, length_of(2), false)
            }
            Inside::Quotes { kind, closing, .. } => match rest.strip_prefix(closing.as_str()) {
                Some(after) if closing.len() == 1 && after.starts_with(closing.as_str()) => (*kind, 2, false),
                Some(_) => (*kind, closing.len(), true),
                None => (*kind, length_of(1), false),
            },
            Inside::BlockComment { depth } if rest.starts_with("/*") || rest.starts_with("*/") => {
                *depth = if rest.starts_with('/') { *depth + 1 } else { *depth - 1 };
                (Kind::Comment, 2, *depth == 0)
            }
            Inside::BlockComment { .. } | Inside::Code => (Kind::Comment, length_of(1), false),
        };
        if closes {
            self.inside = Inside::Code;
        }
        (kind, length)
    }
}

/// `text` between two of `quote`, as SQL spells it.
pub fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_have_kinds_and_values() {
        let found = tokens("é1 'it''s' \"a\"\"b\" $x 1.5/* c */'open").filter(Token::is_code);
        let found: Vec<_> =
            found.map(|token| format!("{:?} {} {}", token.kind, token.value(), token.is_open)).collect();
        let expected = [
            "Word é1 false",
            "Text it's false",
            "Name a\"b false",
            "Parameter $x false",
            "Number 1.5 false",
            "Text open true",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn every_short_text_is_cut_without_loss() {
        let marks = ["'", "\"", "$", "e", "é", "\\", "-", "/", "*", "\n"];
        for number in 0..100_000 {
            let text: String =
                format!("{number:05}").bytes().map(|digit| marks[usize::from(digit - b'0')]).collect();
            assert_eq!(tokens(&text).map(|token| token.text).collect::<String>(), text);
        }
    }
}
