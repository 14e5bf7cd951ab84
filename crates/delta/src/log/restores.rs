//! Finds the commits that took a table back to an earlier state.

use std::sync::Arc;

use futures::TryStreamExt;
use insert_new_common::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::snapshot::Snapshot;
use super::table::Table;

/// A `RESTORE`, or a commit that replaced the table but kept its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Restore {
    pub version: u64,
    /// The version that it went back to, or 0 if the commit does not say.
    pub to: u64,
}

impl Restore {
    pub(super) fn of(version: u64, info: &Value) -> Option<Self> {
        let operation = info["operation"].as_str()?;
        if operation.contains("REPLACE TABLE") || operation == "CLONE" {
            return Some(Self { version, to: 0 });
        }
        let to = &info["operationParameters"]["version"];
        let to = to.as_u64().or_else(|| to.as_str()?.parse().ok()).unwrap_or(0);
        (operation == "RESTORE").then_some(Self { version, to })
    }
}

impl Table {
    /// The restores after version `after`, up to `snapshot`. `None` if the log no longer has all those commits.
    pub async fn restores_since(
        self: &Arc<Self>,
        after: u64,
        snapshot: &Snapshot,
    ) -> Result<Option<Vec<Restore>>> {
        let history = &snapshot.history;
        let replayed =
            history.restores.iter().filter(|restore| restore.version > after.max(history.replayed_from));
        let mut restores: Vec<_> = replayed.copied().collect();
        let mut missing = history.replayed_from.saturating_sub(after);
        if missing > 0 {
            let mut commits = self.commits(after + 1..=history.replayed_from).await?;
            while let Some(commit) = commits.try_next().await? {
                restores.extend(commit.info().and_then(|info| Restore::of(commit.version, info)));
                missing -= 1;
            }
        }
        Ok((missing == 0).then_some(restores))
    }
}
