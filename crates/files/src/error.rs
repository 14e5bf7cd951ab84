//! Errors from reading a file. `FileError::in_file` adds the file's name.

use std::io;

use datafusion::error::DataFusionError;
use datafusion::object_store;
use datafusion_insert_new::Error;
use insert_new_common::{excerpt, find_cause};

const MAX_EXCERPT_LEN: usize = 60;
const MAX_CAUSE_LEN: usize = 200;

#[derive(Debug)]
pub enum FileError {
    /// `message` gives the cause and the fix.
    Invalid {
        line: Option<u64>,
        message: String,
    },
    /// The bytes are not valid in the encoding that was tried.
    Encoding {
        line: u64,
    },
    /// It differs from the version that was listed.
    Changed,
    /// Fetching or decompressing failed.
    Io(io::Error),
    /// The file is not valid in the named format, or fetching it failed.
    Decoding(&'static str, Box<dyn std::error::Error + Send + Sync>),
    DataFusion(Box<DataFusionError>),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<object_store::Error> for FileError {
    fn from(error: object_store::Error) -> Self {
        Self::Io(io::Error::other(error))
    }
}

impl From<DataFusionError> for FileError {
    fn from(error: DataFusionError) -> Self {
        Self::DataFusion(Box::new(error))
    }
}

impl FileError {
    pub fn at(line: u64, message: impl Into<String>) -> Self {
        Self::Invalid { line: Some(line), message: message.into() }
    }

    pub fn new(message: impl Into<String>) -> Self {
        Self::Invalid { line: None, message: message.into() }
    }

    pub fn in_file(self, file: &str) -> Error {
        let (line, mut message) = match self {
            Self::Invalid { line, message } => (line, message),
            Self::Encoding { line } => (
                Some(line),
                "the text is not valid in its encoding; name the right one, as in encoding => 'windows-1252'"
                    .into(),
            ),
            Self::Io(error) => match error.downcast::<object_store::Error>() {
                Ok(cause) => return storage_error(file, &cause),
                Err(error) => (
                    None,
                    format!(
                        "the file cannot be read to its end ({error}); it may be damaged or cut short, so fetch it again"
                    ),
                ),
            },
            Self::Decoding(_, ref error) if let Some(ours) = find_cause::<Error>(error.as_ref()) => {
                return ours.clone();
            }
            Self::Decoding(format, error) => match find_cause(error.as_ref()) {
                Some(cause) => return storage_error(file, cause),
                None => {
                    let cause = excerpt(&error.to_string(), MAX_CAUSE_LEN);
                    (
                        None,
                        format!("it is not a valid {format} file ({cause}); fetch it again, or leave it out"),
                    )
                }
            },
            Self::Changed => return Error::file_changed(file),
            Self::DataFusion(error) => return (*error).into(),
        };
        // Someone who wrote FROM 'file' needs to be told where an option goes.
        if message.contains("=>") && !message.contains("read_") {
            message += ". Options follow the path in read_csv(path, ...) or read_json(path, ...)";
        }
        Error::invalid_file(file, line, message)
    }
}

fn storage_error(file: &str, cause: &object_store::Error) -> Error {
    match cause {
        object_store::Error::Precondition { .. } => Error::file_changed(file),
        _ => Error::storage(&format!("read '{file}'"), cause),
    }
}

/// Quotes text from a file for a message, shortened and safe to print on a terminal.
pub fn quoted(text: &str) -> String {
    format!("'{}'", excerpt(text, MAX_EXCERPT_LEN))
}
