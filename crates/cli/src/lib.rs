//! The `insert-new` command: a SQL shell that loads facts into Delta Lake.
//!
//! It is a library so that the Python package can run it, and can open the same session. Nothing here is stable API.

mod arguments;
#[doc(hidden)]
pub mod catalog;
mod commands;
#[doc(hidden)]
pub mod diagnosis;
mod failure;
#[doc(hidden)]
pub mod interruption;
mod keywords;
mod notices;
mod output;
mod progress;
mod repl;
#[doc(hidden)]
pub mod resources;
mod roles;
mod rounds;
#[doc(hidden)]
pub mod script;
#[doc(hidden)]
pub mod session;
mod shell;
mod signals;
mod terminal;
mod tty;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

pub use crate::arguments::parse_size;
use crate::arguments::{Arguments, Errors, Role, completion_script};
use crate::commands::Flow;
use crate::failure::Failure;
use crate::script::Script;
use crate::shell::Shell;

/// Runs the command, and gives its exit status. The first of `words` is the program's name.
pub fn run_command(words: Vec<OsString>) -> u8 {
    resources::limit_malloc_arenas();
    let run_and_report = || {
        let result = run(Arguments::from_command_line(&words));
        // Rust flushes at exit only where it owns `main`.
        drop(io::stdout().flush());
        result.inspect_err(Failure::report).map_or_else(|failure| failure.status(), |()| 0)
    };
    std::thread::scope(|scope| {
        match std::thread::Builder::new()
            .stack_size(resources::STACK_BYTES)
            .spawn_scoped(scope, run_and_report)
        {
            Ok(thread) => {
                tty::leave_ctrl_z_to_editor();
                thread.join().unwrap_or(1)
            }
            Err(_) => run_and_report(),
        }
    })
}

fn run(arguments: Arguments) -> Result<(), Failure> {
    if arguments.errors == Errors::Json {
        terminal::use_json();
    }
    if let Some(shell) = arguments.completions {
        let written = io::stdout().write_all(&completion_script(shell));
        return written.map_err(|error| Failure::Output { error, committed: None });
    }
    match &arguments.role {
        Some(Role::Serve(server)) => return roles::serve(server),
        Some(Role::Worker(worker)) => return roles::work(worker),
        None => {}
    }
    let scripts = arguments.scripts()?;
    let mut shell = Shell::new(&arguments)?;
    let result = match arguments.every {
        Some(interval) => rounds::repeat(&mut shell, scripts, interval),
        None => run_scripts(&mut shell, scripts),
    };
    shell.close();
    result
}

fn run_scripts(shell: &mut Shell, mut scripts: Vec<Script>) -> Result<(), Failure> {
    if scripts.is_empty() {
        if io::stdin().is_terminal() {
            return repl::run(shell);
        }
        scripts.push(Script::of_standard_input());
    }
    for script in scripts {
        if commands::run_script(shell, script)? == Flow::Quit {
            break;
        }
    }
    Ok(())
}
