//! Runs a statement's plan in a task of its own, and hands what it staged to the commit loop.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use tokio::task::JoinHandle;

use super::batch::Batch;
use super::memory::Budget;
use super::nodes::{OnWorkersExec, source_of, staging_plan};
use super::part::Part;
use super::spool::Batches;
use super::spread::Shards;
use super::{Load, commit};
use crate::delta::{Snapshot, Staging};
use crate::patience::Cancellation;
use crate::{Error, Outcome, Result};

/// What a statement needs to run.
pub(super) struct Statement {
    pub load: Arc<Load>,
    /// The nodes below the commit.
    pub plan: Arc<dyn ExecutionPlan>,
    pub context: Arc<TaskContext>,
    pub budget: Budget,
    pub cancellation: Cancellation,
    /// Whether `load` was resolved just now, so that refreshing at once would be wasted.
    pub is_fresh: bool,
}

pub(super) struct Finished {
    pub outcome: Outcome,
    pub returned: Option<Batches>,
    pub attempts: usize,
    pub commit_time: Duration,
}

impl Statement {
    /// The task always runs to its end, so that it can clean up. It is stopped through `cancellation`.
    pub fn spawn(self) -> JoinHandle<Result<Finished>> {
        tokio::spawn(self.run().boxed())
    }

    async fn run(mut self) -> Result<Finished> {
        let cancellation = self.cancellation.clone();
        let snapshot = cancellation.guard(self.catch_up()).await?;
        let staging = Staging::new(&self.load.table, snapshot.is_none());
        let batch = match cancellation.guard(self.stage(snapshot.clone(), &staging)).await {
            Ok(batch) => batch,
            Err(error) => return Err(abandon(&staging, error).await),
        };
        commit::commit(self, staging, batch, snapshot.map(|snapshot| snapshot.version)).await
    }

    /// The table's latest version, with the statement resolved against it.
    async fn catch_up(&mut self) -> Result<Option<Arc<Snapshot>>> {
        let latest = if self.is_fresh { self.load.base.clone() } else { self.load.table.open().await? };
        if !self.load.fits(latest.as_deref()) {
            self.load = self.load.replan(latest.clone()).await?;
            if !self.plan.is::<OnWorkersExec>() {
                self.plan = staging_plan(&self.load, source_of(&self.plan)?, self.context.session_config());
            }
        }
        Ok(latest)
    }

    /// Runs the query, and stages the rows that `snapshot` lacks.
    async fn stage(&self, snapshot: Option<Arc<Snapshot>>, staging: &Arc<Staging>) -> Result<Box<dyn Batch>> {
        Ok(match self.plan.downcast_ref::<OnWorkersExec>() {
            Some(node) => Box::new(Shards::stage(self, node, snapshot, staging).await?),
            None => Box::new(Part::stage(self, snapshot, staging).await?),
        })
    }
}

pub(super) async fn abandon(staging: &Staging, error: Error) -> Error {
    if let Some(warning) = staging.close(&[]).await {
        log::warn!("{warning}");
    }
    error
}
