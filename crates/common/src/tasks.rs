//! Joins tasks, turning their panics into errors, and runs the work that needs a stack or a thread of its own.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use futures::task::AtomicWaker;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinHandle};

use crate::{Error, Result};

/// Planning recurses as deep as a statement nests. Only the pages that are touched take memory.
const DEEP_STACK_BYTES: usize = 64 << 20;

/// Waits for a task that is aborted if the wait is dropped.
pub async fn join<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.await.map_err(join_error)?
}

/// Runs long `work` in a task, like [`join`]. The caller is woken whenever the work is, which is how a
/// worker's deadline sees that it makes progress.
pub fn spawn_long<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let caller = Arc::new(AtomicWaker::new());
    let to_wake = Arc::clone(&caller);
    let mut work = Box::pin(work);
    let mut task = Box::pin(join(SpawnedTask::spawn(poll_fn(move |context| {
        to_wake.wake();
        work.as_mut().poll(context)
    }))));
    poll_fn(move |context| {
        caller.register(context.waker());
        task.as_mut().poll(context)
    })
}

/// Waits for a task that goes on if the wait is dropped.
pub async fn detached<T>(task: &mut JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(join_error)?
}

/// Waits for all tasks and keeps their order. The first failure aborts the rest.
pub async fn join_all<T: 'static>(tasks: Vec<SpawnedTask<Result<T>>>) -> Result<Vec<T>> {
    let numbered =
        tasks.into_iter().enumerate().map(|(index, task)| async move { (index, join(task).await) });
    let mut running = numbered.collect::<FuturesUnordered<_>>();
    let mut done = BTreeMap::new();
    while let Some((index, result)) = running.next().await {
        done.insert(index, result?);
    }
    Ok(done.into_values().collect())
}

/// Runs `work` on a deep stack, allocating one if the thread's is smaller.
pub fn on_deep_stack<F: Future>(work: F) -> impl Future<Output = F::Output> {
    let mut work = Box::pin(work);
    // Allocate a little extra, so that a nested call does not allocate another stack.
    poll_fn(move |context| {
        stacker::maybe_grow(DEEP_STACK_BYTES, DEEP_STACK_BYTES / 8 * 9, || work.as_mut().poll(context))
    })
}

/// Runs `work` on a thread with a deep stack. DataFusion plans without yielding, so only this way can
/// the caller be cancelled meanwhile. The thread then ends at the next `await`.
pub async fn planning<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let Some(runtime) = threaded_runtime() else { return on_deep_stack(work).await };
    let work = Box::pin(work);
    let (_wanted, unwanted) = oneshot::channel::<()>();
    let run = move || {
        runtime.block_on(async {
            tokio::select! {
                biased;
                _ = unwanted => Err(Error::Cancelled),
                planned = work => planned,
            }
        })
    };
    on_thread(std::thread::Builder::new().stack_size(DEEP_STACK_BYTES / 8 * 9), run).await?
}

/// Runs `work` that blocks on calls to a store. Those calls need threads from Tokio's blocking pool,
/// so a pool that was full of such work would never free one.
pub async fn blocking_on_store<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let Some(runtime) = threaded_runtime() else {
        return tokio::task::spawn_blocking(work).await.map_err(join_error);
    };
    let run = move || {
        let _entered = runtime.enter();
        work()
    };
    on_thread(std::thread::Builder::new(), run).await
}

/// `None` on a runtime of one thread, whose owner has asked for no others.
fn threaded_runtime() -> Option<Handle> {
    Handle::try_current().ok().filter(|runtime| runtime.runtime_flavor() != RuntimeFlavor::CurrentThread)
}

async fn on_thread<T: Send + 'static>(
    thread: std::thread::Builder,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    thread.spawn(move || drop(sender.send(work()))).map_err(|error| {
        Error::out_of_resources(format!(
            "cannot start a thread: {error}; raise the limit on address space or on processes (ulimit -v, ulimit -u)"
        ))
    })?;
    receiver.await.map_err(|_| Error::internal("a thread panicked"))
}

fn join_error(error: JoinError) -> Error {
    Error::internal(format!("a task stopped: {error}"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::{Context, Wake, Waker};

    use super::*;

    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[tokio::test]
    async fn the_caller_of_long_work_is_woken_at_each_step() {
        let (step, mut steps) = tokio::sync::mpsc::unbounded_channel::<()>();
        let mut work = Box::pin(spawn_long(async move {
            while steps.recv().await.is_some() {}
            Ok(())
        }));
        let wakes = Arc::new(Wakes(0.into()));
        let waker = Waker::from(Arc::clone(&wakes));
        for done in 1..=3 {
            assert!(work.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            step.send(()).unwrap();
            tokio::task::yield_now().await;
            assert_eq!(wakes.0.load(Relaxed), done);
        }
    }
}
