//! Checks that a worker sees the files that the coordinator listed: its mounts and store settings may differ.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::{ObjectMeta, ObjectStoreExt};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::protocol::worker_failed;

const CONCURRENT_REQUESTS: usize = 16;
/// A listing and a HEAD request may round an object's time differently.
const TIME_SLACK_MILLISECONDS: i64 = 1000;

pub fn require_listed(
    files: Vec<(ObjectStoreUrl, ObjectMeta)>,
    runtime: Arc<RuntimeEnv>,
) -> BoxFuture<'static, Result<()>> {
    let look = move |(store, file)| require_same(Arc::clone(&runtime), store, file);
    stream::iter(files).map(look).buffer_unordered(CONCURRENT_REQUESTS).try_for_each(future::ok).boxed()
}

async fn require_same(runtime: Arc<RuntimeEnv>, store: ObjectStoreUrl, listed: ObjectMeta) -> Result<()> {
    let here = runtime.object_store(store)?.head(&listed.location).await?;
    let apart = (here.last_modified - listed.last_modified).num_milliseconds().abs();
    // A scan that was not planned from a listing knows no time.
    if here.size == listed.size && (apart <= TIME_SLACK_MILLISECONDS || listed.last_modified.timestamp() == 0)
    {
        return Ok(());
    }
    let problem = format!(
        "sees another file at '{}' than the coordinator listed; if it has not just changed, give both \
         the same mount or the same store settings",
        listed.location
    );
    Err(worker_failed(problem, false))
}
