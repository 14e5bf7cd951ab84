//! `--every`: repeats the statements in one session.

use std::time::{Duration, Instant};

use datafusion_file_readers::PipeRounds;

use crate::commands::{self, Flow};
use crate::failure::Failure;
use crate::interruption::Effect;
use crate::script::{Script, Statement};
use crate::shell::Shell;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub fn repeat(shell: &mut Shell, scripts: Vec<Script>, interval: Duration) -> Result<(), Failure> {
    let mut statements = Vec::new();
    for mut script in scripts {
        while let Some(statement) = script.next_statement()? {
            statements.push((statement, script.name.clone()));
        }
    }
    let pipes = shell.rounds.clone().unwrap_or_default();
    // What has been read from a pipe exists nowhere else, so a signal leaves time to load it.
    let to_stop = pipes.clone();
    shell.signals.finish_first(move || to_stop.stop());
    loop {
        let next = Instant::now() + interval;
        for (statement, script) in &statements {
            if commands::run(shell, statement, script.as_deref())? == Flow::Quit {
                return Ok(());
            }
        }
        if !pipes.wait(next) {
            let stopped = shell.signals.finishing_for();
            return stopped.map_or(Ok(()), |signal| {
                Err(Failure::Interrupted { signal, effect: Effect::BetweenRounds })
            });
        }
    }
}

/// Runs one statement until it ends for other than a passing reason.
///
/// The round ends at a statement whose pipe has no record, since those after it may depend on it.
pub fn run_with_retries(
    shell: &Shell,
    pipes: &PipeRounds,
    statement: &Statement,
    script: Option<&str>,
) -> Result<(), Failure> {
    if pipes.is_empty() {
        return Ok(());
    }
    let mut pause = FIRST_PAUSE;
    loop {
        match shell.run_once(statement, script) {
            Err(Failure::Statement { .. }) if pipes.is_empty() => return Ok(()),
            Err(Failure::Statement { error, diagnosis }) if error.is_transient() => {
                // A signal that came during the statement must not wait for the pause.
                if let Some(signal) = shell.signals.end() {
                    Failure::Statement { error, diagnosis }.report();
                    return Err(Failure::Interrupted { signal, effect: Effect::BetweenRounds });
                }
                Failure::report_retry(&error, &diagnosis, pause);
                std::thread::sleep(pause);
                pause = (pause * 2).min(MAX_PAUSE);
            }
            ended => return ended,
        }
    }
}
