//! Installs the readers in a session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::extension::{FileQuery, FileReaders, Guess, install};
use datafusion_insert_new::{Result, SessionContextExt};

use crate::input::Pipes;
use crate::query::{Sources, plan_typed};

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
        add_readers(self, Pipes::new(false))
    }

    fn with_standard_input(self) -> Self {
        add_readers(self, Pipes::new(true))
    }
}

fn add_readers(context: SessionContext, pipes: Pipes) -> SessionContext {
    let context = context.with_insert_new();
    install::<dyn FileReaders>(context.state_ref().write().config_mut(), Arc::new(Readers { pipes }));
    context
}

struct Readers {
    pipes: Pipes,
}

#[async_trait]
impl FileReaders for Readers {
    fn is_pipe(&self, path: &str) -> bool {
        Pipes::is_pipe(path)
    }

    async fn plan(&self, mut query: FileQuery<'_>) -> Result<(LogicalPlan, Vec<Guess>)> {
        let sources = Sources::open(&mut query, &self.pipes).await?;
        match query.destination.filter(|_| !sources.files.is_empty()) {
            Some(destination) => plan_typed(&sources, query.statement, &destination.await?).await,
            None => Ok((sources.plan(query.statement, &[]).await?, Vec::new())),
        }
    }
}
