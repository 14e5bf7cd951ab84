//! `insert-new serve` and `insert-new worker`. Each runs until Ctrl-C or SIGTERM.

use std::fmt::Display;
use std::io::{self, Write};

use insert_new_server::Server;

use crate::arguments::{Errors, ServeArguments, WorkerArguments};
use crate::failure::Failure;
use crate::session::{Warnings, local_session, memory_pool, runtime_env};
use crate::{resources, terminal};

pub fn serve(arguments: &ServeArguments) -> Result<(), Failure> {
    if arguments.errors == Errors::Json {
        terminal::use_json();
    }
    Warnings::install();
    let options = arguments.options()?;
    let runtime = resources::runtime().map_err(Failure::cannot_start)?;
    let context = local_session(memory_pool(arguments.memory_limit), None, &arguments.allowed())
        .map_err(Failure::cannot_start)?;
    let served = runtime.block_on(async {
        let stopped = stop_signal().map_err(Failure::cannot_start)?;
        let server = Server::bind(context, options).await.map_err(Failure::cannot_start)?;
        announce(server.url().map_err(Failure::cannot_start)?)?;
        server.run(stopped).await;
        Ok(())
    });
    // A thread that is stuck on a dead disk must not keep the process.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    served
}

pub fn work(arguments: &WorkerArguments) -> Result<(), Failure> {
    Warnings::install();
    let runtime = resources::runtime().map_err(Failure::cannot_start)?;
    let worker = arguments
        .worker()?
        .runtime_env(runtime_env(memory_pool(arguments.memory_limit)).map_err(Failure::cannot_start)?);
    runtime.block_on(async {
            let stopped = stop_signal().map_err(Failure::cannot_start)?;
            let running = worker.listen(&arguments.listen).await.map_err(Failure::cannot_start)?;
            announce(running.address())?;
            tokio::select! {
                () = stopped => Ok(()),
                ended = running.wait() => ended.map_err(|error| Failure::Refused(format!("the worker failed: {error}"))),
            }
        })
}

fn announce(address: impl Display) -> Result<(), Failure> {
    let written = writeln!(io::stdout(), "{address}").and_then(|()| io::stdout().flush());
    written.map_err(|error| Failure::Output { error, committed: None })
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
