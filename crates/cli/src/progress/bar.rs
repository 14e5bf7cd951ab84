//! Draws the bar.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::work::{Progress, Work};
use crate::terminal::{counted, draw_bar, erase_bar, grouped, uses_json};

const DELAY: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(100);
const CELLS: usize = 20;

/// Draws until it is stopped or dropped.
#[derive(Default)]
pub struct Bar(Option<(Sender<()>, JoinHandle<()>)>);

impl Bar {
    /// The bar has its own thread, since planning and sorting can keep the runtime's threads busy.
    pub fn start(progress: &Arc<Progress>) -> Self {
        if !io::stderr().is_terminal()
            || uses_json()
            || std::env::var_os("TERM").is_some_and(|kind| kind == "dumb")
        {
            return Self::default();
        }
        let progress = Arc::clone(progress);
        let started = Instant::now();
        let (running, stopped) = mpsc::channel();
        let keep_drawing = move || {
            let mut pause = DELAY;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                draw_bar(&line(&progress.work(), started.elapsed()));
                pause = REDRAW;
            }
            drop(erase_bar());
        };
        Self(thread::Builder::new().spawn(keep_drawing).ok().map(|thread| (running, thread)))
    }

    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    /// Returns once the bar is off the screen.
    pub fn stop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            drop(thread.join());
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The bar fills while a source of known size is read. Otherwise it only shows activity.
fn line(work: &Work, elapsed: Duration) -> String {
    let (filled, rows) = match work.rows_expected.filter(|&expected| work.rows_read < expected) {
        Some(expected) => (
            0..(work.rows_read as f64 / expected as f64 * CELLS as f64) as usize,
            format!(", {} of {} read", grouped(work.rows_read), counted(expected, "row")),
        ),
        None => {
            let step = (elapsed.as_millis() / REDRAW.as_millis()) as usize % CELLS;
            let rows = (work.rows_read > 0).then(|| format!(", {} read", counted(work.rows_read, "row")));
            (step..step + 3, rows.unwrap_or_default())
        }
    };
    let cells: String = (0..CELLS).map(|cell| if filled.contains(&cell) { '█' } else { '░' }).collect();
    let keys =
        (work.keys_checked > 0).then(|| format!(", {} checked", counted(work.keys_checked, "stored key")));
    format!("{cells} {} s{rows}{}", elapsed.as_secs(), keys.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_fills_only_while_the_end_is_known() {
        let mut work = Work::default();
        (work.rows_read, work.rows_expected) = (1000, Some(4000));
        assert_eq!(line(&work, DELAY), "█████░░░░░░░░░░░░░░░ 1 s, 1,000 of 4,000 rows read");
        (work.rows_read, work.keys_checked) = (4000, 7);
        assert_eq!(line(&work, DELAY), "░░░░░░░░░░███░░░░░░░ 1 s, 4,000 rows read, 7 stored keys checked");
    }
}
