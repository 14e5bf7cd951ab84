//! Commits that check no keys: a plain append, an overwrite, or a change of definition.
//!
//! Rows stream from the query to their files and are never held. So a rival's change of
//! definition fails the statement, where INSERT NEW would judge its batch again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Load;
use super::memory::Budget;
use super::rows::numbered_schema;
use super::spool::Batches;
use super::write::{StagedFile, Writer};
use crate::delta::{Attempt, Definition, Entry, Provenance, Snapshot, Staging, Table};
use crate::error::invalid;
use crate::patience::{Cancellation, Patience};
use crate::{Error, Result, tasks};

/// A larger batch is cut up, so that it can be split into row groups.
const MOST_ROWS: usize = 32 << 10;

/// A query's rows on their way into a table.
pub(crate) struct PlainRows {
    pub load: Arc<Load>,
    pub query: Arc<dyn ExecutionPlan>,
    pub context: Arc<TaskContext>,
}

impl PlainRows {
    /// Fails on the first row that breaks a rule.
    pub async fn check(&self) -> Result<()> {
        self.conformed()?.map_ok(drop).try_collect().await
    }

    /// Numbered batches of the table's columns.
    fn conformed(&self) -> Result<Batches> {
        let batches =
            execute_stream(Arc::clone(&self.query), Arc::clone(&self.context))?.map_err(Error::from);
        let cut = batches.map_ok(|batch| {
            let starts = (0..batch.num_rows()).step_by(MOST_ROWS);
            stream::iter(starts).map(move |at| Ok(batch.slice(at, MOST_ROWS.min(batch.num_rows() - at))))
        });
        let (load, mut next) = (Arc::clone(&self.load), 0_u32);
        let columns = (0..load.definition.columns.len()).collect_vec();
        let schema = numbered_schema(&load.conformer.schema, &columns);
        let number = move |batch: Result<RecordBatch>| {
            let held = load.conformer.conform(&batch?)?;
            refuse_broken(&load, &held)?;
            let first = next;
            next = first
                .checked_add(held.num_rows() as u32)
                .ok_or_else(|| invalid!("a statement takes {} rows at most; load them in parts", u32::MAX))?;
            let mut arrays = held.columns()[..columns.len()].to_vec();
            arrays.push(Arc::new(UInt32Array::from_iter_values(first..next)));
            Ok(RecordBatch::try_new(Arc::clone(&schema), arrays)?)
        };
        Ok(cut.try_flatten().map(number).boxed())
    }

    async fn stage(&self, staging: &Arc<Staging>) -> Result<Vec<StagedFile>> {
        let mut rows = self.conformed()?;
        let Some(first) = rows.try_next().await? else { return Ok(Vec::new()) };
        let writer = Writer::new(&self.load, staging, &Budget::new(&self.context).files);
        writer.write(stream::iter([Ok(first)]).chain(rows).boxed()).await
    }
}

fn refuse_broken(load: &Load, held: &RecordBatch) -> Result<()> {
    let broken = held.column(load.conformer.broken_at()).as_primitive::<UInt32Type>();
    if broken.null_count() == broken.len() {
        return Ok(());
    }
    let Some((row, rule)) = broken.iter().enumerate().find_map(|(row, rule)| Some((row, rule?))) else {
        return Ok(());
    };
    let (rule, options) = (&load.conformer.rules[rule as usize], FormatOptions::new().with_null("NULL"));
    let show = |&column: &usize| {
        let values = ArrayFormatter::try_new(held.column(load.conformer.as_given_at(column)), &options)?;
        Ok::<_, Error>(format!(
            "{} = {:.80}",
            load.definition.columns[column].name(),
            values.value(row).to_string()
        ))
    };
    let values: Vec<_> = rule.columns.iter().unique().map(show).try_collect()?;
    let example =
        if values.is_empty() { "breaks that".to_owned() } else { format!("has {}", values.join(", ")) };
    Err(invalid!("{}, but a row {example}. Nothing was committed; correct the row or the rule", rule.reason))
}

pub(crate) struct PlainCommit {
    pub table: Arc<Table>,
    /// `None` creates the table.
    pub base: Option<Arc<Snapshot>>,
    pub definition: Arc<Definition>,
    pub operation: &'static str,
    pub parameters: BTreeMap<&'static str, String>,
    pub metrics: BTreeMap<&'static str, u64>,
    pub rows: Option<PlainRows>,
    /// Whether the files of `base` are removed.
    pub replaces: bool,
    /// Whether the commit is wrong once a rival has added or removed a file.
    pub rests_on_rows: bool,
    pub timeout: Duration,
}

