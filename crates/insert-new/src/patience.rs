//! How long a statement keeps trying, and how it waits between tries.

use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Tells a statement that nobody waits for it any more.
#[derive(Debug, Clone)]
pub(crate) struct Cancellation(watch::Receiver<()>);

impl Cancellation {
    /// Dropping the first value cancels.
    pub fn new() -> (watch::Sender<()>, Self) {
        let (guard, signal) = watch::channel(());
        (guard, Self(signal))
    }

    pub async fn cancelled(&self) {
        // Nothing is ever sent, so this wakes only when the sender is dropped.
        let _ = self.0.clone().changed().await;
    }

    /// Runs `work`, and drops it if the statement is cancelled first.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cancelled() => Err(Error::Cancelled),
            done = work => done,
        }
    }
}

/// Jittered exponential back-off, bounded by time.
#[derive(Debug)]
pub(crate) struct Patience {
    started: Instant,
    limit: Duration,
    ceiling: Duration,
    cancellation: Cancellation,
}

impl Patience {
    pub fn new(limit: Duration, cancellation: Cancellation) -> Self {
        Self { started: Instant::now(), limit, ceiling: FIRST_PAUSE, cancellation }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn remaining(&self) -> Duration {
        self.limit.saturating_sub(self.elapsed())
    }

    /// Pauses before another try. False if the time is up or the statement is cancelled.
    pub async fn back_off(&mut self) -> bool {
        let pause = self.ceiling.mul_f64(jitter()).min(self.remaining());
        self.ceiling = (self.ceiling * 2).min(LONGEST_PAUSE);
        !self.remaining().is_zero() && self.cancellation.guard(sleep(pause).map(Ok)).await.is_ok()
    }
}

/// Tests draw their jitter from the store's seeded delays, so that a seed replays.
fn jitter() -> f64 {
    if cfg!(test) { 0.5 } else { rand::random() }
}
