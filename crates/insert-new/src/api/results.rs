//! A statement that is under way, and the rows that it gives.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::exec::Watch;
use crate::hooks::Progress;
use crate::patience::Cancellation;
use crate::plan::inserts_new;
use crate::tasks::on_deep_stack;
use crate::{Error, Outcome, Result};

/// The rows of a statement, as a stream of record batches.
///
/// For `INSERT NEW` these are its one row of counts, or the rows of `RETURNING`. Its commit has
/// already happened, so dropping the stream undoes nothing.
pub struct Results {
    schema: SchemaRef,
    outcome: Option<Outcome>,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

/// What stops a statement before its end, besides being dropped.
pub(super) type Interrupt = Option<BoxFuture<'static, ()>>;

pub(super) type Planning = BoxFuture<'static, Result<DataFrame>>;

impl Results {
    /// Plans, and runs an `INSERT NEW` up to its commit.
    ///
    /// Boxed, so that all that it calls is compiled in this crate and not again in each caller's.
    pub(super) fn start(planning: Planning, interrupt: Interrupt) -> BoxFuture<'static, Result<Self>> {
        Box::pin(on_deep_stack(Self::run(planning, interrupt)))
    }

    async fn run(planning: Planning, interrupt: Interrupt) -> Result<Self> {
        let (wanted, cancellation) = Cancellation::new();
        let watchdog = SpawnedTask::spawn(async move {
            interrupt.unwrap_or_else(|| Box::pin(std::future::pending())).await;
            drop(wanted);
        });
        let frame = cancellation.guard(planning).await?;
        let watch = Arc::new(Watch { cancellation: cancellation.clone(), outcome: None.into() });
        let (state, logical) = frame.into_parts();
        let plan = cancellation.guard(async { Ok(state.create_physical_plan(&logical).await?) }).await?;
        if let Some(progress) = state.config().get_extension::<Progress>() {
            progress.follow(&plan);
        }
        let schema = plan.schema();
        let mut batches = execute_stream(plan, watch.attach(&state.task_ctx()))?.map_err(Error::from).fuse();
        // The commit node hears of a cancellation itself, and says whether it came too late.
        let first = if inserts_new(&logical) { batches.try_next().await? } else { None };
        let outcome = watch.outcome.lock().take();

        let committed =
            outcome.as_ref().filter(|outcome| outcome.committed).and_then(|outcome| outcome.version);
        let is_complete = outcome.is_some() && schema == Outcome::schema();
        let rest = stream::try_unfold((batches, cancellation, watchdog), move |mut running| async move {
            let next = match running.1.guard(running.0.try_next()).await {
                Err(Error::Cancelled) if is_complete => Ok(None),
                Err(Error::Cancelled) if let Some(version) = committed => {
                    Err(Error::AfterCommit { version, cause: Box::new(Error::Cancelled) })
                }
                next => next,
            };
            Ok(next?.map(|batch| (batch, running)))
        });
        Ok(Self { schema, outcome, batches: stream::iter(first).map(Ok).chain(rest).boxed() })
    }

    pub(super) fn into_outcome(self) -> Result<Outcome> {
        self.outcome.ok_or_else(|| Error::internal("INSERT NEW ended without an outcome"))
    }

    /// The columns of the rows. A statement without a result, such as `SET`, has none.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// What an `INSERT NEW` did. `None` for any other statement.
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
