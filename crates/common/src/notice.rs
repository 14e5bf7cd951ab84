//! What a statement has to tell its user, short of failing.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

/// Something that a statement assumed or could not do, without harm to its result.
///
/// Each notice also goes to the `log` crate as a warning.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// What it is about.
    pub kind: NoticeKind,
    /// The fact and, if there is one, the way out.
    pub message: String,
}

/// What a [`Notice`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NoticeKind {
    /// A reader passed over a part of a file, or assumed something about it.
    File,
    /// Types that were guessed from a file have become the table's.
    GuessedTypes,
    /// The commit raised the table's protocol, which shuts older engines out.
    Protocol,
    /// A checkpoint was not written after the commit, or a damaged one was passed over.
    Checkpoint,
    /// Unused files could not be removed.
    Cleanup,
    /// A key index could not be read or updated.
    Index,
    /// The statement ran without its workers, or without one of them.
    Workers,
    /// The table has something that Spark refuses, or reads in another way.
    Compatibility,
    /// The record of loaded files could not be read or updated, so some may be read again.
    Ledger,
    /// Small files could not be compacted after a load, or old log entries not removed.
    Upkeep,
}

impl NoticeKind {
    /// The kind as a word that never changes. It ends the target of the notice's log record.
    pub fn code(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::GuessedTypes => "guessed_types",
            Self::Protocol => "protocol",
            Self::Checkpoint => "checkpoint",
            Self::Cleanup => "cleanup",
            Self::Index => "index",
            Self::Workers => "workers",
            Self::Compatibility => "compatibility",
            Self::Ledger => "ledger",
            Self::Upkeep => "upkeep",
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Collects one statement's notices. Clones share the list.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<Notice>>>);

impl Notices {
    /// The running statement's list. Under a `DataFrame` there is none, and notices are only logged.
    pub fn of(config: &SessionConfig) -> Self {
        config.get_extension::<Self>().as_deref().cloned().unwrap_or_default()
    }

    pub fn warn(&self, kind: NoticeKind, message: impl Into<String>) {
        let message = message.into();
        // Embedders filter the log by the names of the public crates.
        let target =
            if kind == NoticeKind::File { "datafusion_file_readers" } else { "datafusion_insert_new" };
        log::warn!(target: &format!("{target}::{}", kind.code()), "{message}");
        self.0.lock().push(Notice { kind, message });
    }

    /// Adds notices that have been logged already.
    pub fn extend(&self, notices: Vec<Notice>) {
        self.0.lock().extend(notices);
    }

    pub fn to_vec(&self) -> Vec<Notice> {
        self.0.lock().clone()
    }
}
