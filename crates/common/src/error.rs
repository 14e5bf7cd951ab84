//! Errors, sorted by what the caller should do about them.

use std::error::Error as StdError;
use std::sync::Arc;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::object_store;
use datafusion::parquet::errors::ParquetError;

use crate::Rejection;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a statement failed.
///
/// The target is unchanged after every error but [`Error::OutcomeUnknown`] and
/// [`Error::AfterCommit`]. An error that surfaced through a `DataFrame` is recovered with
/// `Error::from(datafusion_error)`.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not SQL.
    #[error("syntax error at line {line}, column {column}: {message}")]
    #[non_exhaustive]
    Syntax {
        /// What was expected, and what was found.
        message: String,
        /// Counted from 1.
        line: u64,
        /// Counted from 1, in characters.
        column: u64,
    },
    /// The keys, columns or options do not fit the target.
    #[error("{message}")]
    #[non_exhaustive]
    InvalidStatement {
        /// The cause, and the way out.
        message: String,
    },
    /// The target is not a Delta table, or its store cannot commit atomically.
    #[error("{message}")]
    #[non_exhaustive]
    InvalidTarget {
        /// The cause, and the way out.
        message: String,
    },
    /// The table needs a Delta feature that this crate cannot honour.
    #[error(
        "table '{table}' uses {feature}, which is not supported; use a table without it, or another engine"
    )]
    #[non_exhaustive]
    UnsupportedFeature {
        /// The table's location.
        table: String,
        /// The feature's name.
        feature: String,
    },
    /// Rows of the batch broke a rule.
    #[error("{0}")]
    Rejected(Box<Rejection>),
    /// A source file is ambiguous or damaged, or has a row that cannot be read.
    #[error("'{file}'{}: {problem}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
    #[non_exhaustive]
    InvalidFile {
        /// The file's path.
        file: String,
        /// Counted from 1. `None` if no one line is at fault, or the format has no lines.
        line: Option<u64>,
        /// The cause, and the way out.
        problem: String,
        /// Whether the file was only still being written.
        transient: bool,
    },
    /// The table's log or one of its data files cannot be read.
    #[error("table '{table}' is damaged: {problem}. Restore the file from a backup, or repair the table")]
    #[non_exhaustive]
    DamagedTable {
        /// The table's location.
        table: String,
        /// The file, and what is wrong with it.
        problem: String,
    },
    /// Another writer changed the table so that this statement no longer fits it.
    #[error("table '{table}' changed while the statement ran ({change}); {}", match cause {
        Some(cause) => format!("the statement no longer fits it: {cause}"),
        None => "nothing was committed, so run the statement again".to_owned(),
    })]
    #[non_exhaustive]
    TableChanged {
        /// The table's location.
        table: String,
        /// What changed.
        change: String,
        /// The error that the statement gives against the changed table, if any.
        cause: Option<Box<Error>>,
    },
    /// Other writers kept committing first.
    #[error("{message}")]
    #[non_exhaustive]
    LostRace {
        /// The cause, and the way out.
        message: String,
    },
    /// The commit was sent, and whether it landed could not be learned.
    #[error(
        "it is unknown whether version {version} of table '{table}' was committed: {cause}. Nothing was deleted{}",
        match rerun_is_safe {
            true => ", and a rerun is safe",
            false => ". Look at DESCRIBE HISTORY before running the statement again",
        }
    )]
    #[non_exhaustive]
    OutcomeUnknown {
        /// The table's location.
        table: String,
        /// The version that the statement tried to commit.
        version: u64,
        /// What stood in the way of finding out.
        cause: String,
        /// True for `INSERT NEW`. Any other statement could take effect twice.
        rerun_is_safe: bool,
    },
    /// The rows were committed, but `RETURNING` could not deliver them all.
    #[error(
        "the rows were committed as version {version}, but RETURNING failed: {cause}. \
         Read them from that version"
    )]
    #[non_exhaustive]
    AfterCommit {
        /// The version that holds the rows.
        version: u64,
        /// Why the output stopped.
        cause: Box<Error>,
    },
    /// A disk or an object store refused or failed.
    #[error("{message}")]
    #[non_exhaustive]
    Storage {
        /// The operation and the store's answer.
        message: String,
        /// Whether it looks like an outage, as opposed to a wrong path or a missing permission.
        transient: bool,
    },
    /// The memory limit or the spill disk is too small.
    #[error("{message}")]
    #[non_exhaustive]
    OutOfResources {
        /// The cause, and the way out.
        message: String,
    },
    /// A worker cannot be reached, stopped answering, or was refused.
    #[error("worker {address} {problem}")]
    #[non_exhaustive]
    Worker {
        /// As the session lists it.
        address: String,
        /// The cause, and the way out.
        problem: String,
        /// Whether it looks like an outage, as opposed to a wrong token, version or path.
        transient: bool,
    },
    /// The statement was cancelled before it committed.
    #[error("the statement was cancelled")]
    Cancelled,
    /// DataFusion could not plan or run the query.
    #[error(transparent)]
    Query(Arc<DataFusionError>),
}

