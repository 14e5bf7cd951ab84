//! An append, an overwrite or a change of metadata, as an operation of the Delta transaction.
//!
//! Its rows are not buffered, so it fails if another writer changes the metadata. INSERT NEW would check its
//! batch again.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::{Result, WriteOutcome};
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_delta::actions::Add;
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::transaction::{Changes, CommitInfo, Operation, Transaction};
use itertools::Itertools;

use super::rows::PlannedRows;
use crate::table::{TableHandle, Version, outcome};

pub struct PlainOperation {
    table: TableHandle,
    /// `None` creates the table.
    snapshot: Option<Arc<Snapshot>>,
    /// The table as the commit leaves it.
    pub metadata: Arc<TableMetadata>,
    pub info: CommitInfo,
    pub rows: Option<PlannedRows>,
    /// Whether it removes all files of `snapshot`.
    pub overwrites: bool,
    /// Whether it conflicts with any commit that adds or removes a file.
    pub read_all_rows: bool,
    adds: Vec<(Add, u64)>,
}

impl PlainOperation {
    pub fn new(
        table: &TableHandle,
        snapshot: Option<&Arc<Snapshot>>,
        metadata: Arc<TableMetadata>,
        operation: &'static str,
        parameters: BTreeMap<&'static str, String>,
    ) -> Self {
        Self {
            table: table.clone(),
            snapshot: snapshot.cloned(),
            metadata,
            info: CommitInfo { operation, parameters, metrics: BTreeMap::new() },
            rows: None,
            overwrites: false,
            read_all_rows: false,
            adds: Vec::new(),
        }
    }

    /// An operation on `version` that, as yet, changes nothing.
    pub fn on(
        version: &Version,
        operation: &'static str,
        parameters: BTreeMap<&'static str, String>,
    ) -> Self {
        Self::new(
            version.table(),
            Some(&version.snapshot),
            Arc::clone(&version.snapshot.metadata),
            operation,
            parameters,
        )
    }

    /// Gives the rows added, and the outcome. Dropping the future cleans up in the background.
    pub async fn commit(self) -> Result<(u64, WriteOutcome)> {
        let cancellation = Cancellation::of(self.table.state.config()).unwrap_or_default();
        self.commit_under(cancellation).await
    }

    /// Like [`commit`](Self::commit), but stopped by `cancellation` and not by the statement's.
    pub async fn commit_under(self, cancellation: Cancellation) -> Result<(u64, WriteOutcome)> {
        cancellation.run_detached(|cancellation| Box::pin(self.run(cancellation))).await
    }

    async fn run(mut self, cancellation: Cancellation) -> Result<(u64, WriteOutcome)> {
        let state = &self.table.state;
        let timeout = Settings::of(state.config_options()).commit_timeout;
        let base = self.snapshot.as_deref();
        let transaction =
            Transaction::begin(&self.table, base, timeout, cancellation, Notices::of(state.config()));
        if let Some(rows) = &self.rows {
            self.adds = transaction.stage(rows.write(base, &transaction.staging)).await?;
            self.info.metrics.extend([
                ("numFiles", self.adds.len() as u64),
                ("numOutputRows", self.rows_added()),
                ("numOutputBytes", self.adds.iter().map(|(add, _)| add.size).sum()),
            ]);
        }
        let committed = transaction.commit(&mut self).await?.version;
        Ok((
            self.rows_added(),
            outcome(&self.table, self.snapshot.as_ref().map(|snapshot| snapshot.version), committed),
        ))
    }

    fn rows_added(&self) -> u64 {
        self.adds.iter().map(|(_, rows)| rows).sum()
    }
}

#[async_trait]
impl Operation for PlainOperation {
    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.snapshot.clone()
    }

    async fn prepare(&mut self) -> Result<Option<Changes>> {
        let removed = self.snapshot.iter().filter(|_| self.overwrites).flat_map(|snapshot| &snapshot.files);
        let removes = removed.map(|file| file.add.to_remove()).collect_vec();
        let keeps_metadata =
            self.snapshot.as_ref().is_some_and(|snapshot| snapshot.metadata == self.metadata);
        // Skip the commit if a query changed nothing. Operations without a query, such as VACUUM's, always
        // commit.
        if self.rows.is_some() && keeps_metadata && self.adds.is_empty() && removes.is_empty() {
            return Ok(None);
        }
        Ok(Some(Changes {
            metadata: Arc::clone(&self.metadata),
            adds: self.adds.clone(),
            removes,
            info: self.info.clone(),
        }))
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool> {
        let change = match &self.snapshot {
            None => "another writer created it".to_owned(),
            Some(base) if latest.metadata != base.metadata => latest.metadata.changes_since(&base.metadata),
            Some(base) if self.read_all_rows && !latest.has_files_of(base) => {
                "another writer changed its rows".to_owned()
            }
            Some(_) if !vanished.is_empty() => "a VACUUM took a file that was not yet committed".to_owned(),
            Some(_) => {
                self.snapshot = Some(Arc::clone(latest));
                return Ok(false);
            }
        };
        Err(self.table.changed(change, None))
    }

    fn is_idempotent(&self) -> bool {
        false
    }
}
