//! Why the command stops, how it says so, and with which exit status.

use std::fmt::Write as _;
use std::io::{self, Write};

use datafusion_insert_new::Error;

use crate::script::{Statement, holds_secret};

#[derive(Debug)]
pub enum Failure {
    Usage(String),
    Statement {
        error: Box<Error>,
        statement: Statement,
        script: Option<String>,
    },
    Output {
        error: io::Error,
        committed: Option<u64>,
    },
    /// A signal, by its number, stopped the statement. Only INSERT NEW knows whether it had committed.
    Interrupted {
        signal: u8,
        committed: Option<u64>,
        may_have_written: bool,
    },
}

impl Failure {
    pub fn status(&self) -> u8 {
        const SIGPIPE: u8 = 13;
        match self {
            Self::Usage(_) => 2,
            Self::Statement { error, .. } if matches!(**error, Error::OutcomeUnknown { .. }) => 4,
            Self::Statement { error, .. } if error.is_transient() => 3,
            Self::Output { error, .. } if error.kind() == io::ErrorKind::BrokenPipe => 128 + SIGPIPE,
            Self::Statement { .. } | Self::Output { .. } => 1,
            Self::Interrupted { signal, .. } => 128 + signal,
        }
    }

    pub fn report(&self) {
        match self {
            Self::Usage(message) => say(&format!("error: {message}")),
            Self::Statement { error, statement, script } => {
                say(&describe(error, statement, script.as_deref()))
            }
            Self::Output { error, committed: Some(version) } => {
                say(&format!(
                    "error: the statement committed version {version}, but its result cannot be written: {error}"
                ));
            }
            Self::Output { error, .. } if error.kind() == io::ErrorKind::BrokenPipe => {}
            Self::Output { error, .. } => say(&format!("error: the result cannot be written: {error}")),
            Self::Interrupted { may_have_written: true, .. } => {
                say("Interrupted. The statement may have taken effect; see DESCRIBE HISTORY before a rerun.")
            }
            Self::Interrupted { committed: None, .. } => say("Cancelled; the statement committed nothing."),
            Self::Interrupted { committed: Some(version), .. } => {
                say(&format!("Interrupted after the statement committed version {version}."));
            }
        }
    }
}

/// Writes to standard error. If that is closed, there is nobody left to tell.
pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "{message}");
}

fn describe(error: &Error, statement: &Statement, script: Option<&str>) -> String {
    const WIDEST_EXCERPT: usize = 100;
    let Error::Syntax { message, line, column, .. } = error else {
        let place =
            script.map(|script| format!("{script}, line {}: ", statement.line + 1)).unwrap_or_default();
        return format!("error: {place}{error}");
    };
    let in_script = (statement.line + line, column + if *line == 1 { statement.column } else { 0 });
    let script = script.map(|script| format!("{script}: ")).unwrap_or_default();
    let mut text =
        format!("error: {script}syntax error at line {}, column {}: {message}", in_script.0, in_script.1);
    let source = statement.text.lines().nth(line.saturating_sub(1) as usize);
    if let Some(source) = source.filter(|_| !holds_secret(&statement.text)) {
        let before = column.saturating_sub(1) as usize;
        let skipped = before.saturating_sub(WIDEST_EXCERPT * 2 / 3);
        let excerpt =
            source.chars().skip(skipped).take(WIDEST_EXCERPT).map(|c| if c.is_control() { ' ' } else { c });
        let _ = write!(text, "\n  {}\n  {}^", excerpt.collect::<String>(), " ".repeat(before - skipped));
    }
    text
}
