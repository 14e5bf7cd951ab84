//! The `insert-new` command: a SQL shell that loads facts into Delta Lake.

mod arguments;
mod catalog;
mod commands;
mod diagnosis;
mod failure;
mod keywords;
mod notices;
mod output;
mod progress;
mod repl;
mod resources;
mod rounds;
mod script;
mod session;
mod shell;
mod signals;
mod terminal;
mod tty;
mod worker;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use crate::arguments::{Arguments, Errors, Role, completion_script};
use crate::commands::Flow;
use crate::failure::Failure;
use crate::script::Script;
use crate::shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match std::thread::Builder::new().stack_size(resources::STACK_BYTES).spawn(run_command) {
        Ok(thread) => {
            tty::leave_ctrl_z_to_editor();
            thread.join().unwrap_or(ExitCode::FAILURE)
        }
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
    if arguments.errors == Errors::Json {
        terminal::use_json();
    }
    if let Some(shell) = arguments.completions {
        let written = io::stdout().write_all(&completion_script(shell));
        return written.map_err(|error| Failure::Output { error, committed: None });
    }
    if let Some(Role::Worker(worker)) = &arguments.role {
        return worker::serve(worker);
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
