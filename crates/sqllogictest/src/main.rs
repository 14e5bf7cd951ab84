//! Runs each file in `sql-tests/` in a new session and a scratch folder of its own.
//!
//! `--regenerate` rewrites the expected results instead of checking them.

mod disk;
mod engine;
mod fixtures;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use sqllogictest::{Runner, default_normalizer, default_validator, strict_column_validator};

use crate::engine::Engine;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<ExitCode> {
    let (flags, others): (Vec<_>, Vec<_>) = std::env::args().partition(|argument| argument == "--regenerate");
    let regenerate = !flags.is_empty();
    // Relative paths need the working directory, and a process has only one.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_iter(others) };

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../sql-tests").canonicalize()?;
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Outcome<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    files.sort();
    let trial = |file: PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Trial::test(name, move || Ok(run(&file, regenerate)?))
    };
    Ok(libtest_mimic::run(&arguments, files.into_iter().map(trial).collect()).exit_code())
}

fn run(file: &Path, regenerate: bool) -> Outcome<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().canonicalize()?;
    std::env::set_current_dir(&folder)?;
    let mut runner = Runner::new(|| async { Engine::new(&folder) });
    runner.with_column_validator(strict_column_validator);
    let runtime = tokio::runtime::Runtime::new()?;
    if regenerate {
        runtime.block_on(runner.update_test_file(
            file,
            " ",
            default_validator,
            default_normalizer,
            strict_column_validator,
        ))
    } else {
        runtime.block_on(runner.run_file_async(file)).map_err(|error| error.display(false).to_string().into())
    }
}
