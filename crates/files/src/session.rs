//! Installs the readers in a session, and decides which files are theirs.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::hooks::{self, FileReaders, FileRequest, FileSource};
use datafusion_insert_new::{Result, SessionContextExt};
use futures::stream::BoxStream;

use crate::file_set::Origin;
use crate::format::Format;
use crate::input::{Input, Pipes};
use crate::options::Options;
use crate::source::Source;
use crate::workers;

/// Adds the readers to a [`SessionContext`]. Only this crate can implement it, so it may gain methods.
pub trait FileReadersExt: SessionContextExt {
    /// Installs the readers and `INSERT NEW`, for [`run_sql`](SessionContextExt::run_sql). They serve
    /// `FROM 'file.csv'`, folders, patterns, `read_csv(..)` and `read_json(..)`.
    #[must_use]
    fn with_file_readers(self) -> Self;

    /// Like [`with_file_readers`](Self::with_file_readers), and lets `FROM '-'` and `FROM '/dev/stdin'`
    /// read the process's standard input. It is read once, and kept for the session's later statements.
    #[must_use]
    fn with_standard_input(self) -> Self;
}

impl FileReadersExt for SessionContext {
    fn with_file_readers(self) -> Self {
        install(self, Pipes::new(false))
    }

    fn with_standard_input(self) -> Self {
        install(self, Pipes::new(true))
    }
}

fn install(context: SessionContext, pipes: Pipes) -> SessionContext {
    let context = context.with_insert_new();
    hooks::install_readers(context.state_ref().write().config_mut(), Readers { pipes });
    context
}

struct Readers {
    pipes: Pipes,
}

#[async_trait]
impl FileReaders for Readers {
    fn functions(&self) -> &'static [&'static str] {
        const NAMES: [&str; 2] = [Format::Csv.function(), Format::Json.function()];
        &NAMES
    }

    fn is_pipe(&self, path: &str) -> bool {
        Pipes::is_pipe(path)
    }

    async fn open(
        &self,
        state: &SessionState,
        request: FileRequest<'_>,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        let called = request.call.map(|call| Format::of_function(&call.function));
        let options = match request.call.zip(called) {
            Some((call, format)) => Options::parse(state, format, &call.options)?,
            None => Options::new(state)?,
        };
        let (origin, format) = match request.listing {
            Some(listing) => {
                match called.map_or_else(|| Format::of_files(listing), |format| Ok(Some(format)))? {
                    Some(format) => (Origin::Listed(Box::new(listing.clone())), format),
                    None => return Ok(None),
                }
            }
            None => {
                let input = Input::piped(request.path, self.pipes.drain(state, request.path).await?);
                let format = match called {
                    Some(format) => format,
                    None => Format::of_content(&input).await?,
                };
                (Origin::One(Box::new(input)), format)
            }
        };
        Ok(Some(Arc::new(Source::open(state, origin, format, options, request.spellings).await?)))
    }

    fn bytes_of(&self, node: &dyn ExecutionPlan) -> Option<u64> {
        workers::bytes_of(node)
    }

    fn divide(&self, node: &dyn ExecutionPlan, parts: usize) -> Option<Vec<Vec<u8>>> {
        workers::divide(node, parts)
    }

    fn read(
        &self,
        work: &[u8],
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        workers::read(work, context)
    }

    async fn survey(&self, work: &[u8], context: &TaskContext) -> Result<Vec<u8>> {
        workers::profile(work, context).await
    }
}
