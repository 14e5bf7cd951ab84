//! What a statement had done when a signal stopped it.

use crate::script::writes_unwatched;

#[derive(Debug, Clone, Copy)]
pub enum Effect {
    Nothing,
    Committed(u64),
    /// A statement that may write outside a Delta transaction ran to its end.
    Finished,
    /// Such a statement was stopped, and does not say how far it got.
    Unknown,
    /// Under `--every`, no statement was running.
    BetweenRounds,
}

impl Effect {
    /// `committed` is the version that the statement is known to have committed.
    pub fn of(statement: &str, committed: Option<u64>, has_finished: bool) -> Self {
        match committed {
            Some(version) => Self::Committed(version),
            None if !writes_unwatched(statement) => Self::Nothing,
            None if has_finished => Self::Finished,
            None => Self::Unknown,
        }
    }

    pub fn message(self) -> Option<String> {
        Some(match self {
            Self::Nothing => "Cancelled; the statement committed nothing.".into(),
            Self::Committed(version) => {
                format!("Interrupted after the statement committed version {version}.")
            }
            Self::Finished => "Interrupted after the statement took effect.".into(),
            Self::Unknown => {
                "Interrupted. The statement may have taken effect; see DESCRIBE HISTORY before a rerun."
                    .into()
            }
            Self::BetweenRounds => return None,
        })
    }
}
