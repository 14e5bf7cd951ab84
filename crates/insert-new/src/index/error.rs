//! Why an index file cannot be used. None of these fails a statement, which reads the data files instead.

use super::format::{FORMAT_VERSION, Unreadable};
use crate::Error;

#[derive(Debug, Clone)]
pub(super) enum IndexFileError {
    /// It was listed and then gone, as when another writer merges it.
    Vanished,
    /// Its receipt exists but it does not. Writers remove the receipt first, so the file was lost.
    Missing,
    Damaged(&'static str),
    Newer(u32),
    /// It was made for types that the columns neither have nor were widened from.
    Retyped {
        table_version: u64,
    },
    /// It may be sound, but the store or the memory limit did not let us read it.
    Unreachable(Error),
}

impl IndexFileError {
    /// Whether the file is useless to every writer and may be removed, as seen from table `version`.
    pub fn is_final(&self, version: u64) -> bool {
        match self {
            Self::Missing | Self::Damaged(_) => true,
            Self::Retyped { table_version } => *table_version <= version,
            Self::Vanished | Self::Newer(_) | Self::Unreachable(_) => false,
        }
    }

    /// `None` if nothing is wrong.
    pub fn warning(&self, piece: &str) -> Option<String> {
        const REPAIR: &str = "Loads rebuild it, or CREATE INDEX does so at once";
        let (problem, way_out) = match self {
            Self::Vanished | Self::Retyped { .. } => return None,
            Self::Missing => ("is missing".to_owned(), REPAIR),
            Self::Damaged(problem) => ((*problem).to_owned(), REPAIR),
            Self::Newer(version) => (
                format!("has format version {version}, and this release reads {FORMAT_VERSION}"),
                "Upgrade to use it",
            ),
            Self::Unreachable(error) => (format!("cannot be read ({error})"), "The next load tries again"),
        };
        Some(format!(
            "the index piece {piece} {problem}; it was passed over, which changes no result. {way_out}"
        ))
    }
}

impl From<Unreadable> for IndexFileError {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Damaged(problem) => Self::Damaged(problem),
            Unreadable::Newer(version) => Self::Newer(version),
        }
    }
}

impl From<Error> for IndexFileError {
    fn from(error: Error) -> Self {
        Self::Unreachable(error)
    }
}
