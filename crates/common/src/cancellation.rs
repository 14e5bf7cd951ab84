//! Stopping a statement, without ever reporting "cancelled" for one that committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::prelude::SessionConfig;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Error, Result, tasks};

/// How long a cancelled statement still waits for an answer, and how long once it has waited in vain.
const GRACE: Duration = Duration::from_secs(5);
const SHORT_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub struct Cancellation {
    token: CancellationToken,
    /// Set once the work must not be dropped, since it may have a commit in flight.
    is_deferred: Arc<AtomicBool>,
    has_given_up: Arc<AtomicBool>,
}

impl Cancellation {
    /// The running statement's handle. `None` under a `DataFrame`, where only dropping cancels.
    pub fn of(config: &SessionConfig) -> Option<Self> {
        config.get_extension::<Self>().as_deref().cloned()
    }

    /// Cancels when the returned value is dropped.
    pub fn drop_guard(&self) -> DropGuard {
        self.token.clone().drop_guard()
    }

    pub async fn cancelled(&self) {
        self.token.cancelled().await;
    }

    /// Runs `work`, and drops it if the statement is cancelled first.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cancelled() => Err(Error::Cancelled),
            done = work => done,
        }
    }

    /// Runs `work` that should finish even in a cancelled statement, such as a commit or its clean-up.
    /// Gives `None` if it is still waiting a few seconds after the cancellation.
    pub async fn with_grace<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let grace = async {
            self.cancelled().await;
            let has_given_up = self.has_given_up.load(Ordering::Relaxed);
            tokio::time::sleep(if has_given_up { SHORT_GRACE } else { GRACE }).await;
            self.has_given_up.store(true, Ordering::Relaxed);
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = grace => None,
        }
    }

    /// Like [`guard`](Self::guard), but waits for work that has called [`defer`](Self::defer).
    pub async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            biased;
            () = self.cancelled() => match self.is_deferred.load(Ordering::SeqCst) {
                true => work.await,
                false => Err(Error::Cancelled),
            },
            done = &mut work => done,
        }
    }

    /// Call this before sending a commit. `supervise` then waits for the work instead of dropping it.
    pub fn defer(&self) -> Result<()> {
        // In this order, so that either `supervise` sees the flag or we see the cancellation.
        self.is_deferred.store(true, Ordering::SeqCst);
        if self.token.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs a write in a task of its own, which is never aborted and so can always clean up.
    /// The task is told to stop if the statement is cancelled or this future is dropped.
    pub async fn run_detached<T, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.defer()?;
        let child = Self { token: self.token.child_token(), ..Self::default() };
        let _cancel_on_drop = child.drop_guard();
        tasks::detached(&mut tokio::spawn(work(child))).await
    }
}
