//! How long a statement keeps trying, and how it waits between tries.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::FixedState;
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use crate::cancellation::Cancellation;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Jittered exponential back-off, bounded by time.
#[derive(Debug)]
pub struct Backoff {
    started: Instant,
    limit: Duration,
    ceiling: Duration,
    cancellation: Cancellation,
}

impl Backoff {
    pub fn new(limit: Duration, cancellation: Cancellation) -> Self {
        Self { started: Instant::now(), limit, ceiling: FIRST_PAUSE, cancellation }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn remaining(&self) -> Duration {
        self.limit.saturating_sub(self.elapsed())
    }

    /// Lets the next pause be as long as `ceiling`, within the usual maximum.
    pub fn raise_to(&mut self, ceiling: Duration) {
        self.ceiling = self.ceiling.max(ceiling).min(MAX_PAUSE);
    }

    /// Pauses before another try. False if the time is up or the statement is cancelled.
    pub async fn pause(&mut self) -> bool {
        let pause = jittered(self.ceiling, self.elapsed()).min(self.remaining());
        self.ceiling = (self.ceiling * 2).min(MAX_PAUSE);
        !self.remaining().is_zero() && self.cancellation.guard(sleep(pause).map(Ok)).await.is_ok()
    }
}

/// A part of `ceiling`, chosen by a measured time. Its nanoseconds differ between writers, and repeat
/// under a simulated clock.
pub fn jittered(ceiling: Duration, measured: Duration) -> Duration {
    ceiling.mul_f64(FixedState::default().hash_one(measured) as f64 / u64::MAX as f64)
}