impl Error {
    /// Whether the same statement may succeed if it is simply run again.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::LostRace { .. }
                | Self::OutcomeUnknown { rerun_is_safe: true, .. }
                | Self::InvalidFile { transient: true, .. }
                | Self::Storage { transient: true, .. }
                | Self::Worker { transient: true, .. }
                | Self::TableChanged { cause: None, .. }
        )
    }

    /// The kind of error as a word that never changes, for logs, APIs and other languages.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Syntax { .. } => "syntax",
            Self::InvalidStatement { .. } => "invalid_statement",
            Self::InvalidTarget { .. } => "invalid_target",
            Self::UnsupportedFeature { .. } => "unsupported_feature",
            Self::Rejected(_) => "rejected",
            Self::InvalidFile { .. } => "invalid_file",
            Self::DamagedTable { .. } => "damaged_table",
            Self::TableChanged { .. } => "table_changed",
            Self::LostRace { .. } => "lost_race",
            Self::OutcomeUnknown { .. } => "outcome_unknown",
            Self::AfterCommit { .. } => "after_commit",
            Self::Storage { .. } => "storage",
            Self::OutOfResources { .. } => "out_of_resources",
            Self::Worker { .. } => "worker",
            Self::Cancelled => "cancelled",
            Self::Query(_) => "query",
        }
    }
}

/// Constructors for our other crates, which cannot build a `non_exhaustive` variant.
#[doc(hidden)]
impl Error {
    pub fn syntax(message: String, line: u64, column: u64) -> Self {
        Self::Syntax { message, line, column }
    }

    pub fn invalid_statement(message: String) -> Self {
        Self::InvalidStatement { message }
    }

    pub fn invalid_target(message: String) -> Self {
        Self::InvalidTarget { message }
    }

    pub fn unsupported_feature(table: String, feature: String) -> Self {
        Self::UnsupportedFeature { table, feature }
    }

    pub fn invalid_file(file: &str, line: Option<u64>, problem: String) -> Self {
        let out_of_files = Self::out_of_files(&format!("read '{file}'"), &problem).filter(|_| line.is_none());
        out_of_files.unwrap_or_else(|| Self::InvalidFile {
            file: file.to_owned(),
            line,
            problem,
            transient: false,
        })
    }

    pub fn file_changed(file: &str) -> Self {
        let problem = "the file changed while it was being read; wait until it is complete, and run the statement again";
        Self::InvalidFile { file: file.to_owned(), line: None, problem: problem.into(), transient: true }
    }

    pub fn damaged_table(table: String, problem: String) -> Self {
        Self::out_of_files(&format!("read '{table}'"), &problem)
            .unwrap_or(Self::DamagedTable { table, problem })
    }

    pub fn table_changed(table: String, change: String, cause: Option<Self>) -> Self {
        Self::TableChanged { table, change, cause: cause.map(Box::new) }
    }

    pub fn lost_race(message: String) -> Self {
        Self::LostRace { message }
    }

    pub fn outcome_unknown(table: String, version: u64, cause: String, rerun_is_safe: bool) -> Self {
        Self::OutcomeUnknown { table, version, cause, rerun_is_safe }
    }

    pub fn after_commit(version: u64, cause: Self) -> Self {
        Self::AfterCommit { version, cause: Box::new(cause) }
    }

    pub fn storage_failure(message: String, transient: bool) -> Self {
        Self::Storage { message, transient }
    }

    pub fn out_of_resources(message: String) -> Self {
        Self::OutOfResources { message }
    }

    pub fn worker(address: String, problem: String, transient: bool) -> Self {
        Self::Worker { address, problem, transient }
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::Query(Arc::new(DataFusionError::Internal(message.into())))
    }

