//! `INSERT NEW` as an operation of the Delta transaction.
//!
//! The query runs once, and its rows stay buffered. When a rival commits first:
//!
//! 1. If the table's metadata changed, the statement is resolved again.
//! 2. The rival's files are checked, and rows whose keys they hold are no longer new.
//! 3. Just the staged files that hold such rows are written again. All are, if identity values have to change.
//!
//! Each key is stored once because version N+1 is only ever sent after every live file of version N
//! has been checked.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use insert_new_common::Notices;
use insert_new_delta::actions::Add;
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::Identity;
use insert_new_delta::transaction::{Changes, CommitInfo, Operation};
use insert_new_delta::write::Staging;
use serde_json::json;

use super::anti_join::AntiJoinExec;
use super::execution::Execution;
use super::local::LocalWrite;
use super::set_aside::SetAside;
use crate::extension::{RowCounts, StagedWrite};
use crate::join::refuse_too_many;
use crate::outcome::Outcome;
use crate::policy::{Concurrency, Duplicates};
use crate::resolved::ResolvedInsert;
use crate::{Error, Result};

pub(super) struct InsertNewOperation {
    pub execution: Execution,
    pub insert: Arc<ResolvedInsert>,
    pub write: Box<dyn StagedWrite>,
    pub staging: Arc<Staging>,
    /// The version that the statement first read.
    pub read_version: Option<u64>,
    /// Staged files that a VACUUM has taken, and that are yet to be written again.
    vanished: Vec<String>,
    /// Where the staged rows' identity values begin, and how many rows took one.
    numbered: Option<(Vec<Identity>, u64)>,
    pub has_tried_returning: bool,
    pub set_aside: SetAside,
    pub notices: Notices,
}

#[async_trait]
impl Operation for InsertNewOperation {
    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.write.checked().cloned()
    }

    async fn prepare(&mut self) -> Result<Option<Changes>> {
        self.refuse_too_many()?;
        if self.insert.policy.dry_run {
            return Ok(None);
        }
        let vanished = std::mem::take(&mut self.vanished);
        self.numbered.take_if(|_| !vanished.is_empty());
        self.number_after(0).await?;
        self.write.write_files(&self.insert, &vanished, &self.execution.metrics).await?;
        self.store_rejected().await?;
        if self.write.counts().inserted == 0 && self.write.checked().is_some() {
            return Ok(None);
        }
        self.try_returning().await?;
        changes(&self.insert, self.write.files(), &[self.counts()], self.write.scanned().files).map(Some)
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool> {
        if Some(latest.version) != self.read_version && self.insert.policy.concurrency == Concurrency::Reject
        {
            return Err(Error::lost_race(format!(
                "another writer committed to '{}' first, and concurrency = 'reject'. \
                 Nothing was committed; run the statement again",
                self.insert.table
            )));
        }
        let progress = |write: &dyn StagedWrite| (write.scanned().files, write.counts().inserted);
        let before = progress(self.write.as_ref());
        let identities = self.insert.conformer.spec.identities.clone();
        let rejoined = self.resolve_again(latest).await?;
        if !rejoined && self.write.checked().is_none_or(|checked| !Arc::ptr_eq(checked, latest)) {
            self.write.advance(latest).await?;
        }
        let is_past_latest = is_past(self.write.checked(), latest);
        self.vanished = vanished;
        let renumbers = identities != self.insert.conformer.spec.identities;
        Ok(is_past_latest
            || rejoined
            || renumbers
            || !self.vanished.is_empty()
            || before != progress(self.write.as_ref()))
    }

    fn is_idempotent(&self) -> bool {
        true
    }
}

impl InsertNewOperation {
    pub fn new(
        execution: Execution,
        insert: &Arc<ResolvedInsert>,
        write: Box<dyn StagedWrite>,
        staging: &Arc<Staging>,
        read_version: Option<u64>,
        notices: Notices,
    ) -> Box<Self> {
        Box::new(Self {
            set_aside: SetAside::new(&execution, &notices),
            insert: Arc::clone(insert),
            staging: Arc::clone(staging),
            vanished: Vec::new(),
            numbered: None,
            has_tried_returning: false,
            execution,
            write,
            read_version,
            notices,
        })
    }

    /// Fails if workers hold the rows.
    pub fn local(&mut self) -> Result<&mut LocalWrite> {
        (self.write.as_mut() as &mut dyn Any)
            .downcast_mut()
            .ok_or_else(|| Error::internal("workers hold the rows"))
    }

    /// Moves a statement that has waited to the transaction that `staging` belongs to. No file counts as checked.
    pub fn restart(&mut self, staging: &Arc<Staging>) -> Result<()> {
        self.local()?.restart(staging);
        self.staging = Arc::clone(staging);
        self.has_tried_returning = false;
        Ok(())
    }

    pub fn refuse_too_many(&self) -> Result<()> {
        let Outcome { inserted, skipped, quarantined, .. } = self.counts();
        refuse_too_many(&self.insert, quarantined, inserted + skipped + quarantined)
    }

