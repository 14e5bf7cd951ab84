//! Why the command stops, how it says so, and with which exit status.

use std::io;
use std::time::Duration;

use datafusion_insert_new::Error;
use insert_new_common::error_json::error_json;
use serde_json::{Value, json};

use crate::interruption::Effect;
use crate::terminal::{Level, report};

#[derive(Debug)]
pub enum Failure {
    Usage(String),
    /// The shell itself turned down a line of a script.
    Refused(String),
    Statement {
        error: Box<Error>,
        /// The error, with its place and any suggestion.
        diagnosis: String,
    },
    Output {
        error: io::Error,
        committed: Option<u64>,
    },
    /// A signal, by its number, stopped the statement.
    Interrupted {
        signal: u8,
        effect: Effect,
    },
}

impl Failure {
    pub fn cannot_start(cause: impl std::fmt::Display) -> Self {
        Self::Usage(format!("cannot start: {cause}"))
    }

    pub fn status(&self) -> u8 {
        const SIGPIPE: u8 = 13;
        match self {
            Self::Usage(_) => 2,
            Self::Statement { error, .. } if matches!(**error, Error::OutcomeUnknown { .. }) => 4,
            Self::Statement { error, .. } if error.is_transient() => 3,
            Self::Output { error, .. } if error.kind() == io::ErrorKind::BrokenPipe => 128 + SIGPIPE,
            Self::Refused(_) | Self::Statement { .. } | Self::Output { .. } => 1,
            Self::Interrupted { signal, .. } => 128 + signal,
        }
    }

    pub fn report(&self) {
        let Some(message) = self.message() else { return };
        let level = if matches!(self, Self::Interrupted { .. }) { Level::Notice } else { Level::Error };
        let mut facts = self.facts();
        facts["status"] = self.status().into();
        report(level, &message, facts);
    }

    /// Reports an error after which the statement will run again.
    pub fn report_retry(error: &Error, diagnosis: &str, pause: Duration) {
        let message = format!("{diagnosis}\nTrying again in {}.", humantime::format_duration(pause));
        report(Level::Warning, &message, error_json(error));
    }

    fn message(&self) -> Option<String> {
        Some(match self {
            Self::Usage(message) | Self::Refused(message) | Self::Statement { diagnosis: message, .. } => {
                message.clone()
            }
            Self::Output { error, committed: Some(version) } => {
                format!(
                    "the statement committed version {version}, but its result cannot be written: {error}"
                )
            }
            Self::Output { error, .. } if error.kind() == io::ErrorKind::BrokenPipe => return None,
            Self::Output { error, .. } => format!("the result cannot be written: {error}"),
            Self::Interrupted { effect, .. } => effect.message()?,
        })
    }

    fn facts(&self) -> Value {
        match self {
            Self::Usage(_) => json!({ "code": "usage" }),
            Self::Refused(_) => json!({ "code": "shell" }),
            Self::Statement { error, .. } => error_json(error),
            Self::Output { committed, .. } => json!({ "code": "output", "version": committed }),
            Self::Interrupted { effect: Effect::Committed(version), .. } => {
                json!({ "code": "interrupted", "version": version })
            }
            Self::Interrupted { .. } => json!({ "code": "interrupted" }),
        }
    }
}
