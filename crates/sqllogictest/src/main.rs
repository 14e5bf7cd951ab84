//! Runs each file in `sql-tests/` in a new session and a scratch folder of its own.
//!
//! Each runs three times: with four partitions, as `one_partition/FILE` with one, and as
//! `on_workers/FILE` with every INSERT NEW on two workers. A file called `workers_*` runs only there.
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
            _ => &[Run::Alone, Run::OnePartition, Run::AgainOnWorkers],
        };
        for &how in runs {
            let folder = match how {
                Run::Alone => "",
                Run::OnePartition => "one_partition/",
                Run::OnWorkers | Run::AgainOnWorkers => "on_workers/",
            };
            let file = file.clone();
            trials.push(Trial::test(format!("{folder}{name}"), move || Ok(run(&file, how, regenerate)?)));
        }
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

#[derive(Clone, Copy, PartialEq)]
enum Run {
    Alone,
    /// Plan listings are those of four partitions, so this run does not compare them.
    OnePartition,
    OnWorkers,
    /// For a file whose plan listings are those of a local run.
    AgainOnWorkers,
}

fn run(file: &Path, how: Run, regenerate: bool) -> Outcome<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().canonicalize()?;
    std::env::set_current_dir(&folder)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let has_workers = matches!(how, Run::OnWorkers | Run::AgainOnWorkers);
    let workers = has_workers.then(|| runtime.block_on(Pair::start())).transpose()?;
    // Plans depend on the number of partitions, which must not follow the machine.
    let partitions = if how == Run::OnePartition { 1 } else { 4 };
    let mut runner = Runner::new(|| async { Engine::new(&folder, partitions, workers.as_ref()) });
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
        let compares_plans = matches!(how, Run::Alone | Run::OnWorkers);
        let records = records.map(|record| if compares_plans { record } else { without_listing(record) });
        runtime
            .block_on(runner.run_multi_async(records))
            .map_err(|error| error.display(false).to_string())?;
    }
    drop(runner);
    workers.map_or(Ok(()), Pair::finish)
}
