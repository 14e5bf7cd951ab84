//! Readers of files whose text must be given types.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::object_store;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use indexmap::IndexMap;

use super::Listing;
use crate::exec::Conversion;
use crate::{Error, Result};

/// Gets the first try at each path in a `FROM` clause that holds no Delta table.
#[async_trait]
pub trait FileReaders: Send + Sync {
    /// The table functions that they serve.
    fn functions(&self) -> &'static [&'static str];

    /// Whether `path` names a pipe, which cannot be listed.
    fn is_pipe(&self, path: &str) -> bool;

    /// `None` leaves the files to DataFusion.
    async fn open(
        &self,
        state: &SessionState,
        request: FileRequest<'_>,
    ) -> Result<Option<Arc<dyn FileSource>>>;

    /// The size of the files that `node` reads, if it is theirs and other machines can read them.
    fn bytes_of(&self, node: &dyn ExecutionPlan) -> Option<u64>;

    /// Such a node's one partition as work for [`read`](Self::read), in so many `parts`.
    fn divide(&self, node: &dyn ExecutionPlan, parts: usize) -> Option<Vec<Vec<u8>>>;

    /// On a worker, gives the rows of one part.
    fn read(&self, work: &[u8], context: Arc<TaskContext>)
    -> Result<BoxStream<'static, Result<RecordBatch>>>;

    /// On a worker, does work that was given to [`Surveyors`](super::workers::Surveyors).
    async fn survey(&self, work: &[u8], context: &TaskContext) -> Result<Vec<u8>>;
}

pub(crate) struct InstalledReaders(pub Box<dyn FileReaders>);

/// Replaces the session's readers.
pub fn install_readers(config: &mut SessionConfig, readers: impl FileReaders + 'static) {
    config.set_extension(Arc::new(InstalledReaders(Box::new(readers))));
}

/// A path as a statement names it.
pub struct FileRequest<'a> {
    /// As the user wrote it.
    pub path: &'a str,
    /// `None` for a pipe.
    pub listing: Option<&'a Listing>,
    /// `None` for a bare path.
    pub call: Option<&'a Call>,
    /// The names of columns in the statement, as the planner will look them up.
    pub spellings: &'a HashSet<String>,
}

/// A call such as `read_csv(path, skip => 2)`, without its path.
pub struct Call {
    /// One of [`FileReaders::functions`].
    pub function: String,
    /// Names in lower case, and values as text.
    pub options: Vec<(String, String)>,
}

/// Files that have been looked through, and can be read as more than one set of types.
pub trait FileSource: Send + Sync {
    /// The files as a table. The types that `wants` leaves open are guessed.
    fn table(&self, wants: &Wants) -> Result<Arc<dyn TableProvider>>;

    /// `None` if the type of `column` is no guess.
    fn basis_of_guess(&self, column: &str) -> Option<Basis>;
}

/// By the name of a file's column, in lower case.
pub type Wants = IndexMap<String, Wanted>;

/// What the target asks of a file's column.
#[derive(Debug, Clone, Default)]
pub struct Wanted {
    /// `None` if the target has no such column yet.
    pub data_type: Option<DataType>,
    /// A key may not be rounded, or missing from a file.
    pub is_key: bool,
}

/// What a guess rests on.
#[derive(Debug, Clone)]
pub struct Basis {
    /// The files, as the user named them.
    pub path: String,
    /// The table function that overrules it.
    pub function: &'static str,
    /// Whether there was anything to guess from.
    pub has_rows: bool,
    /// Whether each value prints as it was written.
    pub is_verbatim: bool,
}

/// Converts as `INSERT NEW` does, and gives the rows that did not fit. `zone` is the session's.
pub fn convert(
    array: &ArrayRef,
    to: &DataType,
    zone: Option<Tz>,
    exact: bool,
) -> Result<(ArrayRef, BooleanBuffer)> {
    Conversion { zone, exact }.apply(array, to)
}

/// An [`Error::InvalidFile`].
pub fn invalid_file(file: &str, line: Option<u64>, problem: String) -> Error {
    Error::InvalidFile { file: file.to_owned(), line, problem }
}

/// An [`Error::Storage`] that reads "cannot `action`".
pub fn storage_error(action: &str, error: &object_store::Error) -> Error {
    Error::storage(action, error)
}
