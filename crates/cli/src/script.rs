//! Cuts text into statements as it arrives, looking at each character once.

/// One statement, without its semicolon, and where it starts in its script.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Statement {
    pub text: String,
    /// Counted from 0.
    pub line: u64,
    pub column: u64,
}

#[derive(Debug, Default)]
enum Inside {
    #[default]
    Code,
    /// Text or a name, up to this closing mark. In `E'...'` a backslash escapes.
    Quotes {
        closing: String,
        escapes: bool,
    },
    BlockComment {
        depth: usize,
    },
}

#[derive(Debug, Default)]
pub struct Splitter {
    /// Empty until the statement's first character that is neither blank nor a comment.
    current: Statement,
    inside: Inside,
    line: u64,
}

impl Splitter {
    /// Takes one line, and gives the statements that it ends.
    pub fn push(&mut self, line: &str) -> Vec<Statement> {
        let mut ended = Vec::new();
        let mut rest = if self.line == 0 { line.trim_start_matches('\u{feff}') } else { line };
        let mut column = 0;
        while !rest.is_empty() {
            let (length, is_code) = self.step(rest);
            let (piece, after) = rest.split_at(length);
            if is_code && piece == ";" {
                ended.extend(self.take());
            } else if !self.current.text.is_empty() {
                self.current.text.push_str(piece);
            } else if is_code && !piece.trim().is_empty() {
                self.current = Statement { text: piece.to_owned(), line: self.line, column };
            }
            column += piece.chars().count() as u64;
            rest = after;
        }
        self.line += 1;
        ended
    }

    /// What is left when the input ends. An open comment may have swallowed statements, so it is
    /// passed on for the parser to refuse.
    pub fn finish(&mut self) -> Option<Statement> {
        let open_comment = matches!(self.inside, Inside::BlockComment { .. });
        let line = self.line.saturating_sub(1);
        self.take().or(open_comment.then(|| Statement { text: "/*".into(), line, column: 0 }))
    }

    pub fn is_between_statements(&self) -> bool {
        self.current.text.is_empty() && matches!(self.inside, Inside::Code)
    }

    fn take(&mut self) -> Option<Statement> {
        Some(std::mem::take(&mut self.current)).filter(|statement| !statement.text.is_empty())
    }

    /// Passes the next piece of `rest`. Gives its length, and whether it starts outside quotes and comments.
    fn step(&mut self, rest: &str) -> (usize, bool) {
        let length_of = |characters| rest.chars().take(characters).map(char::len_utf8).sum();
        match &mut self.inside {
            Inside::Quotes { escapes: true, .. } if rest.starts_with('\\') || rest.starts_with("''") => {
                (length_of(2), false)
            }
            Inside::Quotes { closing, .. } if rest.starts_with(closing.as_str()) => {
                let length = closing.len();
                self.inside = Inside::Code;
                (length, false)
            }
            Inside::BlockComment { depth } if rest.starts_with("/*") || rest.starts_with("*/") => {
                *depth = if rest.starts_with('/') { *depth + 1 } else { *depth - 1 };
                if *depth == 0 {
                    self.inside = Inside::Code;
                }
                (2, false)
            }
            Inside::Quotes { .. } | Inside::BlockComment { .. } => (length_of(1), false),
            Inside::Code if rest.starts_with("--") => (rest.len(), false),
            Inside::Code if rest.starts_with("/*") => {
                self.inside = Inside::BlockComment { depth: 1 };
                (2, false)
            }
            Inside::Code => (self.step_in_code(rest).max(length_of(1)), true),
        }
    }

    fn step_in_code(&mut self, rest: &str) -> usize {
        let word_length =
            |text: &str| text.find(|c: char| !(c.is_alphanumeric() || c == '_')).unwrap_or(text.len());
        let mut open =
            |closing: &str, escapes| self.inside = Inside::Quotes { closing: closing.to_owned(), escapes };
        if rest.starts_with(['\'', '"', '`']) {
            open(&rest[..1], false);
            1
        } else if rest.starts_with("E'") || rest.starts_with("e'") {
            open("'", true);
            2
        } else if let Some(after) = rest.strip_prefix('$') {
            let tag = 1 + word_length(after);
            if rest[tag..].starts_with('$') {
                open(&rest[..=tag], false);
                return tag + 1;
            }
            tag
        } else {
            // A dollar within a name opens no quotes.
            let word = word_length(rest);
            if word == 0 {
                0
            } else {
                rest.find(|c: char| !(c.is_alphanumeric() || "_$".contains(c))).unwrap_or(rest.len())
            }
        }
    }
}

/// Whether a statement writes, and cannot say afterwards whether it got that far.
pub fn writes_unwatched(text: &str) -> bool {
    let writers =
        ["insert", "delete", "update", "merge", "create", "alter", "restore", "optimize", "vacuum", "copy"];
    let mut words =
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase);
    words.next().is_some_and(|first| writers.contains(&first.as_str()))
        && words.next().as_deref() != Some("new")
}

/// Whether a statement seems to hold a credential, so that it is neither echoed nor remembered.
pub fn holds_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let names = ["secret", "password", "token", "_key", ".key", "sas", "credential", "connection_string"];
    let in_options = text.split_once("options").is_some_and(|(before, options)| {
        (before.contains("create") || before.contains("copy"))
            && names.iter().any(|name| options.contains(name))
    });
    let in_url = text.split("://").skip(1).any(|url| {
        let url = url.split(['\'', '"', '`']).next().unwrap_or_default();
        url.contains('?') || url.split_once('@').is_some_and(|(user, _)| user.contains(':'))
    });
    in_options || in_url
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

    #[test]
    fn a_semicolon_in_quotes_or_a_comment_ends_nothing() {
        let statements = [
            "SELECT 'a;''b', \"c;\", `d;`",
            "SELECT E'\\';é', date';'",
            "SELECT $$;$$, $t$;$$;$t$, $1, a$b$",
            "SELECT 1 -- ;\n/* ; /* ; */ ; */ + 2",
        ];
        let texts: Vec<_> =
            split(&statements.join(";")).into_iter().map(|statement| statement.text).collect();
        assert_eq!(texts, statements);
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
    fn only_writers_other_than_insert_new_are_unwatched() {
        let statements = ["DELETE FROM t", "insert into t VALUES (1)", "INSERT\nNEW INTO t", "SELECT 1"];
        assert_eq!(statements.map(writes_unwatched), [true, true, false, false]);
    }

    #[test]
    fn credentials_are_recognised() {
        assert!(holds_secret(
            "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 's3://b' OPTIONS (aws_secret_access_key 'x')"
        ));
        assert!(holds_secret("SELECT * FROM 'az://c/t?sig=x'"));
        assert!(!holds_secret(
            "INSERT NEW INTO 'abfss://c@a/t' KEYS (id) OPTIONS (null_keys = 'reject') VALUES (1)"
        ));
    }
}
