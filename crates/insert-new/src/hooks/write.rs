//! Commits that a sibling crate makes through our own commit path, which keeps the writer rules
//! of every feature that INSERT NEW does.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlanProperties;

use super::{Revision, TableHandle};
use crate::delta::{Definition, Snapshot};
use crate::error::invalid;
use crate::exec::{PlainCommit, PlainRows};
use crate::plan::{Request, check_properties, new_definition, plain_load};
use crate::settings::Settings;
use crate::{Error, Result, SchemaEvolution};

type Parameters = BTreeMap<&'static str, String>;

/// A query, and the column that each of its own fills.
pub struct Rows {
    /// It must only read.
    pub query: LogicalPlan,
    /// One name for each of the query's columns.
    pub columns: Vec<String>,
}

/// What a write did.
pub struct Written {
    /// Rows added.
    pub rows: u64,
    /// The version committed or, without a commit, last read.
    pub version: u64,
}

/// A version of a table whose features we can honour.
pub struct Version {
    handle: TableHandle,
    pub(super) snapshot: Arc<Snapshot>,
}

impl TableHandle {
    /// The latest version, for writing. Refuses by name a feature that we cannot honour.
    pub async fn latest(&self) -> Result<Version> {
        let missing =
            || Error::invalid_target(format!("there is no Delta table at '{self}'; check the path"));
        Ok(Version {
            handle: self.clone(),
            snapshot: self.table.refresh().await?.snapshot.ok_or_else(missing)?,
        })
    }

    /// Creates the table that `revision` declares, with `rows`, in one commit.
    pub async fn create(
        &self,
        revision: Revision,
        partitioned_by: Vec<String>,
        rows: Option<Rows>,
    ) -> Result<Written> {
        if self.table.open().await?.is_some() {
            return Err(self.table.changed("another writer created it", None));
        }
        let parameters = [("partitionBy", serde_json::json!(partitioned_by).to_string())].into();
        let request = Request { partitioned_by: Some(partitioned_by), ..Request::new(self.target.clone()) };
        let plain = new_definition(&request, &self.table, &Schema::new(revision.columns.clone()))?;
        // A query's types become storable ones here, and the declared nullability and metadata stay.
        let declared = revision.columns.iter().zip(&plain.columns);
        let columns = declared
            .map(|(declared, stored)| (**declared).clone().with_data_type(stored.data_type().clone()));
        let revision = Revision { columns: columns.collect(), ..revision };
        let definition = plain.revised(&self.table, &revision)?;
        check_properties(&definition, &revision.properties)?;
        let mut commit = self.commit(None, definition, "CREATE TABLE", parameters);
        if let Some(rows) = rows {
            commit.operation = "CREATE TABLE AS SELECT";
            commit.rows = Some(self.resolve(rows, &commit, SchemaEvolution::CreateOnly).await?);
        }
        finish(commit).await
    }

    fn commit(
        &self,
        base: Option<&Arc<Snapshot>>,
        definition: Arc<Definition>,
        operation: &'static str,
        parameters: Parameters,
    ) -> PlainCommit {
        PlainCommit {
            table: Arc::clone(&self.table),
            base: base.cloned(),
            metrics: BTreeMap::new(),
            rows: None,
            replaces: false,
            rests_on_rows: false,
            timeout: Settings::of(self.state.config_options()).commit_timeout,
            definition,
            operation,
            parameters,
        }
    }

    async fn resolve(
        &self,
        rows: Rows,
        commit: &PlainCommit,
        evolution: SchemaEvolution,
    ) -> Result<PlainRows> {
        let query = self.state.create_physical_plan(&rows.query).await?;
        if query.boundedness().is_unbounded() {
            return Err(invalid!("the query never ends, so it could never commit; bound it with LIMIT"));
        }
        let request = Request { columns: Some(rows.columns), ..Request::new(self.target.clone()) };
        let target = (commit.base.clone(), &commit.definition);
        let load = plain_load(&self.state, request, query.schema(), target, evolution).await?;
        Ok(PlainRows { load, query, context: self.state.task_ctx() })
    }
}

