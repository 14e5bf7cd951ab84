//! Runs both passes on remote workers. Only a Parquet file is ever split between them.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::object_store::ObjectMeta;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{installed, leave_out_worker};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use insert_new_common::divide::assign_whole;
use insert_new_common::memory::MemoryShare;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::exec::{FilePart, FileScanExec};
use crate::format::Format;
use crate::input::{Input, chunk_concurrency};
use crate::options::Options;
use crate::profile::{FileProfile, profile_locally};

/// A session's workers, as the first pass needs them.
#[async_trait]
pub trait RemoteProfiler: Send + Sync {
    /// How many workers should share files of so many `bytes`. `None` if it does not pay.
    fn workers_for(&self, state: &SessionState, bytes: u64) -> Option<usize>;

    /// Has each worker run [`profile`] on its `work`.
    async fn profile(&self, state: &SessionState, work: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;
}

/// `None` if one of them is a pipe.
fn sizes<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Option<Vec<u64>> {
    inputs.into_iter().map(Input::shared_size).collect()
}

/// Runs the first pass, on workers if the statement has some and the files are large enough.
pub async fn profile_all(
    state: &SessionState,
    inputs: Vec<Input>,
    format: Format,
    options: &Arc<Options>,
) -> Result<Vec<Arc<FileProfile>>> {
    let profiler = installed::<dyn RemoteProfiler>(state.config())
        .filter(|_| options.may_use_workers && format.is_text());
    let work = |files: Vec<usize>| {
        to_bytes(&(files.into_iter().map(|file| &inputs[file]).collect_vec(), format, options))
    };
    let mut state = Cow::Borrowed(state);
    let replies = loop {
        let remote = profiler.as_ref().zip(sizes(&inputs)).and_then(|(profiler, sizes)| {
            Some((profiler.workers_for(&state, sizes.iter().sum())?, profiler, sizes))
        });
        let Some((workers, profiler, sizes)) = remote else {
            return profile_locally(inputs, format, options, state.runtime_env()).await;
        };
        let work = assign_whole(&sizes, workers).into_iter().map(work).try_collect()?;
        match profiler.profile(&state, work).await {
            Ok(replies) => break replies,
            Err(error) => leave_out_worker(state.to_mut(), error)?,
        }
    };
    let profiles: Vec<Vec<FileProfile>> = replies.iter().map(|reply| from_bytes(reply)).try_collect()?;
    Ok(profiles
        .into_iter()
        .flatten()
        .zip(inputs)
        .map(|(profile, input)| Arc::new(FileProfile { input, ..profile }))
        .collect())
}

pub async fn profile(work: &[u8], context: &TaskContext) -> Result<Vec<u8>> {
    let (mut inputs, format, options): (Vec<Input>, Format, Options) = from_bytes(work)?;
    inputs.iter_mut().try_for_each(|input| input.connect(context))?;
    let runtime = context.runtime_env();
    let concurrency = chunk_concurrency(context.session_config(), &MemoryShare::for_scans(&runtime));
    to_bytes(&profile_locally(inputs, format, &Arc::new(Options { concurrency, ..options }), &runtime).await?)
}

pub fn bytes_of(node: &dyn ExecutionPlan) -> Option<u64> {
    Some(sizes(node.downcast_ref::<FileScanExec>()?.parts.iter().map(|part| &part.plan.input))?.iter().sum())
}

/// The filter that prunes a scan of files.
pub fn filter_of(node: &dyn ExecutionPlan) -> Option<&Arc<dyn PhysicalExpr>> {
    node.downcast_ref::<FileScanExec>()?.filter.as_ref()
}

/// `None` unless `node` scans files that other machines can read.
pub fn divide(node: &dyn ExecutionPlan, count: usize) -> Option<Vec<Vec<u8>>> {
    bytes_of(node)?;
    let scan = node.downcast_ref::<FileScanExec>()?;
    scan.divide(count).into_iter().map(|parts| to_bytes(&(scan.format, node.schema(), parts)).ok()).collect()
}

/// The Parquet and Arrow files of one part, for a worker to compare with its own.
pub fn columnar_files(work: &[u8]) -> Result<Vec<(ObjectStoreUrl, ObjectMeta)>> {
    let (format, _, parts): (Format, SchemaRef, Vec<FilePart>) = from_bytes(work)?;
    parts
        .iter()
        .filter(|_| !format.is_text())
        .filter_map(|part| part.plan.input.as_listed().transpose())
        .collect()
}

/// Reads one of the parts that [`divide`] gave. `filter` is made for the scan's schema.
pub fn read(
    work: &[u8],
    filter: impl FnOnce(&Schema) -> Result<Option<Arc<dyn PhysicalExpr>>>,
    context: Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let (format, schema, mut parts): (Format, SchemaRef, Vec<FilePart>) = from_bytes(work)?;
    for plan in parts.iter_mut().filter_map(|part| Arc::get_mut(&mut part.plan)) {
        if !format.is_text() {
            plan.input.forget_local_tag();
        }
        plan.input.connect(&context)?;
    }
    let filter = filter(&schema)?;
    let scan = FileScanExec::new(format, schema, parts, 1);
    Ok(scan.with_filter(filter).execute(0, context)?.err_into().boxed())
}

/// MessagePack, because the statistics may hold NaN or infinity, which JSON lacks.
fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec(value).map_err(|error| DataFusionError::External(error.into()))?)
}

fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(rmp_serde::from_slice(bytes).map_err(|error| DataFusionError::External(error.into()))?)
}
