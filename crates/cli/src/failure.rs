//! Why the command stops, how it says so, and with which exit status.

use std::io;

use datafusion_insert_new::Error;

use crate::terminal::{say, say_error};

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

/// What an interrupted statement had done.
#[derive(Debug)]
pub enum Effect {
    Nothing,
    Committed(u64),
    /// A statement that may write outside a Delta transaction ran to its end.
    Finished,
    /// Such a statement was stopped, and does not say how far it got.
    Unknown,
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
        match self {
            Self::Usage(message) | Self::Refused(message) | Self::Statement { diagnosis: message, .. } => {
                say_error(message)
            }
            Self::Output { error, committed: Some(version) } => say_error(&format!(
                "the statement committed version {version}, but its result cannot be written: {error}"
            )),
            Self::Output { error, .. } if error.kind() == io::ErrorKind::BrokenPipe => {}
            Self::Output { error, .. } => say_error(&format!("the result cannot be written: {error}")),
            Self::Interrupted { effect, .. } => match effect {
                Effect::Nothing => say("Cancelled; the statement committed nothing."),
                Effect::Committed(version) => {
                    say(&format!("Interrupted after the statement committed version {version}."))
                }
                Effect::Finished => say("Interrupted after the statement took effect."),
                Effect::Unknown => say(
                    "Interrupted. The statement may have taken effect; see DESCRIBE HISTORY before a rerun.",
                ),
            },
        }
    }
}
