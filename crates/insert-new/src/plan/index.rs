//! Resolves `CREATE INDEX` and `DROP INDEX` against their table, for SQL and the Rust API alike.

use std::sync::Arc;

use datafusion::execution::SessionState;
use itertools::Itertools;

use super::{Target, columns, target_table};
use crate::delta::{Snapshot, Table};
use crate::error::invalid;
use crate::{Error, IndexStatus, Result, exec};

/// A Delta table at its latest version.
pub(crate) struct IndexedTable {
    state: SessionState,
    table: Arc<Table>,
    snapshot: Arc<Snapshot>,
}

impl IndexedTable {
    pub async fn open(state: SessionState, target: Target) -> Result<Self> {
        let not_delta = |detail: String| {
            Error::invalid_target(format!("only a Delta table can have an index, and {detail}"))
        };
        let table = match target_table(&state, &target).await {
            Err(Error::InvalidTarget { message: problem, .. }) if problem.contains("INSERT NEW") => {
                return Err(not_delta(format!("{} is none; name one, or its path", target.name)));
            }
            table => table?,
        };
        let latest = if table.exists().await? { table.refresh().await?.snapshot } else { None };
        let snapshot = latest.ok_or_else(|| {
            not_delta(format!("there is none at '{table}'; check the path, or create it with a first load"))
        })?;
        Ok(Self { state, table, snapshot })
    }

    pub async fn create(&self, keys: &[String], if_not_exists: bool) -> Result<IndexStatus> {
        let definition = &self.snapshot.definition;
        let keys = columns::key_columns("CREATE INDEX", require_some(keys)?, definition)?;
        columns::require_pinned_keys("CREATE INDEX ON ...", &keys, definition)?;
        definition.require_comparable(&self.table, keys.iter())?;
        let (snapshot, context) = (Arc::clone(&self.snapshot), self.state.task_ctx());
        let status = exec::create_index(&self.table, snapshot, &keys, if_not_exists, &context).await?;
        status.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(status)
    }

    pub async fn drop(&self, keys: &[String], if_exists: bool) -> Result<()> {
        if exec::drop_index(&self.table, &self.snapshot.definition, require_some(keys)?).await? || if_exists {
            return Ok(());
        }
        let others =
            self.indexes().await?.iter().map(|index| format!("({})", index.keys.join(", "))).join(" and ");
        let others =
            if others.is_empty() { "it has none at all".into() } else { format!("it has one on {others}") };
        Err(invalid!(
            "table '{}' has no index on ({}); {others}. DROP INDEX IF EXISTS allows for that",
            self.table,
            keys.join(", ")
        ))
    }

    pub async fn indexes(&self) -> Result<Vec<IndexStatus>> {
        exec::indexes(&self.table, &self.snapshot, &self.state.task_ctx()).await
    }
}

fn require_some(keys: &[String]) -> Result<&[String]> {
    if keys.is_empty() {
        Err(invalid!("an index needs columns; name those that loads give as KEYS"))
    } else {
        Ok(keys)
    }
}
