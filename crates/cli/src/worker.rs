//! `insert-new worker`.

use std::io::{self, Write};

use datafusion_insert_new_distributed::RunningWorker;

use crate::arguments::WorkerArguments;
use crate::failure::Failure;
use crate::resources;
use crate::session::{Warnings, memory_pool, runtime_env};

/// Runs until Ctrl-C or SIGTERM.
pub fn serve(arguments: &WorkerArguments) -> Result<(), Failure> {
    Warnings::install();
    let runtime = resources::runtime().map_err(Failure::cannot_start)?;
    let worker = arguments
        .worker()?
        .runtime_env(runtime_env(memory_pool(arguments.memory_limit)).map_err(Failure::cannot_start)?);
    runtime.block_on(async {
            let stopped = stop_signal().map_err(Failure::cannot_start)?;
            let running = worker.listen(&arguments.listen).await.map_err(Failure::cannot_start)?;
            announce(&running).map_err(|error| Failure::Output { error, committed: None })?;
            tokio::select! {
                () = stopped => Ok(()),
                ended = running.wait() => ended.map_err(|error| Failure::Refused(format!("the worker failed: {error}"))),
            }
        })
}

fn announce(worker: &RunningWorker) -> io::Result<()> {
    writeln!(io::stdout(), "{}", worker.address())?;
    io::stdout().flush()
}

/// Signals are caught from the call on, so that the spill folder is always removed.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
