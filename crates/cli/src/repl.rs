//! The interactive shell.

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use crate::failure::{Failure, say};
use crate::script::{Splitter, holds_secret};
use crate::shell::Shell;
use crate::signals::SIGINT;

const HISTORY_ENTRIES: usize = 10_000;

pub fn run(shell: &Shell) -> Result<(), Failure> {
    let broken = |error: ReadlineError| Failure::Usage(format!("cannot use the terminal: {error}"));
    // The prompt goes to the terminal itself, so that redirected output holds only results.
    let config =
        Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_ENTRIES).map_err(broken)?;
    let mut editor = DefaultEditor::with_config(config.build()).map_err(broken)?;
    let mut history = history_file();
    if let Some(file) = &history {
        // There is none on the first run.
        drop(editor.load_history(file));
    }
    say(concat!(
        "insert-new ",
        env!("CARGO_PKG_VERSION"),
        ". End a statement with ';'. Leave with \\q or Ctrl-D."
    ));

    let (mut splitter, mut entry) = (Splitter::default(), String::new());
    loop {
        let typed = match editor.readline(if entry.is_empty() { "insert-new> " } else { "       ...> " }) {
            Ok(typed) => typed + "\n",
            Err(ReadlineError::Interrupted) => {
                (splitter, entry) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => {
                if !entry.is_empty() {
                    say("The last statement had no ';' and was not run.");
                }
                return Ok(());
            }
            Err(error) => return Err(broken(error)),
        };
        if entry.is_empty() && matches!(typed.trim().trim_end_matches(';'), "\\q" | "quit" | "exit") {
            return Ok(());
        }
        entry += &typed;
        let statements: Vec<_> = typed.split_inclusive('\n').flat_map(|line| splitter.push(line)).collect();
        if splitter.is_between_statements() {
            remember(&mut editor, &mut history, entry.trim());
            (splitter, entry) = Default::default();
        }
        match statements.into_iter().try_for_each(|statement| shell.run(statement, None)) {
            Ok(()) => {}
            Err(failure @ (Failure::Statement { .. } | Failure::Interrupted { signal: SIGINT, .. })) => {
                failure.report();
                (splitter, entry) = Default::default();
            }
            Err(fatal) => return Err(fatal),
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = dirs::data_local_dir()?.join("insert-new");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

/// Saves each entry at once, so that a killed shell keeps its history.
fn remember(editor: &mut DefaultEditor, file: &mut Option<PathBuf>, entry: &str) {
    if holds_secret(entry) || !editor.add_history_entry(entry).unwrap_or(false) {
        return;
    }
    if let Some(Err(error)) = file.as_ref().map(|file| editor.append_history(file)) {
        say(&format!("warning: the history will not be saved: {error}"));
        *file = None;
    }
}
