//! Runs each file in `sql-tests/` in a new session and a scratch folder of its own.
//!
//! Each runs twice: alone, and as `on_workers/FILE` with every INSERT NEW on two workers. A file
//! called `workers_*` runs only there.
//!
//! `--regenerate` rewrites the expected results instead of checking them.

mod disk;
mod engine;
mod fixtures;
mod workers;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use sqllogictest::{Runner, default_normalizer, default_validator, strict_column_validator};

use crate::engine::Engine;
use crate::workers::{Pair, without_listing};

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
    let mut trials = Vec::new();
    for file in files {
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let runs = match name.split('_').next() {
            Some("workers") => &[Run::OnWorkers][..],
            _ if regenerate => &[Run::Alone],
            _ => &[Run::Alone, Run::AgainOnWorkers],
        };
        for &how in runs {
            let (file, folder) = (file.clone(), if how == Run::Alone { "" } else { "on_workers/" });
            trials.push(Trial::test(format!("{folder}{name}"), move || Ok(run(&file, how, regenerate)?)));
        }
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

#[derive(Clone, Copy, PartialEq)]
enum Run {
    Alone,
    OnWorkers,
    /// For a file whose plan listings are those of a local run.
    AgainOnWorkers,
}

fn run(file: &Path, how: Run, regenerate: bool) -> Outcome<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().canonicalize()?;
    std::env::set_current_dir(&folder)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let workers = (how != Run::Alone).then(|| runtime.block_on(Pair::start())).transpose()?;
    let mut runner = Runner::new(|| async { Engine::new(&folder, workers.as_ref()) });
    runner.with_column_validator(strict_column_validator);
    if regenerate {
        runtime.block_on(runner.update_test_file(
            file,
            " ",
            default_validator,
            default_normalizer,
            strict_column_validator,
        ))?;
    } else {
        let records = sqllogictest::parse_file(file)?.into_iter();
        let records =
            records.map(|record| if how == Run::AgainOnWorkers { without_listing(record) } else { record });
        runtime
            .block_on(runner.run_multi_async(records))
            .map_err(|error| error.display(false).to_string())?;
    }
    drop(runner);
    workers.map_or(Ok(()), Pair::finish)
}
