//! An append, an overwrite or a change of metadata, as an operation of the Delta transaction.
//!
//! Its rows are not buffered, so it fails if another writer changes the metadata. INSERT NEW would check its
//! batch again.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_insert_new::{Result, WriteOutcome};
use insert_new_common::cancellation::Cancellation;
use insert_new_delta::actions::Add;
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::{Identity, TableMetadata};
use insert_new_delta::transaction::{Changes, CommitInfo, Operation, Transaction};
use insert_new_delta::write::Staging;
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
    /// The metadata domains that it sets.
    pub domains: Vec<(&'static str, Option<String>)>,
    /// Whether it removes all files of the version that it follows.
    pub overwrites: bool,
    /// Whether it conflicts with any commit that adds or removes a file.
    pub read_all_rows: bool,
    adds: Vec<(Add, u64)>,
    /// Where the identity values in `adds` begin.
    identities: Vec<Identity>,
    staging: Option<Arc<Staging>>,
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
            domains: Vec::new(),
            overwrites: false,
            read_all_rows: false,
            adds: Vec::new(),
            identities: Vec::new(),
            staging: None,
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
        let cancellation = self.table.cancellation();
        self.commit_under(cancellation).await
    }

    /// Like [`commit`](Self::commit), but stopped by `cancellation` and not by the statement's.
    pub async fn commit_under(self, cancellation: Cancellation) -> Result<(u64, WriteOutcome)> {
        let (table, base) = (self.table.clone(), self.snapshot.clone());
        table.transact(base.as_deref(), cancellation, |transaction, _| self.run(transaction)).await
    }

    async fn run(mut self, transaction: Transaction) -> Result<(u64, WriteOutcome)> {
        if let Some(rows) = &self.rows {
            self.adds = transaction.stage(rows.write(self.snapshot.as_deref(), &transaction.staging)).await?;
            self.identities = rows.identities().to_vec();
            self.staging = Some(Arc::clone(&transaction.staging));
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
        if let (Some(rows), Some(staging)) = (&self.rows, &self.staging) {
            let is_generated = |now: &&Identity| self.identities.iter().any(|then| then.column == now.column);
            let identities = self.metadata.identities.iter().filter(is_generated).copied().collect_vec();
            if identities != self.identities {
                self.adds = rows.renumber(&self.adds, &identities, self.snapshot.as_deref(), staging).await?;
                self.identities = identities;
            }
            self.info.metrics.extend([
                ("numFiles", self.adds.len() as u64),
                ("numOutputRows", self.rows_added()),
                ("numOutputBytes", self.adds.iter().map(|(add, _)| add.size).sum()),
            ]);
        }
        let removed = self.snapshot.iter().filter(|_| self.overwrites).flat_map(|snapshot| &snapshot.files);
        let removes = removed.map(|file| file.add.to_remove()).collect_vec();
        let keeps_metadata =
            self.snapshot.as_ref().is_some_and(|snapshot| snapshot.metadata == self.metadata);
        // Skip the commit if a query changed nothing. Operations without a query, such as VACUUM's, always
        // commit.
        if self.rows.is_some() && keeps_metadata && self.adds.is_empty() && removes.is_empty() {
            return Ok(None);
        }
        let metadata =
            self.metadata.with_high_water_marks(&self.table, &self.identities, self.rows_added())?;
        Ok(Some(Changes {
            adds: self.adds.clone(),
            removes,
            domains: self.domains.clone(),
            ..Changes::new(metadata, self.info.clone())
        }))
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool> {
        let change = match &self.snapshot {
            None => "another writer created it".to_owned(),
            Some(base) if !latest.metadata.has_definition_of(&base.metadata) => {
                latest.metadata.changes_since(&base.metadata)
            }
            Some(base) if latest.clustering() != base.clustering() && self.rows.is_none() => {
                "another writer changed its clustering".to_owned()
            }
            Some(base) if self.read_all_rows && !latest.has_files_of(base) => {
                "another writer changed its rows".to_owned()
            }
            Some(_) if !vanished.is_empty() => "a VACUUM took a file that was not yet committed".to_owned(),
            Some(base) => {
                let marks_moved = latest.metadata != base.metadata;
                self.metadata = match self.metadata == base.metadata {
                    true => Arc::clone(&latest.metadata),
                    false => self.metadata.with_high_water_marks_of(&self.table, &latest.metadata)?,
                };
                self.snapshot = Some(Arc::clone(latest));
                return Ok(marks_moved && !self.identities.is_empty());
            }
        };
        Err(self.table.changed(change, None))
    }

    fn is_idempotent(&self) -> bool {
        false
    }
}
