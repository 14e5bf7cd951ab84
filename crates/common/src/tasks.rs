//! Joins tasks, turning their panics into errors, and runs deep recursion on a large stack.

use std::collections::BTreeMap;

use datafusion::common::runtime::SpawnedTask;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::task::{JoinError, JoinHandle};

use crate::{Error, Result};

/// Waits for a task that is aborted if the wait is dropped.
pub async fn join<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.await.map_err(join_error)?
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

/// Runs `work` on a 64 MiB stack, allocating one if the thread's is smaller. Planning recurses as deep
/// as a statement nests. Only the pages that are touched take memory.
pub fn on_deep_stack<F: Future>(work: F) -> impl Future<Output = F::Output> {
    const BYTES: usize = 64 << 20;
    let mut work = Box::pin(work);
    // Allocate a little extra, so that a nested call does not allocate another stack.
    std::future::poll_fn(move |context| {
        stacker::maybe_grow(BYTES, BYTES + BYTES / 8, || work.as_mut().poll(context))
    })
}

fn join_error(error: JoinError) -> Error {
    Error::internal(format!("a task stopped: {error}"))
}
