//! Rows that are held on this machine: a whole batch, or a worker's shard of one.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;

use super::batch::{Batch, Tally};
use super::join::{Join, Read};
use super::memory::{Budget, Share};
use super::nodes::{one_shot, staged_files, staging_plan};
use super::quarantine::{quarantine_schema, quarantined_rows};
use super::rows::RowSet;
use super::run::{Run, attach};
use super::spool::{Batches, Spool};
use super::statement::Statement;
use super::write::{StagedFile, Writer};
use super::{Load, Unread};
use crate::delta::{Add, Snapshot, Staging};
use crate::patience::Cancellation;
use crate::{Error, InvalidRows, Result};

pub(super) struct Part {
    pub join: Join,
    /// Rows of files that never reached the query.
    pub unread: Spool,
    files: Vec<StagedFile>,
    /// The rows that the quarantine table is known to hold. Once set, it holds `unread` too.
    quarantined: Option<RowSet>,
    staging: Arc<Staging>,
    memory: Share,
}

impl Part {
    pub fn new(join: Join, staging: &Arc<Staging>, budget: &Budget) -> Self {
        let (staging, memory) = (Arc::clone(staging), budget.files.clone());
        Self { join, unread: Spool::default(), files: Vec::new(), quarantined: None, staging, memory }
    }

    /// Runs the statement's plan here.
    pub async fn stage(
        statement: &Statement,
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
    ) -> Result<Self> {
        let Statement { plan, context, budget, load, .. } = statement;
        if load.policy.invalid_rows != InvalidRows::Quarantine {
            return Self::run((plan, context), budget, snapshot, staging).await;
        }
        let unread = Arc::new(Unread::new(&budget.held));
        let part =
            Self::run((plan, &attach(context, Arc::clone(&unread))), budget, snapshot, staging).await?;
        Ok(Self { unread: unread.finish()?, ..part })
    }

    async fn run(
        (plan, context): (&Arc<dyn ExecutionPlan>, &TaskContext),
        budget: &Budget,
        snapshot: Option<Arc<Snapshot>>,
        staging: &Arc<Staging>,
    ) -> Result<Self> {
        let run = Arc::new(Run {
            snapshot,
            staging: Arc::clone(staging),
            budget: budget.clone(),
            join: None.into(),
        });
        let files = staged_files(plan, attach(context, Arc::clone(&run))).await?;
        let join = run.join.lock().take().ok_or_else(|| Error::internal("the anti-join did not run"))?;
        Ok(Self { files, ..Self::new(join, staging, budget) })
    }

    /// Forgets the staged files that hold a row which is no longer new.
    pub fn drop_stale_files(&mut self) {
        self.files.retain(|file| file.rows.is_subset(&self.join.verdict.inserted));
    }

    pub fn rejected_rows(&self) -> Result<Batches> {
        quarantined_rows(&self.join, &self.unread, &self.memory.part(4))
    }
}

#[async_trait]
impl Batch for Part {
    fn checked(&self) -> Option<&Arc<Snapshot>> {
        self.join.checked.as_ref()
    }

    fn tally(&self) -> Tally {
        let verdict = &self.join.verdict;
        Tally {
            rows: self.join.held.rows as u64,
            inserted: verdict.inserted.len(),
            quarantined: verdict.quarantined.len(),
            duplicates: verdict.duplicates,
            unread: self.unread.rows as u64,
            owes_quarantine: match &self.quarantined {
                Some(stored) => !verdict.quarantined.is_subset(stored),
                None => !verdict.quarantined.is_empty() || self.unread.rows > 0,
            },
        }
    }

    fn read(&self) -> Read {
        self.join.read()
    }

    fn lacks_index(&self) -> bool {
        self.join.index().is_some_and(|index| !index.exists())
    }

    fn files(&self) -> Vec<(&Add, u64)> {
        self.files.iter().map(|file| (&file.add, file.rows.len())).collect()
    }

    async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<()> {
        #[cfg(test)]
        if crate::tests::RECHECK_REMOVED.get() {
            self.join.checked = Some(Arc::clone(latest));
        }
        self.join.advance(Some(Arc::clone(latest))).await?;
        self.drop_stale_files();
        Ok(())
    }

    async fn restage(&mut self, load: &Load, vanished: &[String]) -> Result<bool> {
        self.files.retain(|file| !vanished.contains(&file.add.path));
        let unstaged =
            self.files.iter().fold(self.join.verdict.inserted.clone(), |rows, file| rows - &file.rows);
        if unstaged.is_empty() {
            return Ok(false);
        }
        let writer = Writer::new(load, &self.staging, &self.memory);
        self.files.extend(writer.write(self.join.table_rows(unstaged)).await?);
        self.staging.sync().await?;
        Ok(true)
    }

    async fn redo(
        &mut self,
        statement: &Statement,
        latest: &Arc<Snapshot>,
        staging: &Arc<Staging>,
    ) -> Result<Box<dyn Batch>> {
        let Statement { load, context, budget, .. } = statement;
        let source = one_shot(&self.join.load.conformer.source, self.join.source_rows())?;
        let plan = staging_plan(load, source, context.session_config());
        self.release_keys();
        let part = Self::run((&plan, context), budget, Some(Arc::clone(latest)), staging).await?;
        Ok(Box::new(Self { unread: self.unread.clone(), ..part }))
    }

    fn quarantine_plan(
        &self,
        statement: &Statement,
        quarantine: &Arc<Load>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source = one_shot(&quarantine_schema(), self.rejected_rows()?)?;
        Ok(staging_plan(quarantine, source, statement.context.session_config()))
    }

    async fn mark_quarantined(&mut self) -> Result<()> {
        self.quarantined = Some(self.join.verdict.quarantined.clone());
        Ok(())
    }

    fn new_rows(&self) -> Batches {
        self.join.table_rows(self.join.verdict.inserted.clone())
    }

    fn release_keys(&mut self) {
        self.join.release_keys();
    }

    async fn follow_index(&self, added: &[&Add], updates: bool, cancellation: &Cancellation) -> Vec<String> {
        let (Some(index), Some(checked)) = (self.join.index(), &self.join.checked) else { return Vec::new() };
        if updates {
            index.follow(checked, added, cancellation).await;
        }
        index.take_warnings()
    }
}
