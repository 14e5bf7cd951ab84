//! Cuts text into statements and backslash commands as it arrives, looking at each character once.

use super::lexer::{Kind, Lexer};

/// One statement, without its semicolon, and where it starts in its script.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Statement {
    pub text: String,
    /// Counted from 0.
    pub line: u64,
    pub column: u64,
}

impl Statement {
    /// A backslash command, which ends with its line.
    pub fn is_command(&self) -> bool {
        self.text.starts_with('\\')
    }
}

#[derive(Debug, Default)]
pub struct Splitter {
    /// Empty until the statement's first character that is neither blank nor a comment.
    current: Statement,
    lexer: Lexer,
    line: u64,
}

impl Splitter {
    /// Takes one line, and gives the statements that it ends.
    pub fn push(&mut self, line: &str) -> Vec<Statement> {
        let line = if self.line == 0 { line.trim_start_matches('\u{feff}') } else { line };
        let (mut ended, mut start, mut column) = (Vec::new(), 0, 0);
        while let Some(token) = self.lexer.token_at(line, start) {
            let is_symbol = |symbol| token.kind == Kind::Symbol && token.text == symbol;
            if is_symbol(";") {
                ended.extend(self.take());
            } else if !self.current.text.is_empty() {
                self.current.text.push_str(token.text);
            } else if is_symbol("\\") {
                ended.push(Statement { text: line[start..].trim_end().to_owned(), line: self.line, column });
                break;
            } else if token.is_code() {
                self.current = Statement { text: token.text.to_owned(), line: self.line, column };
            }
            column += token.text.chars().count() as u64;
            start += token.text.len();
        }
        self.line += 1;
        ended
    }

    /// What is left when the input ends. An open comment may have swallowed statements, so it is
    /// passed on for the parser to refuse.
    pub fn finish(&mut self) -> Option<Statement> {
        let line = self.line.saturating_sub(1);
        self.take().or((!self.is_in_code()).then(|| Statement { text: "/*".into(), line, column: 0 }))
    }

    /// The statement that has begun and not ended.
    pub fn pending(&self) -> &Statement {
        &self.current
    }

    /// False within quotes or a block comment.
    pub fn is_in_code(&self) -> bool {
        self.lexer.is_in_code()
    }

    pub fn is_between_statements(&self) -> bool {
        self.current.text.is_empty() && self.is_in_code()
    }

    fn take(&mut self) -> Option<Statement> {
        Some(std::mem::take(&mut self.current)).filter(|statement| !statement.text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(script: &str) -> Vec<Statement> {
        let mut splitter = Splitter::default();
        let mut statements: Vec<_> =
            script.split_inclusive('\n').flat_map(|line| splitter.push(line)).collect();
        statements.extend(splitter.finish());
        statements
    }

    fn texts(script: &str) -> Vec<String> {
        split(script).into_iter().map(|statement| statement.text).collect()
    }

    #[test]
    fn a_semicolon_in_quotes_or_a_comment_ends_nothing() {
        let statements = [
            "SELECT 'a;''b', \"c;\", `d;`",
            "SELECT E'\\';é', date';'",
            "SELECT $$;$$, $t$;$$;$t$, $1, a$b$",
            "SELECT 1 -- ;\n/* ; /* ; */ ; */ + 2",
        ];
        assert_eq!(texts(&statements.join(";")), statements);
    }

    #[test]
    fn blanks_and_comments_are_no_statement() {
        let expected = Statement { text: "SELECT 1".into(), line: 1, column: 3 };
        assert_eq!(split("\u{feff}-- a\n;; SELECT 1; /* b */\n"), [expected]);
    }

    #[test]
    fn an_open_comment_is_not_dropped() {
        assert_eq!(split("SELECT 1; /* SELECT 2;").len(), 2);
    }

    #[test]
    fn a_command_stands_between_statements_and_ends_with_its_line() {
        let script = "SELECT 1; \\i it's; here\r\nSELECT '\n\\q\n'; /*\n\\q\n*/";
        assert_eq!(texts(script), ["SELECT 1", "\\i it's; here", "SELECT '\n\\q\n'"]);
    }
}
