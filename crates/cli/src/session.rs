//! The DataFusion session that the command line asks for.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_delta_sql::DeltaSqlExt;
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

pub fn session(
    arguments: &Arguments,
    progress: Arc<Progress>,
    rounds: Option<PipeRounds>,
) -> Result<SessionContext, Failure> {
    let context = local_session(arguments, progress).map_err(Failure::cannot_start)?;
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

pub fn runtime_env(memory_limit: Option<usize>) -> datafusion::error::Result<Arc<RuntimeEnv>> {
    let pool = FairSpillPool::new(memory_limit.unwrap_or_else(default_memory_limit));
    // A cached listing would hide the files that arrive in a folder between two statements.
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).with_object_list_cache_limit(0).build_arc()
}

fn local_session(
    arguments: &Arguments,
    progress: Arc<Progress>,
) -> datafusion::error::Result<SessionContext> {
    let mut config =
        SessionConfig::new().with_information_schema(true).with_target_partitions(resources::cores());
    install::<dyn PlanObserver>(&mut config, progress);
    config.options_mut().sql_parser.collect_spans = true;
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime_env(arguments.memory_limit)?)
        .with_default_features()
        .with_insert_new()
        .build();
    if let Some(warehouse) = &arguments.warehouse {
        state.config_mut().options_mut().set("insert_new.warehouse", warehouse)?;
    }
    let allowed = arguments.allow_destructive.iter().map(|&kind| kind.into());
    Ok(SessionContext::new_with_state(state)
        .with_statement_limits(StatementLimits::MAX)?
        .with_delta_sql(allowed))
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
pub struct Warnings;

impl Warnings {
    pub fn install() {
        if log::set_logger(&Self).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
    }
}

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        let ours = ["datafusion_insert_new", "datafusion_delta_sql", "datafusion_file_readers"];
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
