//! A statement with its columns, keys and policy resolved against one version of its target.

mod returning;

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::execution::SessionState;
use insert_new_common::Notices;
use insert_new_common::memory::MemoryShare;
use insert_new_delta::log::{Snapshot, Table};
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::scan::FileScan;
use insert_new_delta::write::{Conformer, Staging, Writer};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::outcome::Outcome;
use crate::policy::{Concurrency, Conflicts, Policy};
use crate::source_files::{SourceFiles, own_columns};
use crate::{Error, Result};

pub use self::returning::Returning;

#[derive(Debug)]
pub struct ResolvedInsert {
    pub table: Arc<Table>,
    /// The version resolved against. `None` if the statement creates the table.
    pub base: Option<Arc<Snapshot>>,
    /// The table as the commit leaves it.
    pub metadata: Arc<TableMetadata>,
    /// Indexes of the table's columns.
    pub keys: Vec<usize>,
    /// The columns that `distinct` and `conflicts` compare, besides the keys.
    pub compared: Vec<usize>,
    pub policy: Policy,
    /// The warning for a commit that creates columns of guessed types.
    pub guessed: Option<String>,
    pub conformer: Conformer,
    pub returning: Option<Returning>,
    /// The statement that stores rejected rows.
    pub quarantine: Option<Arc<ResolvedInsert>>,
    /// What the file readers have to tell the sink.
    pub files: Option<Arc<SourceFiles>>,
    pub commit_timeout: Duration,
    /// Where planning reports to the statement's caller.
    pub notices: Notices,
    /// `None` on a worker, which is told of changes by the coordinator.
    pub resolver: Option<Arc<dyn Resolve>>,
}

/// What a pass over the table compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum Pass {
    Keys,
    /// The keys and the compared columns.
    Values,
}

/// Resolves the same statement again, after its target has changed.
#[async_trait]
pub trait Resolve: fmt::Debug + Send + Sync {
    async fn resolve(self: Arc<Self>, base: Option<Arc<Snapshot>>) -> Result<Arc<ResolvedInsert>>;

    /// The session as the statement sees it.
    fn state(&self) -> &SessionState;
}

impl ResolvedInsert {
    pub async fn resolve(&self, base: Option<Arc<Snapshot>>) -> Result<Arc<Self>> {
        let resolver = self.resolver.clone().ok_or_else(|| Error::internal("a worker cannot resolve"))?;
        resolver.resolve(base).await
    }

    /// The latest version of the table that this was resolved against. Fails if that has been dropped.
    pub async fn latest(&self) -> Result<Arc<Snapshot>> {
        let is_same = |latest: &Arc<Snapshot>| latest.metadata.table_id() == self.metadata.table_id();
        let latest =
            self.table.refresh().await?.snapshot.filter(is_same).ok_or_else(|| self.table.dropped())?;
        latest.metadata.require_writable(&self.table)?;
        Ok(latest)
    }

    pub fn output_schema(&self) -> SchemaRef {
        self.returning.as_ref().map_or_else(Outcome::schema, |returning| Arc::clone(&returning.schema))
    }

    pub fn column_names(&self, columns: &[usize]) -> Vec<&str> {
        columns.iter().map(|&column| self.metadata.columns[column].name().as_str()).collect()
    }

    /// The keys and, for [`Pass::Values`], then the compared columns.
    pub fn columns(&self, pass: Pass) -> Vec<usize> {
        match pass {
            Pass::Keys => self.keys.clone(),
            Pass::Values => [self.keys.as_slice(), &self.compared].concat(),
        }
    }

    /// Where a held batch has the values that a pass compares.
    pub fn held_columns(&self, pass: Pass) -> Vec<usize> {
        self.columns(pass).into_iter().map(|column| self.conformer.compared_at(column)).collect()
    }

    pub fn scan(&self, pass: Pass) -> Arc<FileScan> {
        FileScan::for_comparing(&self.table, &self.metadata, &self.columns(pass))
    }

    /// The passes over the table that the policy needs.
    pub fn passes(&self) -> impl Iterator<Item = Pass> {
        [Pass::Keys].into_iter().chain(self.checks_conflicts().then_some(Pass::Values))
    }

    /// The key columns always get statistics, since later loads skip files by them.
    pub fn writer(&self, staging: &Arc<Staging>, memory: &MemoryShare) -> Result<Writer> {
        Writer::new(&self.metadata, self.base.as_deref(), &self.keys, staging, memory)
    }

    /// Whether stored rows must be read beyond their keys.
    pub fn checks_conflicts(&self) -> bool {
        self.policy.conflicts != Conflicts::Skip && !self.compared.is_empty()
    }

    /// Whether `latest` has the same protocol and metadata that this was resolved against.
    pub fn has_same_metadata(&self, latest: Option<&Snapshot>) -> bool {
        self.base.as_ref().map(|base| &base.metadata) == latest.map(|latest| &latest.metadata)
    }

    /// Whether rows that were classified and staged under `other` are still valid under this.
    pub fn classifies_like(&self, other: &Self) -> bool {
        self.metadata.is_write_compatible(&other.metadata)
            && self.policy == other.policy
            && self.keys == other.keys
            && self.conformer.spec.required == other.conformer.spec.required
    }

    /// Whether it only adds rows to a table that exists, on top of whichever version is the latest.
    pub fn can_share_commit(&self) -> bool {
        !self.policy.dry_run
            && self.policy.concurrency == Concurrency::Retry
            && self.base.as_ref().is_some_and(|base| base.metadata == self.metadata)
    }

    /// Whether one check, one data file and one `commitInfo` can serve both.
    pub fn can_share_commit_with(&self, other: &Self) -> bool {
        let compared = |insert: &Self| insert.checks_conflicts().then(|| insert.compared.clone());
        let numbered = |insert: &Self| {
            insert.conformer.spec.identities.iter().map(|identity| identity.column).collect_vec()
        };
        self.can_share_commit()
            && other.can_share_commit()
            && self.metadata.table_id() == other.metadata.table_id()
            && self.classifies_like(other)
            && self.commit_timeout == other.commit_timeout
            && compared(self) == compared(other)
            && numbered(self) == numbered(other)
    }

    pub fn describe_sink(&self) -> String {
        let action = match &self.base {
            None => ", creates the table",
            Some(base) if base.metadata != self.metadata => ", adds columns",
            Some(_) => "",
        };
        let returning =
            self.returning.iter().flat_map(|r| r.schema.fields.iter().map(|field| field.name())).join(", ");
        let returning = if returning.is_empty() { returning } else { format!(", returning=[{returning}]") };
        let partitions = self.metadata.partition_names().iter().join(", ");
        format!(
            "table={}{action}, partitioned_by=[{partitions}], policy=[{}]{returning}",
            self.table, self.policy
        )
    }

    pub fn describe_columns(&self) -> String {
        let fields = &self.conformer.source.fields;
        format!("columns=[{}]", fields[..own_columns(fields)].iter().map(|field| field.name()).join(", "))
    }

    pub fn describe_join(&self) -> String {
        format!("keys=[{}], null_equals_null", self.column_names(&self.keys).join(", "))
    }

    pub fn describe_snapshot(&self) -> String {
        self.base.as_ref().map_or("no table yet".to_owned(), |base| format!("version={}", base.version))
    }
}
