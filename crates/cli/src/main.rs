//! The `insert-new` command: a SQL shell that loads facts into Delta Lake.

mod arguments;
mod failure;
mod output;
mod repl;
mod script;
mod shell;
mod signals;

use std::io::{BufRead, IsTerminal};
use std::process::ExitCode;

use crate::arguments::Arguments;
use crate::failure::Failure;
use crate::script::Splitter;
use crate::shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning recurses as deep as a statement nests. Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run_command) {
        Ok(thread) => thread.join().unwrap_or(ExitCode::FAILURE),
        Err(_) => run_command(),
    }
}

fn run_command() -> ExitCode {
    match run(Arguments::from_command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            ExitCode::from(failure.status())
        }
    }
}

fn run(arguments: Arguments) -> Result<(), Failure> {
    // Every script is read first, so that a wrong path runs nothing.
    let scripts = arguments.scripts.iter().map(|script| script.read()).collect::<Result<Vec<_>, _>>()?;
    let shell = Shell::new(&arguments)?;
    if !scripts.is_empty() {
        return scripts
            .iter()
            .try_for_each(|(name, text)| run_script(&shell, name.as_deref(), text.as_bytes()));
    }
    match std::io::stdin().is_terminal() {
        true => repl::run(&shell),
        false => run_script(&shell, None, std::io::stdin().lock()),
    }
}

/// Runs each statement as soon as its last line has arrived, and stops at the first error.
fn run_script(shell: &Shell, name: Option<&str>, mut input: impl BufRead) -> Result<(), Failure> {
    let (mut splitter, mut line) = (Splitter::default(), String::new());
    while input
        .read_line(&mut line)
        .map_err(|error| Failure::Usage(format!("cannot read standard input: {error}")))?
        > 0
    {
        splitter.push(&line).into_iter().try_for_each(|statement| shell.run(statement, name))?;
        line.clear();
    }
    splitter.finish().into_iter().try_for_each(|statement| shell.run(statement, name))
}
