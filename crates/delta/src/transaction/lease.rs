//! Keeps fast writers from starving a slow one.
//!
//! A writer whose rebase takes longer than the gaps between other commits would never win. So it puts
//! a lease file in the log folder, and our other writers wait until that is removed or expires. The
//! lease is advisory: correctness never depends on it, so its errors are ignored.

use std::sync::Arc;
use std::time::Duration;

use datafusion::object_store::PutMode;
use datafusion::object_store::path::Path;
use insert_new_common::backoff::jittered;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::log::{LEASE_FILE, Table};

const MIN_LEASE: Duration = Duration::from_secs(2);
const MAX_LEASE: Duration = Duration::from_secs(60);
/// A waiter looks again after `POLL`, and up to `POLL_IN_READS` times as long as a look takes. So on a
/// slow store it makes few requests, and the waiters do not all come back at once.
const POLL: Duration = Duration::from_millis(50);
const POLL_IN_READS: u32 = 32;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseFile {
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

    /// Takes or renews the lease, for long enough to do a few rebases that each take `round`.
    pub async fn claim(&mut self, round: Duration) {
        let lease = (round * 3).clamp(MIN_LEASE, MAX_LEASE);
        let file =
            LeaseFile { run: self.run.clone(), expires_at: (chrono::Utc::now() + lease).timestamp_millis() };
        let mode = if self.held { PutMode::Overwrite } else { PutMode::Create };
        let payload = serde_json::json!(file).to_string().into();
        self.held |= self.table.store.objects.put_opts(&self.path, payload, mode.into()).await.is_ok();
    }

    /// Waits at most `limit` for the present holder to finish, and removes an expired lease file.
    /// False if there was nothing to wait for.
    pub async fn wait(&mut self, limit: Duration) -> bool {
        let asked = Instant::now();
        let Some(file) = self.read().await else { return false };
        let spread = (asked.elapsed() * POLL_IN_READS).min(MIN_LEASE);
        self.held = file.run == self.run;
        if self.held || limit < POLL {
            return false;
        }
        // Measured on our own clock from here on, so a holder's wrong clock costs one lease at most.
        let lease = u64::try_from(file.expires_at.saturating_sub(chrono::Utc::now().timestamp_millis()));
        let started = Instant::now();
        let lease = Duration::from_millis(lease.unwrap_or(0)).min(MAX_LEASE);
        while started.elapsed() < lease {
            let left = lease.min(limit).saturating_sub(started.elapsed());
            sleep((POLL + jittered(spread, asked.elapsed())).min(left)).await;
            if started.elapsed() >= limit || self.read().await.as_ref() != Some(&file) {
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

    /// A lease file that cannot be parsed counts as expired.
    async fn read(&self) -> Option<LeaseFile> {
        let bytes = self.table.get(&self.path).await.ok()??;
        Some(serde_json::from_slice(&bytes).unwrap_or(LeaseFile { run: String::new(), expires_at: 0 }))
    }

    async fn remove(&self) {
        if let Err(error) = self.table.delete(&self.path).await {
            log::debug!("{error}");
        }
    }
}
