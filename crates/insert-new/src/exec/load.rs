//! A statement with every question settled against one version of its target.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use itertools::Itertools;

use super::{Conformer, Returning};
use crate::delta::{Definition, FileScan, Snapshot, Table};
use crate::policy::Policy;
use crate::{Error, Outcome, Result};

#[derive(Debug)]
pub(crate) struct Load {
    pub table: Arc<Table>,
    /// The version resolved against. `None` if the statement creates the table.
    pub base: Option<Arc<Snapshot>>,
    /// The table as the commit leaves it.
    pub definition: Arc<Definition>,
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
    pub quarantine: Option<Arc<Load>>,
    pub commit_timeout: Duration,
    /// `None` on a worker, which is told of changes by the coordinator.
    pub resolver: Option<Arc<dyn Replan>>,
}

/// Resolves the same statement again, after its target has changed.
#[async_trait]
pub(crate) trait Replan: fmt::Debug + Send + Sync {
    async fn replan(self: Arc<Self>, base: Option<Arc<Snapshot>>) -> Result<Arc<Load>>;
}

impl Load {
    pub async fn replan(&self, base: Option<Arc<Snapshot>>) -> Result<Arc<Self>> {
        let resolver = self.resolver.clone().ok_or_else(|| Error::internal("a worker cannot resolve"))?;
        resolver.replan(base).await
    }

    pub fn output_schema(&self) -> SchemaRef {
        self.returning.as_ref().map_or_else(Outcome::schema, |returning| Arc::clone(&returning.schema))
    }

    pub fn column_names(&self, columns: &[usize]) -> Vec<&str> {
        columns.iter().map(|&column| self.definition.columns[column].name().as_str()).collect()
    }

    /// The keys, then the compared columns.
    pub fn keys_and_compared(&self) -> Vec<usize> {
        [self.keys.as_slice(), &self.compared].concat()
    }

    /// A scan of `columns`, which start with the keys.
    pub fn scan(&self, columns: &[usize]) -> Arc<FileScan> {
        FileScan::new(&self.table, &self.definition, columns, self.keys.len())
    }

    /// Whether stored rows must be read beyond their keys.
    pub fn judges_conflicts(&self) -> bool {
        self.policy.conflicts != crate::Conflicts::Skip && !self.compared.is_empty()
    }

    /// Whether the table is still defined as it was when this was resolved.
    pub fn fits(&self, latest: Option<&Snapshot>) -> bool {
        self.base.as_ref().map(|base| &base.definition) == latest.map(|latest| &latest.definition)
    }

    /// Whether rows judged and staged under `other` need no second look.
    pub fn judges_like(&self, other: &Self) -> bool {
        self.definition.takes_rows_like(&other.definition)
            && self.policy == other.policy
            && self.keys == other.keys
    }

    pub fn describe_commit(&self) -> String {
        let action = match &self.base {
            None => ", creates the table",
            Some(base) if base.definition != self.definition => ", adds columns",
            Some(_) => "",
        };
        let returning =
            self.returning.iter().flat_map(|r| r.schema.fields.iter().map(|field| field.name())).join(", ");
        let returning = if returning.is_empty() { returning } else { format!(", returning=[{returning}]") };
        format!("table={}{action}, policy=[{}]{returning}", self.table, self.policy)
    }

    pub fn describe_columns(&self) -> String {
        format!("columns=[{}]", self.conformer.source.fields.iter().map(|field| field.name()).join(", "))
    }

    pub fn describe_join(&self) -> String {
        format!("keys=[{}], null_equals_null", self.column_names(&self.keys).join(", "))
    }

    pub fn describe_scan(&self, columns: &[usize]) -> String {
        let files =
            self.base.as_ref().map(|base| format!("version={}, files={}", base.version, base.files.len()));
        format!(
            "columns=[{}], {}",
            self.column_names(columns).join(", "),
            files.as_deref().unwrap_or("no table yet")
        )
    }
}
