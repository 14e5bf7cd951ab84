//! `CREATE INDEX` and `DROP INDEX` against their table, for SQL and the Rust API alike.

use std::sync::Arc;

use datafusion::execution::SessionState;
use insert_new_common::{Notices, invalid};
use insert_new_delta::log::{Snapshot, Table};
use itertools::Itertools;

use super::manage::{create_index, drop_index, indexes};
use crate::key_columns::{key_columns, require_pinned_keys};
use crate::outcome::IndexStatus;
use crate::target::{Target, TargetTable, find_target};
use crate::{Error, NoticeKind, Result};

/// A Delta table at its latest version.
pub struct IndexedTable {
    state: SessionState,
    table: Arc<Table>,
    snapshot: Arc<Snapshot>,
}

impl IndexedTable {
    pub async fn open(state: SessionState, target: Target) -> Result<Self> {
        let not_delta = |detail: String| {
            Error::invalid_target(format!("only a Delta table can have an index, and {detail}"))
        };
        let table = match find_target(&state, &target).await? {
            TargetTable::Other(_) => {
                return Err(not_delta(format!("{} is none; name one, or its path", target.name)));
            }
            found => found.require_delta(&target)?,
        };
        let latest = table.snapshot_if_exists(&state).await?;
        let snapshot = latest.ok_or_else(|| {
            not_delta(format!("there is none at '{table}'; check the path, or create it with a first load"))
        })?;
        snapshot.metadata.require_writable(&table)?;
        Ok(Self { state, table, snapshot })
    }

    pub async fn create(&self, keys: &[String], if_not_exists: bool) -> Result<IndexStatus> {
        let metadata = &self.snapshot.metadata;
        let keys = key_columns("CREATE INDEX", require_some(keys)?, metadata)?;
        require_pinned_keys("CREATE INDEX ON ...", &keys, metadata)?;
        metadata.require_comparable(&self.table, keys.iter())?;
        let snapshot = Arc::clone(&self.snapshot);
        let context = self.state.task_ctx();
        let status = create_index(&self.table, snapshot, &keys, if_not_exists, &context).await?;
        status
            .warnings
            .iter()
            .for_each(|warning| Notices::of(self.state.config()).warn(NoticeKind::Index, warning));
        Ok(status)
    }

    pub async fn drop(&self, keys: &[String], if_exists: bool) -> Result<()> {
        if drop_index(&self.table, &self.snapshot.metadata, require_some(keys)?).await? || if_exists {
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
        indexes(&self.table, &self.snapshot, &self.state.task_ctx()).await
    }
}

fn require_some(keys: &[String]) -> Result<&[String]> {
    if keys.is_empty() {
        Err(invalid!("an index needs columns; name those that loads give as KEYS"))
    } else {
        Ok(keys)
    }
}
