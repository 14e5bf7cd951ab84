//! Runs statements, however they are given.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::ScalarValue;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion_file_readers::PipeRounds;
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, WriteOutcome};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Runtime;

use crate::arguments::Arguments;
use crate::catalog;
use crate::diagnosis::diagnose;
use crate::failure::Failure;
use crate::interruption::Effect;
use crate::notices::{self, IndexAdvice};
use crate::output::{Layout, PrintError, print};
use crate::progress::{Bar, Progress};
use crate::resources;
use crate::rounds::run_with_retries;
use crate::script::Statement;
use crate::session::{Warnings, of_arguments};
use crate::signals::Signals;
use crate::terminal::say;

pub struct Shell {
    pub context: SessionContext,
    pub layout: Layout,
    pub shows_timing: bool,
    /// How many `\i` are under way.
    pub open_includes: usize,
    pub signals: Arc<Signals>,
    /// Set under `--every`.
    pub rounds: Option<PipeRounds>,
    params: HashMap<String, ScalarValue>,
    progress: Arc<Progress>,
    advice: RefCell<IndexAdvice>,
    pub runtime: Runtime,
}

impl Shell {
    pub fn new(arguments: &Arguments) -> Result<Self, Failure> {
        let runtime = resources::runtime().map_err(Failure::cannot_start)?;
        let signals = Signals::listen(&runtime).map_err(Failure::cannot_start)?;
        Warnings::install();
        let params =
            arguments.params.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        let progress = Arc::<Progress>::default();
        let rounds = arguments.every.map(|_| PipeRounds::default());
        let context = of_arguments(arguments, Arc::clone(&progress), rounds.clone())?;
        let state = context.state_weak_ref();
        signals.before_exit(move || {
            state.upgrade().into_iter().for_each(|state| remove_spill_folders(state.read().runtime_env()));
        });
        let layout = Layout { format: arguments.format, max_rows: 40 };
        Ok(Self {
            context,
            layout,
            shows_timing: false,
            open_includes: 0,
            signals,
            rounds,
            params,
            progress,
            advice: RefCell::default(),
            runtime,
        })
    }

    /// Ends the session without waiting for what a cancelled statement left behind, such as a read that never returns.
    pub fn close(self) {
        remove_spill_folders(&self.context.runtime_env());
        std::mem::forget(self.runtime);
    }

    /// Runs one statement, and prints its result. `script` names the file that it came from.
    pub fn run(&self, statement: &Statement, script: Option<&str>) -> Result<(), Failure> {
        match &self.rounds {
            Some(pipes) => run_with_retries(self, pipes, statement, script),
            None => self.run_once(statement, script),
        }
    }

    pub fn run_once(&self, statement: &Statement, script: Option<&str>) -> Result<(), Failure> {
        let started = Instant::now();
        let mut is_silent = false;
        self.supervise(statement, script, async |stop, bar, committed| {
            let run = self.context.run_sql(&statement.text).params(self.params.clone());
            let results = run.cancel_on(stop).execute().await?;
            *committed =
                results.write_outcome().filter(|write| write.committed).and_then(|write| write.version);
            is_silent = self.rounds.is_some() && results.write_outcome().is_some_and(is_idle);
            if is_silent {
                return Ok(());
            }
            if let Some(outcome) = results.outcome() {
                let keys_read = self.progress.work().keys_checked;
                let advice = self.advice.borrow_mut().after_load(outcome, started.elapsed(), keys_read);
                notices::after_load(outcome).chain(advice).for_each(|notice| say(&notice));
            }
            print(results.schema(), results, self.layout, bar).await
        })?;
        if self.shows_timing && !is_silent {
            say(&format!("Time: {:.3} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    /// Runs `work` under a progress bar, and explains how it failed. It is given a future that
    /// completes when it should stop, the bar, and a place for the version that it commits.
    pub fn supervise(
        &self,
        statement: &Statement,
        script: Option<&str>,
        work: impl AsyncFnOnce(BoxFuture<'static, ()>, &mut Bar, &mut Option<u64>) -> Result<(), PrintError>,
    ) -> Result<(), Failure> {
        let stop = self
            .signals
            .begin()
            .map_err(|signal| Failure::Interrupted { signal, effect: Effect::Nothing })?;
        self.progress.reset();
        let mut bar = Bar::start(&self.progress);
        let mut committed = None;
        let result = self.runtime.block_on(work(stop.boxed(), &mut bar, &mut committed));
        bar.stop();
        self.progress.reset();
        let interrupted = |signal, has_finished| Failure::Interrupted {
            signal,
            effect: Effect::of(&statement.text, committed, has_finished),
        };
        Err(match (result, self.signals.end()) {
            (Ok(()), None) => return Ok(()),
            (Ok(()), Some(signal)) => interrupted(signal, true),
            (Err(PrintError::Statement(Error::Cancelled | Error::AfterCommit { .. })), Some(signal)) => {
                interrupted(signal, false)
            }
            (Err(PrintError::Output(error)), _) => Failure::Output { error, committed },
            (Err(PrintError::Statement(error)), signal) => {
                let tables = || self.runtime.block_on(catalog::table_names(&self.context));
                let diagnosis = diagnose(&error, statement, script, tables);
                self.signals.postpone(signal);
                Failure::Statement { diagnosis, error: error.into() }
            }
        })
    }
}

/// Whether a statement that writes found nothing to do.
fn is_idle(outcome: &WriteOutcome) -> bool {
    let has = |count| outcome.counts.get(count).is_some_and(|&rows| rows > 0);
    !(outcome.committed || has("inserted") || has("quarantined"))
}

fn remove_spill_folders(runtime: &RuntimeEnv) {
    runtime
        .disk_manager
        .temp_dir_paths()
        .into_iter()
        .for_each(|folder| drop(std::fs::remove_dir_all(folder)));
}
