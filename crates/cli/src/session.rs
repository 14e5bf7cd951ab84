//! The DataFusion session of the command and of the Python package.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_file_readers::{FileReadersExt, PipeRounds, with_pipe_rounds};
use datafusion_insert_new::StatementLimits;
use datafusion_insert_new::extension::{PlanObserver, install};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new_distributed::WorkersExt;
use serde_json::json;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::arguments::Arguments;
use crate::failure::Failure;
use crate::progress::Progress;
use crate::resources;
use crate::terminal::{Level, report};

pub(crate) fn of_arguments(
    arguments: &Arguments,
    progress: Arc<Progress>,
    rounds: Option<PipeRounds>,
) -> Result<SessionContext, Failure> {
    let allowed = Vec::from_iter(arguments.allow_destructive.iter().map(|&kind| kind.into()));
    let context =
        local_session(memory_pool(arguments.memory_limit), arguments.warehouse.as_deref(), &allowed)
            .map_err(Failure::cannot_start)?;
    install::<dyn PlanObserver>(context.state_ref().write().config_mut(), progress);
    let context = match rounds {
        Some(rounds) => with_pipe_rounds(context, rounds),
        None if arguments.names_scripts() => context.with_standard_input(),
        None => context.with_file_readers(),
    };
    match arguments.workers.workers()? {
        Some(workers) => context.with_workers(workers).map_err(Failure::cannot_start),
        None => Ok(context),
    }
}

pub fn memory_pool(limit: Option<usize>) -> Arc<dyn MemoryPool> {
    Arc::new(FairSpillPool::new(limit.unwrap_or_else(default_memory_limit)))
}

pub(crate) fn runtime_env(pool: Arc<dyn MemoryPool>) -> datafusion::error::Result<Arc<RuntimeEnv>> {
    // A cached listing would hide the files that arrive in a folder between two statements.
    RuntimeEnvBuilder::new().with_memory_pool(pool).with_object_list_cache_limit(0).build_arc()
}

/// A session with every statement. The caller adds the file readers, since it knows who owns standard input.
pub fn local_session(
    pool: Arc<dyn MemoryPool>,
    warehouse: Option<&str>,
    allowed: &[Destructive],
) -> datafusion::error::Result<SessionContext> {
    let mut config =
        SessionConfig::new().with_information_schema(true).with_target_partitions(resources::cores());
    config.options_mut().sql_parser.collect_spans = true;
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime_env(pool)?)
        .with_default_features()
        .with_insert_new()
        .build();
    if let Some(warehouse) = warehouse {
        state.config_mut().options_mut().set("insert_new.warehouse", warehouse)?;
    }
    Ok(SessionContext::new_with_state(state)
        .with_statement_limits(StatementLimits::MAX)?
        .with_delta_sql(allowed.iter().copied()))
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
pub(crate) struct Warnings;

impl Warnings {
    pub fn install() {
        if log::set_logger(&Self).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
    }
}

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        let ours =
            ["datafusion_insert_new", "datafusion_delta_sql", "datafusion_file_readers", "insert_new_server"];
        ours.iter().any(|name| metadata.target().starts_with(name))
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let code = record.target().rsplit("::").next().unwrap_or_default();
            report(Level::Warning, &record.args().to_string(), json!({ "code": code }));
        }
    }

    fn flush(&self) {}
}
