//! Our errors on their way between machines. The engine keeps DataFusion's own, and of others only
//! the text, so ours travel as JSON in the text of one of DataFusion's.

use datafusion::error::DataFusionError;
use datafusion_insert_new::Error;
use serde::{Deserialize, Serialize};

const MARK: &str = "\u{1}insert-new:";

#[derive(Serialize, Deserialize)]
struct Sealed {
    /// Where it arose, once a receiver has said so.
    worker: Option<String>,
    fault: Fault,
}

#[derive(Serialize, Deserialize)]
enum Fault {
    InvalidStatement(String),
    InvalidFile(String, Option<u64>, String),
    Unsupported(String, String),
    Damaged(String, String),
    Storage(String, bool),
    OutOfResources(String),
    Worker(String, bool),
}

impl Sealed {
    fn within(error: &DataFusionError) -> Option<Self> {
        let DataFusionError::Execution(text) = error.find_root() else { return None };
        serde_json::from_str(text.strip_prefix(MARK)?).ok()
    }

    fn into_error(self) -> DataFusionError {
        DataFusionError::Execution(format!("{MARK}{}", serde_json::json!(self)))
    }
}

/// An error as it must leave a worker.
pub fn seal(error: DataFusionError) -> DataFusionError {
    let fault = match Error::from(error) {
        query @ Error::Query(_) => return query.into(),
        Error::InvalidStatement { message, .. } => Fault::InvalidStatement(message),
        Error::InvalidFile { file, line, problem, .. } => Fault::InvalidFile(file, line, problem),
        Error::UnsupportedFeature { table, feature, .. } => Fault::Unsupported(table, feature),
        Error::DamagedTable { table, problem, .. } => Fault::Damaged(table, problem),
        Error::Storage { message, transient, .. } => Fault::Storage(message, transient),
        Error::OutOfResources { message, .. } => Fault::OutOfResources(message),
        other => Fault::Worker(format!("failed: {other}"), other.is_transient()),
    };
    Sealed { worker: None, fault }.into_error()
}

/// A sealed [`Error::Worker`], whose address [`blame`] fills in.
pub fn worker_failed(problem: String, transient: bool) -> DataFusionError {
    Sealed { worker: None, fault: Fault::Worker(problem, transient) }.into_error()
}

/// An error that came from the worker at `address`, unless that one only passed it on.
pub fn blame(error: DataFusionError, address: &str) -> DataFusionError {
    match Sealed::within(&error) {
        Some(Sealed { worker: None, fault }) => {
            Sealed { worker: Some(address.to_owned()), fault }.into_error()
        }
        _ => error,
    }
}

pub fn unseal(error: DataFusionError) -> Error {
    let Some(Sealed { worker, fault }) = Sealed::within(&error) else { return error.into() };
    let address = worker.unwrap_or_default();
    match fault {
        Fault::InvalidStatement(message) => Error::invalid_statement(message),
        Fault::InvalidFile(file, line, problem) => Error::invalid_file(&file, line, problem),
        Fault::Unsupported(table, feature) => Error::unsupported_feature(table, feature),
        Fault::Damaged(table, problem) => Error::damaged_table(table, problem),
        Fault::Storage(message, transient) => {
            Error::storage_failure(format!("worker {address}: {message}"), transient)
        }
        Fault::OutOfResources(message) => Error::out_of_resources(format!("worker {address}: {message}")),
        Fault::Worker(problem, transient) => Error::worker(address, problem, transient),
    }
}
