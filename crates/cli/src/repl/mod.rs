//! The interactive shell.

mod complete;
mod highlight;
mod history;
mod site;

use std::borrow::Cow;

use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::history::DefaultHistory;
use rustyline::{Behavior, CompletionType, Config, Context};

use self::complete::Names;
use self::history::History;
use crate::commands::{self, Flow};
use crate::failure::Failure;
use crate::interruption::Effect;
use crate::script::{Splitter, Statement};
use crate::shell::Shell;
use crate::signals::{SIGINT, SIGTERM};
use crate::terminal::{counted, say};
use crate::tty;

type Editor = rustyline::Editor<Helper, DefaultHistory>;

const BANNER: &str = concat!(
    "insert-new ",
    env!("CARGO_PKG_VERSION"),
    ". End a statement with ';'.\nType \\? for the commands, \\h for INSERT NEW, and \\q to leave."
);

pub fn run(shell: &mut Shell) -> Result<(), Failure> {
    let broken = |error: ReadlineError| Failure::Usage(format!("cannot use the terminal: {error}"));
    let mut editor = editor(shell).map_err(broken)?;
    let mut history = History::load(&mut editor);
    shell.signals.before_exit(tty::restorer());
    say(BANNER);

    let mut splitter = Splitter::default();
    let mut entry = String::new();
    loop {
        if shell.signals.keep_session() == Some(SIGTERM) {
            return Err(Failure::Interrupted { signal: SIGTERM, effect: Effect::Nothing });
        }
        if let Some(helper) = editor.helper_mut() {
            helper.earlier.clone_from(&splitter.pending().text);
        }
        let typed = match editor.readline(if entry.is_empty() { "insert-new> " } else { "       ...> " }) {
            Ok(typed) => typed + "\n",
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                // What follows is the rest of a statement, and must not run as one.
                tty::drop_typed_ahead();
                say("\nThat was not UTF-8, so the statement was dropped; set the terminal to UTF-8.");
                (splitter, entry) = Default::default();
                continue;
            }
            Err(ReadlineError::Interrupted) => {
                if !entry.is_empty() {
                    history.remember(&mut editor, entry.trim());
                }
                (splitter, entry) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(broken(error)),
        };
        let typed = match (typed.trim().trim_end_matches(';'), entry.is_empty()) {
            ("quit" | "exit", true) => break,
            ("help", true) => "\\?\n",
            ("\\q", _) if splitter.is_in_code() => break,
            (command, false) if command.starts_with('\\') && splitter.is_in_code() => {
                say("First end the statement with ';', or drop it with Ctrl-C.");
                continue;
            }
            _ => &typed,
        };
        entry += typed;
        let statements: Vec<_> = typed.split_inclusive('\n').flat_map(|line| splitter.push(line)).collect();
        if splitter.is_between_statements() {
            history.remember(&mut editor, entry.trim());
            (splitter, entry) = Default::default();
        }
        match run_all(shell, &statements)? {
            Some(Flow::Continue) => {}
            Some(Flow::Quit) => break,
            None => {
                if !entry.is_empty() {
                    history.remember(&mut editor, entry.trim());
                }
                (splitter, entry) = Default::default();
            }
        }
    }
    if !entry.is_empty() {
        say("The last statement had no ';' and was not run.");
    }
    Ok(())
}

/// `None` after an error that does not end the session. The rest are skipped, as they may depend on it.
fn run_all(shell: &mut Shell, statements: &[Statement]) -> Result<Option<Flow>, Failure> {
    for (index, statement) in statements.iter().enumerate() {
        match commands::run(shell, statement, None) {
            Ok(Flow::Continue) => {}
            Ok(Flow::Quit) => return Ok(Some(Flow::Quit)),
            Err(fatal @ (Failure::Output { .. } | Failure::Interrupted { signal: SIGTERM, .. })) => {
                return Err(fatal);
            }
            Err(failure) => {
                if matches!(failure, Failure::Interrupted { signal: SIGINT, .. }) {
                    // The terminal has echoed ^C.
                    say("");
                }
                failure.report();
                if let left @ 1.. = statements.len() - index - 1 {
                    say(&format!("Skipped {} after it.", counted(left as u64, "statement")));
                }
                return Ok(None);
            }
        }
    }
    Ok(Some(Flow::Continue))
}

fn editor(shell: &Shell) -> rustyline::Result<Editor> {
    // The prompt goes to the terminal itself, so that redirected output holds only results.
    let config = Config::builder()
        .behavior(Behavior::PreferTerm)
        .completion_type(CompletionType::List)
        .completion_show_all_if_ambiguous(true)
        .max_history_size(history::ENTRIES)?;
    let mut editor = Editor::with_config(config.build())?;
    let names = Names { context: shell.context.clone(), runtime: shell.runtime.handle().clone() };
    editor.set_helper(Some(Helper { names, earlier: String::new() }));
    Ok(editor)
}

struct Helper {
    names: Names,
    /// The lines of the statement before the one that is being edited.
    earlier: String,
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let site = site::site(&format!("{}{line}", self.earlier), self.earlier.len() + cursor);
        Ok(match site.start.checked_sub(self.earlier.len()) {
            Some(start) => (start, self.names.candidates(&site)),
            None => (cursor, Vec::new()),
        })
    }
}

impl Highlighter for Helper {
    fn highlight<'a>(&self, line: &'a str, _cursor: usize) -> Cow<'a, str> {
        highlight::highlight(&self.earlier, line)
    }

    fn highlight_char(&self, line: &str, _cursor: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor && highlight::is_short(&self.earlier, line)
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl rustyline::validate::Validator for Helper {}

impl rustyline::Helper for Helper {}
