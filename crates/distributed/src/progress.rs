//! Fails work on a worker that makes no progress, such as a read of a mount that never returns.
//!
//! Pings cannot show that, since other threads answer them. Progress here means that the work is woken,
//! as it is for each chunk, request or subtask that ends. Waiting for another worker's rows is not
//! timed: that worker times its own work, and so the error names the one that is stuck.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use datafusion::error::Result;
use futures::task::AtomicWaker;
use futures::{StreamExt, stream};
use insert_new_common::spill::Batches;
use tokio::time::sleep;

use crate::protocol::worker_failed;

#[derive(Default)]
pub struct Progress {
    has_moved: AtomicBool,
    awaits_input: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Progress {
    fn wake(self: Arc<Self>) {
        self.has_moved.store(true, SeqCst);
        self.task.wake();
    }
}

impl Progress {
    /// Marks the rows that the work gets from elsewhere. They may be read in a subtask.
    pub fn input(self: &Arc<Self>, mut rows: Batches) -> Batches {
        let progress = Arc::clone(self);
        let next = move |context: &mut Context<'_>| {
            let next = rows.poll_next_unpin(context);
            progress.awaits_input.store(next.is_pending(), SeqCst);
            progress.has_moved.store(true, SeqCst);
            next
        };
        stream::poll_fn(next).boxed()
    }

    /// Runs `work`, and fails once it has made no progress for `timeout`.
    pub async fn watch<T>(self: Arc<Self>, timeout: Duration, work: impl Future<Output = T>) -> Result<T> {
        let waker = Waker::from(Arc::clone(&self));
        let mut work = pin!(work);
        let mut deadline = pin!(sleep(timeout));
        std::future::poll_fn(|context| {
            self.task.register(context.waker());
            let has_moved = self.has_moved.swap(false, SeqCst);
            if let Poll::Ready(done) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Poll::Ready(Ok(done));
            }
            // A long first poll is progress too, if the work has been woken by its end.
            if has_moved || self.has_moved.load(SeqCst) || self.awaits_input.load(SeqCst) {
                deadline.set(sleep(timeout));
            }
            deadline.as_mut().poll(context).map(|()| {
                let problem = format!(
                    "has a task that made no progress for {timeout:?}; check its disks and mounts, \
                     or raise insert_new.task_timeout"
                );
                Err(worker_failed(problem, true))
            })
        })
        .await
    }
}