impl PlainCommit {
    /// The rows added, and the table's version. Dropping the future cleans up in the background.
    pub async fn run(self) -> Result<(u64, u64)> {
        let (_wanted, cancellation) = Cancellation::new();
        tasks::detached(&mut tokio::spawn(self.stage_and_commit(cancellation).boxed())).await
    }

    async fn stage_and_commit(self, cancellation: Cancellation) -> Result<(u64, u64)> {
        let (staging, mut files) = (Staging::new(&self.table, self.base.is_none()), Vec::new());
        let result = async {
            if let Some(rows) = &self.rows {
                files = cancellation.guard(rows.stage(&staging)).await?;
            }
            self.commit(&staging, &files, &cancellation).await
        };
        let result = result.await;
        if !matches!(result, Err(Error::OutcomeUnknown { .. })) {
            let live = files.iter().filter(|_| result.is_ok()).map(|file| &file.add).collect_vec();
            staging.close(&live).await.into_iter().for_each(|warning| log::warn!("{warning}"));
        }
        Ok((files.iter().map(|file| file.rows.len()).sum(), result?))
    }

    async fn commit(
        &self,
        staging: &Arc<Staging>,
        files: &[StagedFile],
        cancellation: &Cancellation,
    ) -> Result<u64> {
        let table = &self.table;
        if let Some(base) = &self.base
            && self.rows.is_some()
            && files.is_empty()
            && base.definition == self.definition
            && (!self.replaces || base.files.is_empty())
        {
            return Ok(base.version);
        }
        staging.prepare().await?;
        staging.sync().await?;
        let mut patience = Patience::new(self.timeout, cancellation.clone());
        loop {
            let latest = cancellation.guard(self.latest(staging, files)).await?;
            let adds = files.iter().map(|file| (&file.add, file.rows.len()));
            let mut entry =
                Entry::new(latest.as_deref(), &self.definition, adds, self.provenance(staging, files));
            if let Some(latest) = latest.as_ref().filter(|_| self.replaces) {
                entry = entry.replacing(latest);
            }
            let version = latest.as_ref().map_or(0, |latest| latest.version + 1);
            let mut sending = Patience::new(self.timeout, cancellation.clone());
            match table.commit(latest.as_deref(), &entry, &mut sending).await? {
                Attempt::Committed => {
                    self.definition
                        .announce_protocol(table, latest.as_ref().map(|latest| &*latest.definition));
                    if let Err(error) = table.checkpoint(&self.definition, version).await {
                        log::warn!("version {version} is committed, but its checkpoint failed: {error}");
                    }
                    return Ok(version);
                }
                Attempt::Untraceable => return Err(table.unknown(version, "its log entry was cleaned up")),
                Attempt::Lost if patience.back_off().await => {}
                Attempt::Lost => {
                    return Err(Error::lost_race(format!(
                        "other writers kept committing to '{table}' first. Nothing was committed; \
                         run the statement again, or raise insert_new.commit_timeout"
                    )));
                }
            }
        }
    }

    /// The version to commit after, if the statement still fits it.
    async fn latest(&self, staging: &Staging, files: &[StagedFile]) -> Result<Option<Arc<Snapshot>>> {
        let table = &self.table;
        let (base, latest) = match (&self.base, table.refresh().await?.snapshot) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return Err(table.changed("another writer created it", None)),
            (Some(base), Some(latest)) if base.definition.table_id() == latest.definition.table_id() => {
                (base, latest)
            }
            (Some(_), _) => return Err(table.dropped()),
        };
        if latest.definition != base.definition {
            return Err(table.changed(latest.definition.changes_since(&base.definition), None));
        }
        if self.rests_on_rows
            && (latest.files.len() != base.files.len() || !latest.files_since(Some(base)).is_empty())
        {
            return Err(table.changed("another writer changed its rows", None));
        }
        let paths = files.iter().map(|file| file.add.path.clone()).collect();
        if !staging.vanished(paths, Some(base.version), &latest).await?.is_empty() {
            return Err(table.changed("a VACUUM took a file that was not yet committed", None));
        }
        Ok(Some(latest))
    }

    fn provenance<'a>(&self, staging: &'a Staging, files: &[StagedFile]) -> Provenance<'a> {
        let mut metrics = self.metrics.clone();
        if self.rows.is_some() {
            metrics.extend([
                ("numFiles", files.len() as u64),
                ("numOutputRows", files.iter().map(|file| file.rows.len()).sum()),
                ("numOutputBytes", files.iter().map(|file| file.add.size).sum()),
            ]);
        }
        Provenance {
            operation: self.operation,
            run: &staging.run,
            parameters: self.parameters.clone(),
            metrics,
        }
    }
}
