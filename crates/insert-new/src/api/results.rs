//! A statement that is under way, and the rows that it gives.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::nodes::{Plan, find_node};
use insert_new_common::spill::Batches;
use insert_new_common::tasks::on_deep_stack;
use insert_new_delta::log::{StatementSnapshots, TableCache};

use crate::extension::{PlanObserver, installed, leave_out_worker};
use crate::logical::{inserts_new, is_repeatable, physical_plan, source_files};
use crate::outcome::{Outcome, WriteOutcome};
use crate::physical::InsertNewExec;
use crate::settings::Settings;
use crate::{Error, Notice, Result};

/// The rows of a statement, as a stream of record batches.
///
/// For `INSERT NEW` these are its one row of counts, or the rows of `RETURNING`. Its commit has
/// already happened, so dropping the stream undoes nothing.
pub struct Results {
    schema: SchemaRef,
    outcome: Option<Outcome>,
    write_outcome: Option<WriteOutcome>,
    notices: Notices,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

/// A future that cancels the statement when it completes.
pub(super) type Interrupt = Option<BoxFuture<'static, ()>>;

/// Plans a statement in the given state. A Delta SQL statement also runs here, and returns its outcome.
pub(super) type Planning =
    Box<dyn FnOnce(SessionState) -> BoxFuture<'static, Result<(DataFrame, Option<WriteOutcome>)>> + Send>;

/// Makes `state` that of a new statement.
pub(super) fn begin_statement(state: &mut SessionState) -> Result<()> {
    TableCache::of(state)?.set_timeout(Settings::of(state.config_options()).commit_timeout);
    StatementSnapshots::install(state);
    Ok(())
}

impl Results {
    /// Plans, and runs a statement that writes up to its commit.
    ///
    /// Boxed, so that all that it calls is compiled in this crate and not again in each caller's.
    pub(super) fn start(
        state: SessionState,
        planning: Planning,
        interrupt: Interrupt,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(on_deep_stack(Self::run(state, planning, interrupt)))
    }

    async fn run(mut state: SessionState, planning: Planning, interrupt: Interrupt) -> Result<Self> {
        let cancellation = Cancellation::default();
        let notices = Notices::default();
        state.config_mut().set_extension(Arc::new(cancellation.clone()));
        state.config_mut().set_extension(Arc::new(notices.clone()));
        let cancel_on_drop = cancellation.drop_guard();
        let watchdog = SpawnedTask::spawn(async move {
            interrupt.unwrap_or_else(|| Box::pin(std::future::pending())).await;
            drop(cancel_on_drop);
        });

        let started = cancellation.supervise(Box::pin(Self::run_to_commit(state, planning, notices))).await?;
        // A write that returns only counts has finished, so there is nothing left to cancel.
        let gives_counts = started.write_outcome.is_some()
            && (started.outcome.is_none() || started.schema == Outcome::schema());
        if gives_counts {
            return Ok(started);
        }
        let committed =
            started.outcome.as_ref().filter(|outcome| outcome.committed).and_then(|outcome| outcome.version);
        let batches =
            stream::try_unfold((started.batches, cancellation, watchdog), move |mut running| async move {
                let next = match running.1.guard(running.0.try_next()).await {
                    Err(Error::Cancelled) if let Some(version) = committed => {
                        Err(Error::after_commit(version, Error::Cancelled))
                    }
                    next => next,
                };
                Ok(next?.map(|batch| (batch, running)))
            });
        Ok(Self { batches: batches.boxed(), ..started })
    }

    async fn run_to_commit(state: SessionState, planning: Planning, notices: Notices) -> Result<Self> {
        let (frame, write_outcome) = planning(state).await?;
        let (mut state, logical) = frame.into_parts();
        let (plan, batches) = loop {
            match Self::execute_plan(&state, &logical).await {
                // Nothing was committed, and the staged files are gone.
                Err(error @ Error::Worker { .. }) if is_repeatable(&logical, state.config()) => {
                    leave_out_worker(&mut state, error)?;
                }
                // A file that fails part-way has already given rows, so the query runs again without it.
                Err(error)
                    if is_repeatable(&logical, state.config())
                        && source_files(&logical).is_some_and(|files| files.set_aside(&error)) => {}
                started => break started?,
            }
        };
        let outcome = find_node::<InsertNewExec>(&plan).and_then(InsertNewExec::outcome);
        Ok(Self {
            schema: plan.schema(),
            write_outcome: write_outcome.or(outcome.as_ref().map(WriteOutcome::from)),
            batches,
            outcome,
            notices,
        })
    }

    async fn execute_plan(state: &SessionState, logical: &LogicalPlan) -> Result<(Plan, Batches)> {
        let plan = physical_plan(state, logical).await?;
        if let Some(observer) = installed::<dyn PlanObserver>(state.config()) {
            observer.observe(&plan);
        }
        let mut batches = execute_stream(Arc::clone(&plan), state.task_ctx())?.map_err(Error::from).fuse();
        // The sink gives its first batch once it has committed.
        let first = if inserts_new(logical) { batches.try_next().await? } else { None };
        Ok((plan, stream::iter(first).map(Ok).chain(batches).boxed()))
    }

    pub(super) fn into_outcome(self) -> Result<Outcome> {
        self.outcome.ok_or_else(|| Error::internal("INSERT NEW ended without an outcome"))
    }

    /// The columns of the rows. A statement without a result, such as `SET`, has none.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// What a statement that writes to a Delta table did: `INSERT NEW`, or one of Delta SQL such as
    /// `INSERT`, `DELETE` or `ALTER TABLE`. `None` for any other statement.
    pub fn write_outcome(&self) -> Option<&WriteOutcome> {
        self.write_outcome.as_ref()
    }

    /// What the statement has assumed or could not do, in the order in which it said so.
    pub fn notices(&self) -> Vec<Notice> {
        self.notices.to_vec()
    }

    /// What an `INSERT NEW` did, in more detail. `None` for any other statement.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// Reads all rows into memory.
    pub async fn into_batches(self) -> Result<Vec<RecordBatch>> {
        self.batches.try_collect().await
    }
}

impl Stream for Results {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl fmt::Debug for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
