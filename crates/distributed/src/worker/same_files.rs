//! A worker finds a source by its path, with its own mounts and store settings, and might find another.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::{ObjectMeta, ObjectStoreExt};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_insert_new::hooks::workers::worker_failed;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};

use crate::plan::scan_of;

const LOOKS_AT_ONCE: usize = 16;
/// A listing and a look at one object may round its time differently.
const TIME_SLACK_MILLISECONDS: i64 = 1000;

/// Looks at one partition's share of the files that `plan` reads.
pub fn require_same_files(
    plan: &Arc<dyn ExecutionPlan>,
    partition: usize,
    runtime: Arc<RuntimeEnv>,
) -> BoxFuture<'static, Result<()>> {
    let share =
        listed_files(plan).into_iter().skip(partition).step_by(plan.output_partitioning().partition_count());
    let looks =
        stream::iter(share).map(move |(store, listed)| require_same(Arc::clone(&runtime), store, listed));
    looks.buffer_unordered(LOOKS_AT_ONCE).try_for_each(future::ok).boxed()
}

fn listed_files(plan: &Arc<dyn ExecutionPlan>) -> Vec<(ObjectStoreUrl, ObjectMeta)> {
    let Some(scan) = scan_of(plan.as_ref()) else {
        return plan.children().into_iter().flat_map(listed_files).collect();
    };
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    files.map(|file| (scan.object_store_url.clone(), file.object_meta.clone())).collect()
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
