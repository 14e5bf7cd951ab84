//! The command line.

mod listening;
mod serve;
mod size;
mod workers;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::CommandFactory;
use clap::FromArgMatches;
use clap::error::ErrorKind;
use clap::{ArgGroup, Parser, Subcommand, ValueEnum, ValueHint};

pub use self::serve::ServeArguments;
pub use self::size::parse_size;
pub use self::workers::WorkerArguments;
use self::workers::WorkerList;
use crate::failure::Failure;
use crate::output::Format;
use crate::script::Script;

const AFTER_HELP: &str = "\
With neither -c nor -f, statements are read from standard input. On a terminal that is a REPL; type \\? there.

Example:
  insert-new -c \"INSERT NEW INTO './trips' KEYS (id) SELECT * FROM 'today.parquet'\"

Exit status:
  0  success
  1  a statement failed, and would again
  2  wrong usage
  3  a statement failed for a passing reason; try again
  4  it is unknown whether the commit landed; a rerun of INSERT NEW is safe";

/// A SQL shell that loads facts into Delta Lake, each key once.
#[derive(Debug, Parser)]
#[command(name = "insert-new", version, after_help = AFTER_HELP)]
#[command(group(ArgGroup::new("scripts").args(["command", "file"]).multiple(true)))]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Arguments {
    /// Run these statements. May be repeated, and mixed with -f
    #[arg(short = 'c', long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run the statements in this file
    #[arg(short = 'f', long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: Vec<PathBuf>,

    /// How results are printed
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,

    /// How errors and notices are written to standard error
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t = Errors::Text)]
    pub errors: Errors,

    /// Repeat the statements at this interval, such as 10s, until stopped or until a pipe that they read ends
    #[arg(long, value_name = "DURATION", value_parser = parse_interval, requires = "scripts")]
    pub every: Option<Duration>,

    /// The folder or URL in which unknown table names are looked up and created
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub warehouse: Option<String>,

    /// Bind $NAME as a value or a path, never as SQL text
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    pub params: Vec<(String, String)>,

    /// Spill to disk beyond this size, such as 512M or 4G [default: 60% of the memory available]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// Allow statements that change or remove stored data, or only the kinds listed
    #[arg(long, value_name = "KINDS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    #[arg(default_missing_value = "rows,compaction,vacuum")]
    pub allow_destructive: Vec<Destructive>,

    /// Print a script that completes these flags in a shell, and exit
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub completions: Option<clap_complete::Shell>,

    #[command(flatten)]
    pub workers: WorkerList,

    #[command(subcommand)]
    pub role: Option<Role>,

    /// Every -c and -f, in the order given.
    #[arg(skip)]
    sources: Vec<Source>,
}

#[derive(Debug, Subcommand)]
pub enum Role {
    Serve(ServeArguments),
    Worker(WorkerArguments),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Errors {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Destructive {
    Rows,
    Compaction,
    Vacuum,
}

impl From<Destructive> for datafusion_delta_sql::Destructive {
    fn from(kind: Destructive) -> Self {
        match kind {
            Destructive::Rows => Self::Rows,
            Destructive::Compaction => Self::Compaction,
            Destructive::Vacuum => Self::Vacuum,
        }
    }
}

#[derive(Debug)]
enum Source {
    Text(String),
    File(PathBuf),
}

impl Arguments {
    /// Exits with status 2 on wrong usage.
    pub fn from_command_line(words: &[OsString]) -> Self {
        let matches = Self::command().get_matches_from(words);
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let texts = places("command").zip(arguments.command.drain(..).map(Source::Text));
        let mut scripts: Vec<_> =
            texts.chain(places("file").zip(arguments.file.drain(..).map(Source::File))).collect();
        scripts.sort_by_key(|(place, _)| *place);
        arguments.sources = scripts.into_iter().map(|(_, script)| script).collect();

        let mut seen = HashSet::new();
        if let Some((name, _)) = arguments.params.iter().find(|(name, _)| !seen.insert(name)) {
            Self::command()
                .error(ErrorKind::ArgumentConflict, format!("--param {name} is given twice; keep one"))
                .exit();
        }
        arguments
    }

    /// Whether -c or -f was given. Otherwise standard input holds the statements.
    pub fn names_scripts(&self) -> bool {
        !self.sources.is_empty()
    }

    /// Every script is opened first, so that a wrong path runs nothing.
    pub fn scripts(&self) -> Result<Vec<Script>, Failure> {
        let open = |source: &Source| match source {
            Source::Text(text) => Ok(Script::of_text(text)),
            Source::File(path) => Script::open(path).map_err(Failure::Usage),
        };
        self.sources.iter().map(open).collect()
    }
}

pub fn completion_script(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "insert-new", &mut script);
    script
}

fn parse_param(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    let name = name.strip_prefix('$').unwrap_or(name);
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return Err("a name takes letters, digits and '_'".into());
    }
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let valid = Duration::from_millis(1)..=Duration::from_secs(366 * 86_400);
    let interval = humantime::parse_duration(text).ok().filter(|interval| valid.contains(interval));
    interval.ok_or("give a duration from 1ms to a year, such as 500ms, 10s or 5min")
}
