//! Stores rejected rows and invalid files in the quarantine table, each with a nested INSERT NEW.
//!
//! This happens before the commit that counts them, so that no crash loses one.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::{SessionContext, col, lit};
use futures::{StreamExt, stream};
use insert_new_common::memory::MemoryBudget;
use insert_new_common::{Notices, tasks};
use insert_new_delta::log::Snapshot;
use insert_new_delta::scan::DeltaTableProvider;
use serde_json::{Map, Value};
use tokio::task::JoinHandle;

use super::anti_join::AntiJoinExec;
use super::execution::{Execution, Start};
use super::local::LocalEngine;
use super::quarantine::{RUN_COLUMNS, quarantine_schema, quarantined_files};
use super::report::Finished;
use super::stream_source::stream_source;
use crate::Result;
use crate::extension::{JoinSource, StagedWrite};
use crate::policy::InvalidRows;
use crate::resolved::ResolvedInsert;

pub(super) struct SetAside {
    execution: Execution,
    notices: Notices,
    has_stored_files: bool,
    /// The nested statement, while it runs.
    nested: Option<JoinHandle<Result<Finished>>>,
}

impl SetAside {
    pub fn new(execution: &Execution, notices: &Notices) -> Self {
        Self { execution: execution.clone(), notices: notices.clone(), has_stored_files: false, nested: None }
    }

    /// Stores whatever the quarantine may still lack. `run` is the id of the transaction.
    pub async fn store(
        &mut self,
        insert: &Arc<ResolvedInsert>,
        write: &mut dyn StagedWrite,
        run: &str,
    ) -> Result<()> {
        let files = insert.files.as_ref().map(|files| files.invalid_files()).unwrap_or_default();
        if !files.is_empty() && insert.policy.invalid_files != InvalidRows::Quarantine {
            return Err(insert.table.changed("it no longer lets invalid files be quarantined", None));
        }
        let Some(quarantine) = &insert.quarantine else { return Ok(()) };
        if write.counts().needs_quarantine {
            let (quarantine, snapshot) = open(quarantine).await?;
            let hashed_nulls = self.first_release_columns(insert, &quarantine, snapshot.as_deref()).await?;
            self.run_nested(&quarantine, snapshot, write.rejected_rows(hashed_nulls)?).await?;
            write.mark_quarantined().await?;
        }
        if !files.is_empty() && !self.has_stored_files {
            let rows = stream::iter([quarantined_files(insert, run, &files)]).boxed();
            let source = JoinSource {
                query: stream_source(&quarantine_schema(), rows)?,
                engine: Arc::new(LocalEngine::default()),
            };
            let (quarantine, snapshot) = open(quarantine).await?;
            self.run_nested(&quarantine, snapshot, source).await?;
            self.has_stored_files = true;
        }
        Ok(())
    }

    /// Waits for a nested statement that was cancelled to clean up.
    pub async fn finish(&mut self) {
        if let Some(nested) = &mut self.nested {
            drop(tasks::detached(nested).await);
        }
    }

    async fn run_nested(
        &mut self,
        quarantine: &Arc<ResolvedInsert>,
        snapshot: Option<Arc<Snapshot>>,
        source: JoinSource,
    ) -> Result<()> {
        let context = &self.execution.context;
        let join = AntiJoinExec::over(quarantine, source, context.session_config());
        let nested = Execution {
            budget: MemoryBudget::nested(context),
            metrics: ExecutionPlanMetricsSet::new(),
            ..self.execution.clone()
        };
        // A task of its own, so that it cleans up even if this statement is cancelled meanwhile.
        let finished =
            tasks::detached(self.nested.insert(tokio::spawn(nested.run(join, Start::At(snapshot))))).await;
        self.nested = None;
        self.notices.extend(finished?.notices);
        Ok(())
    }

    /// The columns of the last row that the first release set aside for this target. It hashed their NULLs too.
    async fn first_release_columns(
        &self,
        insert: &ResolvedInsert,
        quarantine: &ResolvedInsert,
        snapshot: Option<&Snapshot>,
    ) -> Result<Vec<String>> {
        let Some(snapshot) = snapshot else { return Ok(Vec::new()) };
        let context = &self.execution.context;
        let session =
            SessionContext::new_with_config_rt(context.session_config().clone(), context.runtime_env());
        let rows = DeltaTableProvider::of_snapshot(&quarantine.table, snapshot, &session.state());
        let mut is_wanted = col("target").eq(lit(insert.table.to_string())).and(col("file").is_null());
        if snapshot.metadata.columns.find(RUN_COLUMNS[0]).is_some() {
            is_wanted = is_wanted.and(col(RUN_COLUMNS[0]).is_null());
        }
        let newest_first = vec![col("quarantined_at").sort(false, false), col("row_hash").sort(true, false)];
        let rows = session.read_table(Arc::new(rows))?.filter(is_wanted)?.sort(newest_first)?;
        let mut columns = Vec::new();
        for batch in rows.limit(0, Some(1))?.select_columns(&["row"])?.collect().await? {
            for row in cast(batch.column(0), &DataType::Utf8)?.as_string::<i32>().iter().flatten() {
                let members: Map<String, Value> = serde_json::from_str(row).unwrap_or_default();
                columns.extend(members.into_iter().map(|(name, _)| name));
            }
        }
        Ok(columns)
    }
}

/// The quarantine's latest version, and its statement as resolved against that.
async fn open(quarantine: &Arc<ResolvedInsert>) -> Result<(Arc<ResolvedInsert>, Option<Arc<Snapshot>>)> {
    let snapshot = quarantine.table.open().await?;
    let insert = match quarantine.has_same_metadata(snapshot.as_deref()) {
        true => Arc::clone(quarantine),
        false => quarantine.resolve(snapshot.clone()).await?,
    };
    Ok((insert, snapshot))
}