    /// Gives the new rows the identity values that follow those of the commit's `earlier` rows.
    pub async fn number_after(&mut self, earlier: u64) -> Result<()> {
        let identities = &self.insert.conformer.spec.identities;
        let identities: Vec<_> = identities.iter().map(|identity| identity.after(earlier)).collect();
        let numbered = (identities, self.write.counts().inserted);
        if !numbered.0.is_empty() && self.numbered.as_ref() != Some(&numbered) {
            self.write.number_from(&numbered.0).await?;
            self.numbered = Some(numbered);
            self.has_tried_returning = false;
        }
        Ok(())
    }

    pub async fn store_rejected(&mut self) -> Result<()> {
        self.set_aside.store(&self.insert, self.write.as_mut(), &self.staging.run).await
    }

    /// Lets an error of `RETURNING` come before the commit.
    pub async fn try_returning(&mut self) -> Result<()> {
        if let Some(returning) = self.insert.returning.as_ref().filter(|_| !self.has_tried_returning) {
            returning.dry_run(|| self.write.new_rows()).await?;
            self.has_tried_returning = true;
        }
        Ok(())
    }

    /// Resolves the statement again if the metadata has changed. True if the batch had to be joined afresh.
    pub async fn resolve_again(&mut self, latest: &Arc<Snapshot>) -> Result<bool> {
        if self.insert.has_same_metadata(Some(latest)) {
            return Ok(false);
        }
        let old = Arc::clone(&self.insert);
        let explain = |error: Error| match (&error, &old.base) {
            (Error::InvalidStatement { .. } | Error::Rejected(_), Some(base)) => {
                old.table.changed(latest.metadata.changes_since(&base.metadata), Some(error))
            }
            (Error::InvalidStatement { .. } | Error::Rejected(_), None) => {
                old.table.changed("another writer created it", Some(error))
            }
            _ => error,
        };
        self.insert = old.resolve(Some(Arc::clone(latest))).await.map_err(explain)?;
        if self.write.counts().malformed > 0 && self.insert.policy.invalid_rows != old.policy.invalid_rows {
            return Err(old.table.changed("it no longer lets invalid rows be quarantined", None));
        }
        if self.insert.classifies_like(&old) {
            return Ok(false);
        }
        let Execution { context, budget, .. } = &self.execution;
        let join = AntiJoinExec::over(&self.insert, self.write.source_rows()?, context.session_config());
        self.write =
            join.join(Some(Arc::clone(latest)), &self.staging, context, budget).await.map_err(explain)?;
        self.numbered = None;
        self.has_tried_returning = false;
        Ok(true)
    }

    pub fn counts(&self) -> Outcome {
        let RowCounts { rows, inserted, quarantined, duplicates, malformed, .. } = self.write.counts();
        let files = self.insert.files.as_ref().map_or(0, |files| files.invalid_files().len() as u64);
        Outcome {
            inserted,
            skipped: rows - inserted - quarantined,
            quarantined: quarantined + malformed + files,
            duplicates,
            duplicates_inserted: if self.insert.policy.drops_repeats() { 0 } else { duplicates },
            ..Outcome::default()
        }
    }
}

/// If a file vanished while `latest` was checked, the join has moved to a newer version, whose metadata may differ.
pub(super) fn is_past(checked: Option<&Arc<Snapshot>>, latest: &Arc<Snapshot>) -> bool {
    checked.is_some_and(|checked| !Arc::ptr_eq(checked, latest))
}

/// The commit that adds `adds`, for statements like `insert` with these `counts`.
pub(super) fn changes(
    insert: &ResolvedInsert,
    adds: Vec<(Add, u64)>,
    counts: &[Outcome],
    files_scanned: usize,
) -> Result<Changes> {
    let total = |count: fn(&Outcome) -> u64| counts.iter().map(count).sum::<u64>();
    let inserted = total(|outcome| outcome.inserted);
    let mut metrics = BTreeMap::from([
        ("numSourceRows", inserted + total(|outcome| outcome.skipped + outcome.quarantined)),
        ("numTargetRowsInserted", inserted),
        ("numTargetFilesAdded", adds.len() as u64),
        ("numTargetFilesRemoved", 0),
        ("numTargetFilesScanned", files_scanned as u64),
        ("numTargetBytesAdded", adds.iter().map(|(add, _)| add.size).sum()),
        ("numSourceRowsSkipped", total(|outcome| outcome.skipped)),
        ("numSourceRowsQuarantined", total(|outcome| outcome.quarantined)),
        ("numSourceRowsDuplicated", total(|outcome| outcome.duplicates)),
    ]);
    metrics.extend((counts.len() > 1).then_some(("numStatements", counts.len() as u64)));
    let policy: BTreeMap<_, _> = insert
        .policy
        .entries()
        .filter(|(name, value)| !value.is_empty() && *name != "user_metadata")
        .collect();
    let parameters = [("keys", json!(insert.column_names(&insert.keys))), ("policy", json!(policy))];
    let parameters = parameters.map(|(name, value)| (name, value.to_string())).into();

    let identities = &insert.conformer.spec.identities;
    let metadata = insert.metadata.with_high_water_marks(&insert.table, identities, inserted)?;
    let stores_repeats = insert.policy.duplicates == Duplicates::Preserve;
    Ok(Changes {
        adds,
        unique_in: if stores_repeats { Vec::new() } else { insert.keys.clone() },
        user_metadata: insert.policy.user_metadata.clone(),
        ..Changes::new(metadata, CommitInfo { operation: "INSERT NEW", parameters, metrics })
    })
}