    /// A store's error, worded as "cannot `action`", with advice.
    pub fn storage(action: &str, error: &object_store::Error) -> Self {
        use object_store::Error as Store;
        use std::io::ErrorKind as Io;

        let local = find_cause::<std::io::Error>(error).map(std::io::Error::kind);
        let text = error.to_string();
        if let Some(out_of_files) = Self::out_of_files(action, &text) {
            return out_of_files;
        }
        // object_store has no public type for an HTTP status, and a failed listing gives it only as text.
        let answered = |status: &str| text.contains(&format!("status code: {status}"));
        let (transient, advice) = match (error, local) {
            (_, Some(Io::PermissionDenied | Io::ReadOnlyFilesystem)) => {
                (false, "check the folder's permissions, or choose another folder")
            }
            (_, Some(Io::Unsupported)) => {
                (false, "a commit needs atomic create, so use a file system with hard links")
            }
            (_, Some(Io::StorageFull | Io::QuotaExceeded)) => (false, "free some space on the disk"),
            (Store::PermissionDenied { .. } | Store::Unauthenticated { .. }, _) => {
                (false, "check the credentials")
            }
            _ if answered("401") || answered("403") => (false, "check the credentials"),
            (_, Some(Io::NotADirectory | Io::IsADirectory | Io::InvalidFilename | Io::InvalidInput))
            | (Store::NotFound { .. } | Store::InvalidPath { .. }, _) => (false, "check the path"),
            // S3 reports these two as 400 Bad Request.
            _ if text.contains("<Code>RequestTimeout<") => (true, "try again"),
            _ if text.contains("<Code>ExpiredToken<") => {
                (false, "the session token has expired, so get a new one")
            }
            _ if answered("404") || answered("400") => (false, "check the path and the store's settings"),
            _ if text.contains("builder error") => {
                (false, "check the endpoint; http:// needs the option allow_http = true")
            }
            (Store::Generic { .. } | Store::JoinError { .. }, _) => {
                (true, "try again once the store is back")
            }
            _ => (false, "check the store's settings"),
        };
        Self::Storage { message: format!("cannot {action}: {text}; {advice}"), transient }
    }

    /// The error for a `cause` that is a lack of file descriptors. Arrow keeps only the text of that.
    fn out_of_files(action: &str, cause: &str) -> Option<Self> {
        cause.contains("Too many open files").then(|| Self::Storage {
            message: format!("cannot {action}: too many open files; raise the limit on them (ulimit -n)"),
            transient: true,
        })
    }

    pub fn out_of_memory(cause: impl std::fmt::Display) -> Self {
        Self::out_of_resources(format!(
            "out of memory; raise --memory-limit (datafusion.runtime.memory_limit): {cause}"
        ))
    }

    pub fn spill_failed(cause: impl std::fmt::Display) -> Self {
        let cause = cause.to_string().trim_end_matches('.').to_owned();
        if let Some(out_of_files) = Self::out_of_files("spill to disk", &cause) {
            return out_of_files;
        }
        Self::out_of_resources(format!(
            "cannot spill to disk: {cause}. Point datafusion.runtime.temp_directory (or TMPDIR) at a disk \
             with room, raise datafusion.runtime.max_temp_directory_size, or raise --memory-limit"
        ))
    }
}

/// The first error of type `T` in a chain of causes.
#[doc(hidden)]
pub fn find_cause<'a, T: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    // An I/O error's `source` skips the error that it wraps.
    let cause = |&error: &&'a (dyn StdError + 'static)| match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|wrapped| wrapped as &dyn StdError),
        None => error.source(),
    };
    std::iter::successors(Some(error), cause).find_map(|error| error.downcast_ref())
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = find_cause::<Self>(&error) {
            ours.clone()
        } else if let Some(cause) = find_cause(&error) {
            Self::storage("read or write a file", cause)
        } else if let DataFusionError::ResourcesExhausted(cause) = error.find_root() {
            Self::out_of_memory(cause)
        } else if let Some(cause) = find_cause::<std::io::Error>(&error)
            && let Some(out_of_files) = Self::out_of_files("open a file", &cause.to_string())
        {
            out_of_files
        } else {
            Self::Query(Arc::new(error))
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::Query(inner) => Self::Shared(inner),
            other => Self::External(Box::new(other)),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        DataFusionError::from(error).into()
    }
}

/// An [`Error::InvalidStatement`] with a formatted message.
#[macro_export]
#[doc(hidden)]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::invalid_statement(format!($($message)*)) };
}
