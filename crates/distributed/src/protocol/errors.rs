//! Carries our errors between machines. datafusion-distributed preserves DataFusion's own errors but only the
//! text of others, so ours travel as JSON in the text of a `DataFusionError`.

use datafusion::error::DataFusionError;
use datafusion_insert_new::Error;
use serde::{Deserialize, Serialize};

const MARK: &str = "\u{1}insert-new:";

#[derive(Serialize, Deserialize)]
struct EncodedError {
    /// The address of the worker where it arose. The first receiver fills it in.
    worker: Option<String>,
    kind: ErrorKind,
}

#[derive(Serialize, Deserialize)]
enum ErrorKind {
    InvalidStatement(String),
    InvalidFile(String, Option<u64>, String),
    FileChanged(String),
    Unsupported(String, String),
    Damaged(String, String),
    Storage(String, bool),
    OutOfResources(String),
    Worker(String, bool),
}

impl EncodedError {
    fn within(error: &DataFusionError) -> Option<Self> {
        let DataFusionError::Execution(text) = error.find_root() else { return None };
        serde_json::from_str(text.strip_prefix(MARK)?).ok()
    }

    fn into_error(self) -> DataFusionError {
        DataFusionError::Execution(format!("{MARK}{}", serde_json::json!(self)))
    }
}

/// Every error must pass through this before it leaves a worker.
pub fn encode_error(error: DataFusionError) -> DataFusionError {
    let kind = match Error::from(error) {
        query @ Error::Query(_) => return query.into(),
        Error::InvalidStatement { message, .. } => ErrorKind::InvalidStatement(message),
        Error::InvalidFile { file, transient: true, .. } => ErrorKind::FileChanged(file),
        Error::InvalidFile { file, line, problem, .. } => ErrorKind::InvalidFile(file, line, problem),
        Error::UnsupportedFeature { table, feature, .. } => ErrorKind::Unsupported(table, feature),
        Error::DamagedTable { table, problem, .. } => ErrorKind::Damaged(table, problem),
        Error::Storage { message, transient, .. } => ErrorKind::Storage(message, transient),
        Error::OutOfResources { message, .. } => ErrorKind::OutOfResources(message),
        other => ErrorKind::Worker(format!("failed: {other}"), other.is_transient()),
    };
    EncodedError { worker: None, kind }.into_error()
}

/// An encoded [`Error::Worker`], whose address [`attribute_to_worker`] fills in.
pub fn worker_failed(problem: String, transient: bool) -> DataFusionError {
    EncodedError { worker: None, kind: ErrorKind::Worker(problem, transient) }.into_error()
}

/// Attributes `error` to the worker at `address`, unless it already names the worker where it arose.
pub fn attribute_to_worker(error: DataFusionError, address: &str) -> DataFusionError {
    match EncodedError::within(&error) {
        Some(EncodedError { worker: None, kind }) => {
            EncodedError { worker: Some(address.to_owned()), kind }.into_error()
        }
        _ => error,
    }
}

pub fn decode_error(error: DataFusionError) -> Error {
    let Some(EncodedError { worker, kind }) = EncodedError::within(&error) else { return error.into() };
    let address = worker.unwrap_or_default();
    match kind {
        ErrorKind::InvalidStatement(message) => Error::invalid_statement(message),
        ErrorKind::InvalidFile(file, line, problem) => Error::invalid_file(&file, line, problem),
        ErrorKind::FileChanged(file) => Error::file_changed(&file),
        ErrorKind::Unsupported(table, feature) => Error::unsupported_feature(table, feature),
        ErrorKind::Damaged(table, problem) => Error::damaged_table(table, problem),
        ErrorKind::Storage(message, transient) => {
            Error::storage_failure(format!("worker {address}: {message}"), transient)
        }
        ErrorKind::OutOfResources(message) => Error::out_of_resources(format!("worker {address}: {message}")),
        ErrorKind::Worker(problem, transient) => Error::worker(address, problem, transient),
    }
}
