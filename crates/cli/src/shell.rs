//! The session behind every way of giving statements.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_delta_sql::DeltaSqlExt;
use datafusion_file_readers::FileReadersExt;
use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::runtime::{Builder, Runtime};

use crate::arguments::Arguments;
use crate::failure::{Failure, say};
use crate::output::{Format, PrintError, print};
use crate::script::{Statement, writes_unwatched};
use crate::signals::Signals;

pub struct Shell {
    context: SessionContext,
    params: HashMap<String, ScalarValue>,
    format: Format,
    signals: Arc<Signals>,
    runtime: Runtime,
}

impl Shell {
    pub fn new(arguments: &Arguments) -> Result<Self, Failure> {
        let cannot_start = |error: &dyn std::error::Error| Failure::Usage(format!("cannot start: {error}"));
        let runtime = Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(crate::STACK_BYTES)
            .build()
            .map_err(|error| cannot_start(&error))?;
        let signals = Signals::listen(&runtime).map_err(|error| cannot_start(&error))?;
        if log::set_logger(&Warnings).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
        let params =
            arguments.params.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        let context = session(arguments).map_err(|error| cannot_start(&error))?;
        Ok(Self { context, params, format: arguments.format, signals, runtime })
    }

    /// Runs one statement and prints its result. `script` names the file that it came from.
    pub fn run(&self, statement: Statement, script: Option<&str>) -> Result<(), Failure> {
        let run =
            self.context.run_sql(&statement.text).params(self.params.clone()).cancel_on(self.signals.begin());
        let mut committed = None;
        let result = self.runtime.block_on(async {
            let results = run.execute().await?;
            if let Some(outcome) = results.outcome() {
                committed = outcome.version.filter(|_| outcome.committed);
                if outcome.created {
                    say(&format!("Created the Delta table {}", outcome.table));
                }
            }
            print(results, self.format).await
        });
        match (result, self.signals.end()) {
            (Ok(()), None) => Ok(()),
            (
                Ok(()) | Err(PrintError::Statement(Error::Cancelled | Error::AfterCommit { .. })),
                Some(signal),
            ) => Err(Failure::Interrupted {
                signal,
                committed,
                may_have_written: writes_unwatched(&statement.text),
            }),
            (Err(PrintError::Output(error)), _) => Err(Failure::Output { error, committed }),
            (Err(PrintError::Statement(error)), _) => {
                Err(Failure::Statement { error: error.into(), statement, script: script.map(Into::into) })
            }
        }
    }
}

fn session(arguments: &Arguments) -> datafusion::error::Result<SessionContext> {
    let pool = FairSpillPool::new(arguments.memory_limit.unwrap_or_else(default_memory_limit));
    // A cached listing would hide the files that arrive in a folder between two statements.
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).with_object_list_cache_limit(0);
    let mut state = SessionStateBuilder::new()
        .with_config(SessionConfig::new().with_information_schema(true))
        .with_runtime_env(runtime.build_arc()?)
        .with_default_features()
        .with_insert_new()
        .build();
    if let Some(warehouse) = &arguments.warehouse {
        state.config_mut().options_mut().set("insert_new.warehouse", warehouse)?;
    }
    let allowed = arguments.allow_destructive.iter().map(|&kind| kind.into());
    let context = SessionContext::new_with_state(state).with_delta_sql(allowed);
    Ok(if arguments.scripts.is_empty() { context.with_file_readers() } else { context.with_standard_input() })
}

/// The rest is left for what the pool does not count, such as the allocator's slack.
fn default_memory_limit() -> usize {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let known =
        system.cgroup_limits().map(|limits| limits.total_memory).into_iter().chain([system.total_memory()]);
    known.filter(|&bytes| bytes > 0).min().map_or(usize::MAX, |bytes| (bytes / 10 * 6) as usize)
}

/// Prints the library's warnings. Other crates' logs may hold URLs with credentials.
struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        let ours = ["datafusion_insert_new", "datafusion_delta_sql", "datafusion_file_readers"];
        ours.iter().any(|name| metadata.target().starts_with(name))
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            say(&format!("warning: {}", record.args()));
        }
    }

    fn flush(&self) {}
}
