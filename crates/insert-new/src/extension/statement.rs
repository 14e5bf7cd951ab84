//! Statements other than `INSERT NEW`.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::ParamValues;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use sqlparser::tokenizer::TokenWithSpan;

use crate::Result;
use crate::outcome::WriteOutcome;

/// Gets the first try at each statement of `run_sql`.
#[async_trait]
pub trait StatementHandler: Send + Sync {
    /// Takes the statement, or leaves it, perhaps rewritten, to be planned as usual. Writes nothing.
    async fn handle(&self, statement: &mut Statement) -> Result<Option<Command>>;
}

/// A statement that has been cut into tokens, and not yet parsed. Its methods are in `sql/handled.rs`.
#[derive(Clone)]
pub struct Statement {
    /// The session as this statement sees it.
    pub state: SessionState,
    /// With parameters bound, except for the placeholders that `params` fills.
    pub tokens: Vec<TokenWithSpan>,
    pub params: Option<ParamValues>,
}

/// A statement that a handler took, ready to run.
pub struct Command {
    pub(crate) effect: Effect,
    pub(crate) work: Box<dyn FnOnce(SessionContext) -> BoxFuture<'static, Result<CommandOutput>> + Send>,
}

/// How a statement counts for `SQLOptions`.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// DDL.
    Defines,
    /// DML.
    Modifies,
}

#[derive(Default)]
pub struct CommandOutput {
    /// `None` for a statement without a result.
    pub rows: Option<RecordBatch>,
    /// `None` for a statement that does not write to a Delta table.
    pub outcome: Option<WriteOutcome>,
}

impl Command {
    pub fn new<F>(effect: Effect, work: impl FnOnce(SessionContext) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<CommandOutput>> + Send + 'static,
    {
        Self { effect, work: Box::new(|context| Box::pin(work(context))) }
    }
}

impl From<RecordBatch> for CommandOutput {
    fn from(rows: RecordBatch) -> Self {
        Self { rows: Some(rows), outcome: None }
    }
}
