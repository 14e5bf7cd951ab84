//! Runs a statement's plan in a task of its own, and hands what it staged to the commit loop.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use tokio::task::JoinHandle;

use super::join::Join;
use super::memory::Budget;
use super::nodes::{source_of, staged_files, staging_plan};
use super::run::{Run, attach};
use super::spool::{Batches, Spool};
use super::write::StagedFile;
use super::{Load, Unread, commit};
use crate::delta::{Snapshot, Staging};
use crate::patience::Cancellation;
use crate::{Error, InvalidRows, Outcome, Result};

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
        let (join, files, unread) = match cancellation.guard(self.run_query(snapshot.clone(), &staging)).await
        {
            Ok(staged) => staged,
            Err(error) => return Err(abandon(&staging, error).await),
        };
        commit::commit(self, staging, (join, unread), files, snapshot.map(|snapshot| snapshot.version)).await
    }

    /// The table's latest version, with the statement resolved against it.
    async fn catch_up(&mut self) -> Result<Option<Arc<Snapshot>>> {
        let latest = if self.is_fresh { self.load.base.clone() } else { self.load.table.open().await? };
        if !self.load.fits(latest.as_deref()) {
            self.load = Arc::clone(&self.load.resolver).replan(latest.clone()).await?;
            self.plan = staging_plan(&self.load, source_of(&self.plan)?, self.context.session_config());
        }
        Ok(latest)
    }

    /// Stages the query's rows, and gives those of its files that could not be read.
    async fn run_query(
        &self,
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
    ) -> Result<(Join, Vec<StagedFile>, Spool)> {
        if self.load.policy.invalid_rows != InvalidRows::Quarantine {
            let (join, files) = self.stage((&self.plan, &self.context), snapshot, staging).await?;
            return Ok((join, files, Spool::default()));
        }
        let unread = Arc::new(Unread::new(&self.budget.held));
        let context = attach(&self.context, Arc::clone(&unread));
        let (join, files) = self.stage((&self.plan, &context), snapshot, staging).await?;
        Ok((join, files, unread.finish()?))
    }

    pub async fn stage(
        &self,
        (plan, context): (&Arc<dyn ExecutionPlan>, &TaskContext),
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
    ) -> Result<(Join, Vec<StagedFile>)> {
        let run = Arc::new(Run {
            snapshot,
            staging: Arc::clone(staging),
            budget: self.budget.clone(),
            join: None.into(),
        });
        let files = staged_files(plan, attach(context, Arc::clone(&run))).await?;
        let join = run.join.lock().take().ok_or_else(|| Error::internal("the anti-join did not run"))?;
        Ok((join, files))
    }
}

pub(super) async fn abandon(staging: &Staging, error: Error) -> Error {
    if let Some(warning) = staging.close(&[]).await {
        log::warn!("{warning}");
    }
    error
}
