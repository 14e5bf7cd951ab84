//! Installs the readers in a session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::extension::{FileQuery, FileReaders, Guess, install, installed};
use datafusion_insert_new::{Result, SessionContextExt};

use crate::input::Pipes;
use crate::json_functions::register_json_functions;
use crate::query::{Inputs, plan};
use crate::rounds::PipeRounds;
use crate::table::FileTable;

/// Adds the readers to a [`SessionContext`]. Only this crate can implement it, so it may gain methods.
pub trait FileReadersExt: SessionContextExt {
    /// Installs the readers and `INSERT NEW`, for [`run_sql`](SessionContextExt::run_sql). They serve
    /// `FROM 'file.csv'`, folders, patterns, `new_files(..)`, and `read_csv(..)` and its kin. The session also gets `->`, `->>`
    /// and the `json_` functions.
    #[must_use]
    fn with_file_readers(self) -> Self;

    /// Like [`with_file_readers`](Self::with_file_readers), and lets `FROM '-'` and `FROM '/dev/stdin'`
    /// read the process's standard input. It is read once, and kept for the session's later statements.
    #[must_use]
    fn with_standard_input(self) -> Self;
}

impl FileReadersExt for SessionContext {
    fn with_file_readers(self) -> Self {
        add_readers(self, Pipes::new(false), None)
    }

    fn with_standard_input(self) -> Self {
        add_readers(self, Pipes::new(true), None)
    }
}

/// Installs readers that take standard input and named pipes a round at a time.
pub fn with_pipe_rounds(context: SessionContext, rounds: PipeRounds) -> SessionContext {
    add_readers(context, Pipes::new(true), Some(rounds))
}

fn add_readers(context: SessionContext, pipes: Pipes, rounds: Option<PipeRounds>) -> SessionContext {
    let context = context.with_insert_new();
    let shared = context.state_ref();
    let mut state = shared.write();
    if installed::<dyn FileReaders>(state.config()).is_none() {
        // Only other kinds of registry can fail.
        drop(register_json_functions(&mut state));
    }
    install::<dyn FileReaders>(
        state.config_mut(),
        Arc::new(Readers(Inputs { pipes, rounds, segments: Default::default() })),
    );
    context
}

struct Readers(Inputs);

#[async_trait]
impl FileReaders for Readers {
    fn is_pipe(&self, path: &str) -> bool {
        Pipes::is_pipe(path)
    }

    fn owns(&self, table: &dyn TableProvider) -> bool {
        table.is::<FileTable>()
    }

    async fn plan(&self, query: FileQuery<'_>) -> Result<(LogicalPlan, Vec<Guess>)> {
        plan(query, &self.0).await
    }
}
