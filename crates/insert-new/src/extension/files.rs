//! The interface to the file readers, which take column types from the destination table.

use std::sync::Arc;

use arrow::datatypes::Fields;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use futures::future::BoxFuture;

use crate::Result;
use crate::source_files::SourceFiles;

/// Plans the statements of a session, with the files that they read. Without it, paths go to
/// DataFusion's own readers.
#[async_trait]
pub trait FileReaders: Send + Sync {
    /// Whether `path` names a pipe, which must not be probed for a Delta log.
    fn is_pipe(&self, path: &str) -> bool;

    /// Whether `table` is one of theirs. Those can all be read again, since a pipe is copied to disk.
    fn owns(&self, table: &dyn TableProvider) -> bool;

    /// The plan, and the columns whose types were inferred because the destination lacks them.
    async fn plan(&self, query: FileQuery<'_>) -> Result<(LogicalPlan, Vec<Guess>)>;
}

pub struct FileQuery<'a> {
    /// The session, with the statement's Delta tables in its catalog.
    pub state: SessionState,
    pub statement: Statement,
    /// The names in the statement that are paths, and hold no Delta table.
    pub paths: Vec<TableReference>,
    /// `None` unless the rows go into a table. Awaiting it may read that table's log.
    pub destination: Option<BoxFuture<'a, Result<Destination>>>,
}

/// The table that a query's rows go into.
#[derive(Default)]
pub struct Destination {
    /// Empty if the table is yet to be created.
    pub columns: Fields,
    /// The statement's column list, filled by position. Without one, named columns are matched by name.
    pub listed: Option<Vec<String>>,
    /// The columns whose values may not be rounded.
    pub keys: Vec<String>,
    /// Only for `INSERT NEW`.
    pub files: Option<Arc<SourceFiles>>,
}

/// A column of the query that the destination lacked, so that its type was inferred from a file.
#[derive(Debug, Clone)]
pub struct Guess {
    pub column: usize,
    pub inference: TypeInference,
}

/// Where an inferred type came from.
#[derive(Debug, Clone)]
pub struct TypeInference {
    /// The files, as the user named them.
    pub path: String,
    /// The table function with which the user can give the type instead.
    pub function: &'static str,
    /// Whether there was anything to infer from.
    pub has_rows: bool,
    /// Whether each value prints as it was written.
    pub is_verbatim: bool,
}
