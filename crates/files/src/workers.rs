//! Runs both passes on remote workers. A file is never split between workers.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::installed;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use insert_new_common::divide::assign_whole;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::exec::FileScanExec;
use crate::format::Format;
use crate::input::Input;
use crate::options::{Options, chunk_concurrency};
use crate::plan::FilePlan;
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
) -> Result<Arc<[FileProfile]>> {
    let profiler = installed::<dyn RemoteProfiler>(state.config()).filter(|_| options.may_use_workers);
    let remote = profiler.zip(sizes(&inputs)).and_then(|(profiler, sizes)| {
        Some((profiler.workers_for(state, sizes.iter().sum())?, profiler, sizes))
    });
    let Some((workers, profiler, sizes)) = remote else {
        return profile_locally(inputs, format, options).await;
    };
    let work = |files: Vec<usize>| {
        to_bytes(&(files.into_iter().map(|file| &inputs[file]).collect_vec(), format, options))
    };
    let replies =
        profiler.profile(state, assign_whole(&sizes, workers).into_iter().map(work).try_collect()?).await?;
    let profiles: Vec<Vec<FileProfile>> = replies.iter().map(|reply| from_bytes(reply)).try_collect()?;
    Ok(profiles
        .into_iter()
        .flatten()
        .zip(inputs)
        .map(|(profile, input)| FileProfile { input, ..profile })
        .collect())
}

pub async fn profile(work: &[u8], context: &TaskContext) -> Result<Vec<u8>> {
    let (mut inputs, format, options): (Vec<Input>, Format, Options) = from_bytes(work)?;
    inputs.iter_mut().try_for_each(|input| input.connect(context))?;
    let options = Arc::new(Options { concurrency: chunk_concurrency(context.session_config()), ..options });
    to_bytes(&profile_locally(inputs, format, &options).await?)
}

pub fn bytes_of(node: &dyn ExecutionPlan) -> Option<u64> {
    Some(sizes(node.downcast_ref::<FileScanExec>()?.files.iter().map(|file| &file.input))?.iter().sum())
}

pub fn divide(node: &dyn ExecutionPlan, parts: usize) -> Option<Vec<Vec<u8>>> {
    let files = &node.downcast_ref::<FileScanExec>()?.files;
    let work = |part: Vec<usize>| {
        to_bytes(&(node.schema(), part.into_iter().map(|file| &files[file]).collect_vec())).ok()
    };
    assign_whole(&sizes(files.iter().map(|file| &file.input))?, parts).into_iter().map(work).collect()
}

pub fn read(work: &[u8], context: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let (schema, mut files): (SchemaRef, Vec<FilePlan>) = from_bytes(work)?;
    files.iter_mut().try_for_each(|file| file.input.connect(&context))?;
    let files = files.into_iter().map(Arc::new).collect();
    let concurrency = chunk_concurrency(context.session_config());
    Ok(FileScanExec::new(String::new(), schema, files, concurrency).execute(0, context)?.err_into().boxed())
}

/// MessagePack, because the statistics may hold NaN or infinity, which JSON lacks.
fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec(value).map_err(|error| DataFusionError::External(error.into()))?)
}

fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(rmp_serde::from_slice(bytes).map_err(|error| DataFusionError::External(error.into()))?)
}