async fn finish(commit: PlainCommit) -> Result<Written> {
    match commit.run().await {
        Err(Error::OutcomeUnknown { table, cause, .. }) => Err(outcome_unknown(table, &cause)),
        result => result.map(|(rows, version)| Written { rows, version }),
    }
}

/// Unlike [`Error::OutcomeUnknown`] this does not invite a rerun, which could repeat rows.
pub fn outcome_unknown(table: impl fmt::Display, cause: &str) -> Error {
    let message = format!(
        "it is unknown whether the commit to '{table}' landed: {cause}. \
         Look at DESCRIBE HISTORY before running the statement again"
    );
    Error::Storage { message, transient: false }
}

impl Version {
    /// The table that this is a version of.
    pub fn table(&self) -> &TableHandle {
        &self.handle
    }

    /// Counted from 0.
    pub fn number(&self) -> u64 {
        self.snapshot.version
    }

    /// The columns as declared.
    pub fn columns(&self) -> &Fields {
        &self.snapshot.definition.columns
    }

    /// The names of the partition columns.
    pub fn partition_columns(&self) -> Vec<&String> {
        self.snapshot
            .definition
            .partition_columns
            .iter()
            .map(|&column| self.columns()[column].name())
            .collect()
    }

    /// The table's properties.
    pub fn properties(&self) -> &HashMap<String, String> {
        self.snapshot.definition.configuration()
    }

    /// The features that the protocol lists, and those that its versions imply.
    pub fn features(&self) -> Vec<String> {
        self.snapshot.definition.features()
    }

    /// The live data files, as a listing of the table's folder gives them.
    pub fn live_paths(&self) -> Vec<String> {
        self.handle.table.live_paths(&self.snapshot)
    }

    /// Adds `rows`, with any new columns if `evolves`, and in place of all others if `replaces`.
    pub async fn write(&self, rows: Rows, evolves: bool, replaces: bool) -> Result<Written> {
        let mode = if replaces { "Overwrite" } else { "Append" };
        let mut commit = self.commit("WRITE", [("mode", mode.to_owned())].into());
        let evolution = if evolves { SchemaEvolution::Additive } else { SchemaEvolution::CreateOnly };
        let rows = self.handle.resolve(rows, &commit, evolution).await?;
        commit.definition = Arc::clone(&rows.load.definition);
        finish(PlainCommit { rows: Some(rows), replaces, rests_on_rows: replaces, ..commit }).await
    }

    /// Changes the table's definition. A new constraint must hold for every stored row.
    pub async fn revise(
        &self,
        revision: &Revision,
        operation: &'static str,
        parameters: Parameters,
    ) -> Result<()> {
        let (handle, before) = (&self.handle, &self.snapshot.definition);
        let mut commit = self.commit(operation, parameters);
        commit.definition = before.revised(&handle.table, revision)?;
        check_properties(&commit.definition, &revision.properties)?;
        if commit.definition == *before {
            return Ok(());
        }
        if commit.definition.checks().len() > before.checks().len() && revision.columns.is_empty() {
            let stored = provider_as_source(handle.at_version(self.number()).await?);
            let query = LogicalPlanBuilder::scan("stored", stored, None)?.build()?;
            let columns = query.schema().fields().iter().map(|field| field.name().clone()).collect();
            handle
                .resolve(Rows { query, columns }, &commit, SchemaEvolution::CreateOnly)
                .await?
                .check()
                .await?;
            commit.rests_on_rows = true;
        }
        finish(commit).await.map(drop)
    }

    /// Logs an operation that changes neither rows nor definition, and gives its version.
    pub async fn record(
        &self,
        operation: &'static str,
        parameters: Parameters,
        metrics: BTreeMap<&'static str, u64>,
    ) -> Result<u64> {
        Ok(finish(PlainCommit { metrics, ..self.commit(operation, parameters) }).await?.version)
    }

    fn commit(&self, operation: &'static str, parameters: Parameters) -> PlainCommit {
        self.handle.commit(Some(&self.snapshot), Arc::clone(&self.snapshot.definition), operation, parameters)
    }
}
