//! Lets a slow writer through a stream of fast ones.
//!
//! A writer whose re-check takes longer than the gaps between other commits would never win. So
//! it leaves a hint in the log folder, and our other writers hold back until the hint is
//! removed or expires. The hint is advice: no promise rests on it, and failing to use it is harmless.

use std::sync::Arc;
use std::time::Duration;

use datafusion::object_store::PutMode;
use datafusion::object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::log::{LEASE_FILE, Table};

const MIN_LEASE: Duration = Duration::from_secs(2);
const MAX_LEASE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hint {
    run: String,
    /// Milliseconds since the epoch.
    expires_at: i64,
}

#[derive(Debug)]
pub(crate) struct CommitLease {
    table: Arc<Table>,
    run: String,
    path: Path,
    held: bool,
}

impl CommitLease {
    pub fn new(table: &Arc<Table>, run: &str) -> Self {
        let path = table.log_folder().join(LEASE_FILE);
        Self { table: Arc::clone(table), run: run.to_owned(), path, held: false }
    }

    pub fn is_held(&self) -> bool {
        self.held
    }

    /// Asks for, or renews, enough time for a few rounds as long as `round`.
    pub async fn claim(&mut self, round: Duration) {
        let lease = (round * 3).clamp(MIN_LEASE, MAX_LEASE);
        let hint =
            Hint { run: self.run.clone(), expires_at: (chrono::Utc::now() + lease).timestamp_millis() };
        let mode = if self.held { PutMode::Overwrite } else { PutMode::Create };
        let payload = serde_json::json!(hint).to_string().into();
        self.held |= self.table.store.objects.put_opts(&self.path, payload, mode.into()).await.is_ok();
    }

    /// Waits, for at most `limit`, until the present holder is done, and removes a hint that has
    /// expired. False if there was nothing to wait for.
    pub async fn wait(&mut self, limit: Duration) -> bool {
        let Some(hint) = self.read().await else { return false };
        self.held = hint.run == self.run;
        if self.held || limit < POLL {
            return false;
        }
        // Measured on our own clock from here on, so a holder's wrong clock costs one lease at most.
        let lease = u64::try_from(hint.expires_at.saturating_sub(chrono::Utc::now().timestamp_millis()));
        let started = Instant::now();
        let lease = Duration::from_millis(lease.unwrap_or(0)).min(MAX_LEASE);
        while started.elapsed() < lease {
            sleep(POLL).await;
            if started.elapsed() >= limit || self.read().await.as_ref() != Some(&hint) {
                return true;
            }
        }
        self.remove().await;
        !lease.is_zero()
    }

    pub async fn release(&mut self) {
        if std::mem::take(&mut self.held) {
            self.remove().await;
        }
    }

    /// A hint that cannot be understood counts as expired.
    async fn read(&self) -> Option<Hint> {
        let bytes = self.table.get(&self.path).await.ok()??;
        Some(serde_json::from_slice(&bytes).unwrap_or(Hint { run: String::new(), expires_at: 0 }))
    }

    async fn remove(&self) {
        if let Err(error) = self.table.delete(&self.path).await {
            log::debug!("{error}");
        }
    }
}
