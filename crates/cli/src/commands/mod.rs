//! The backslash commands. They work in the REPL and in scripts alike.

mod describe;
pub mod help;
mod table_facts;

use clap::ValueEnum;

use crate::catalog::local_path;
use crate::diagnosis::nearest;
use crate::failure::Failure;
use crate::output::{Format, print_text};
use crate::script::lexer::{Kind, tokens};
use crate::script::{Script, Statement};
use crate::shell::Shell;
use crate::terminal::say;

/// How deep `\i` may nest. Only a file that includes itself comes near it.
const MAX_INCLUDES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Quit,
}

/// Stops at the first error.
pub fn run_script(shell: &mut Shell, mut script: Script) -> Result<Flow, Failure> {
    while let Some(statement) = script.next_statement()? {
        if run(shell, &statement, script.name.as_deref())? == Flow::Quit {
            return Ok(Flow::Quit);
        }
    }
    Ok(Flow::Continue)
}

/// Runs a command, or else has the shell run the statement. `script` names the file that it came from.
pub fn run(shell: &mut Shell, command: &Statement, script: Option<&str>) -> Result<Flow, Failure> {
    if !command.is_command() {
        return shell.run(command, script).map(|()| Flow::Continue);
    }
    let refuse = |problem: String| {
        let place = script.map(|script| format!("{script}, line {}: ", command.line + 1)).unwrap_or_default();
        Failure::Refused(format!("{place}{problem}"))
    };
    let show = |text: &str| print_text(text).map_err(|error| Failure::Output { error, committed: None });
    let text = command.text.trim_end_matches(';').trim_end();
    let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let usage = || refuse(help::usage(name).unwrap_or_else(|| unknown(name)));
    match (name, argument.trim_start()) {
        ("\\q", "") => return Ok(Flow::Quit),
        ("\\?", "") => show(&help::commands())?,
        ("\\h" | "\\help", topic) => show(&help::statement(topic).map_err(refuse)?)?,
        ("\\d" | "\\dt", "") => describe::list(shell, command, script)?,
        ("\\d", table) => describe::table(shell, table, command, script)?,
        ("\\timing", switch @ ("" | "on" | "off")) => {
            shell.shows_timing = if switch.is_empty() { !shell.shows_timing } else { switch == "on" };
            say(if shell.shows_timing { "Timing is on." } else { "Timing is off." });
        }
        ("\\format", "") => {
            say(&format!("The format is {}.", format!("{:?}", shell.layout.format).to_lowercase()))
        }
        ("\\format", format) => shell.layout.format = Format::from_str(format, true).map_err(|_| usage())?,
        ("\\rows", count) => {
            shell.layout.max_rows = count.parse().ok().filter(|&count| count > 0).ok_or_else(usage)?;
        }
        ("\\i", _) if shell.open_includes >= MAX_INCLUDES => {
            return Err(refuse(format!(
                "\\i is nested over {MAX_INCLUDES} deep; does the file include itself?"
            )));
        }
        ("\\i", path) if !path.is_empty() => {
            let included = Script::open(&local_path(&unquoted(path))).map_err(refuse)?;
            shell.open_includes += 1;
            let result = run_script(shell, included);
            shell.open_includes -= 1;
            // A \q in the included file ends only that file.
            result?;
        }
        _ => return Err(usage()),
    }
    Ok(Flow::Continue)
}

fn unknown(name: &str) -> String {
    let suggestion = nearest(name, help::names()).filter(|_| name.len() > 2);
    let suggestion = suggestion.map(|near| format!("did you mean {near}? ")).unwrap_or_default();
    format!("unknown command {name}; {suggestion}\\? lists the commands")
}

fn unquoted(argument: &str) -> String {
    match Vec::from_iter(tokens(argument))[..] {
        [only] if matches!(only.kind, Kind::Text | Kind::Name) => only.value(),
        _ => argument.to_owned(),
    }
}
