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
use super::spool::Batches;
use super::write::StagedFile;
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
        let (join, files) = match cancellation.guard(self.stage(&self.plan, snapshot.clone(), &staging)).await
        {
            Ok(staged) => staged,
            Err(error) => return Err(abandon(&staging, error).await),
        };
        commit::commit(self, staging, join, files, snapshot.map(|snapshot| snapshot.version)).await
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

    pub async fn stage(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
    ) -> Result<(Join, Vec<StagedFile>)> {
        let run = Arc::new(Run {
            snapshot,
            staging: Arc::clone(staging),
            budget: self.budget.clone(),
            join: None.into(),
        });
        let files = staged_files(plan, attach(&self.context, Arc::clone(&run))).await?;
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
