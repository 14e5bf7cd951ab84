//! What is wrong with a file, before it is known which file that is.

use datafusion_insert_new::{Error, hooks};

const LONGEST_QUOTE: usize = 60;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub line: Option<u64>,
    /// The cause, and the way out.
    pub text: String,
}

impl Problem {
    pub fn at(line: u64, text: impl Into<String>) -> Self {
        Self { line: Some(line), text: text.into() }
    }

    pub fn whole(text: impl Into<String>) -> Self {
        Self { line: None, text: text.into() }
    }

    pub fn of(self, file: &str) -> Error {
        // Someone who wrote FROM 'file' has no place for an option yet.
        let needs_call = self.text.contains("=>") && !self.text.contains("read_");
        let call = if needs_call {
            ". Options follow the path in read_csv(path, ...) or read_json(path, ...)"
        } else {
            ""
        };
        hooks::invalid_file(file, self.line, self.text + call)
    }
}

/// Text from a file as a message shows it: short, in quotes, and harmless to a terminal.
pub fn quoted(text: &str) -> String {
    format!("'{}'", hooks::excerpt(text, LONGEST_QUOTE))
}
