//! Turns Ctrl-C and SIGTERM into the cancellation of the running statement, so that it cleans up.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::output;
use crate::terminal::{erase_bar, say, say_warning};

pub const SIGINT: u8 = 2;
pub const SIGTERM: u8 = 15;

/// How long a signal is held back for work that asks to finish first.
const TIME_TO_FINISH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Signals(Mutex<State>);

#[derive(Default)]
struct State {
    phase: Phase,
    received: Option<u8>,
    keeps_session: bool,
    exit_hooks: Vec<Box<dyn FnOnce() + Send>>,
    start_finishing: Option<Box<dyn FnOnce() -> bool + Send>>,
    /// The signal that is being held back.
    finishing_for: Option<u8>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Dropping the sender cancels the statement.
    Running {
        _wanted: oneshot::Sender<()>,
    },
    Stopping,
    Warned,
}

impl State {
    fn exit(&mut self, signal: u8, message: Option<&str>) -> ! {
        drop(erase_bar());
        self.exit_hooks.drain(..).for_each(|step| step());
        message.into_iter().for_each(say);
        std::process::exit(128 + i32::from(signal))
    }
}

impl Signals {
    /// Between statements, or on a second signal, the process ends at once.
    pub fn listen(runtime: &Runtime) -> std::io::Result<Arc<Self>> {
        let signals = Arc::new(Self::default());
        let _entered = runtime.enter();
        #[cfg(unix)]
        for number in [SIGINT, SIGTERM] {
            let mut stream = tokio::signal::unix::signal(i32::from(number).into())?;
            let signals = Arc::clone(&signals);
            runtime.spawn(async move {
                while stream.recv().await.is_some() {
                    if signals.holds_back(number) {
                        drop(tokio::time::timeout(TIME_TO_FINISH, stream.recv()).await);
                        say_warning(
                            "stopping before the last records from the pipe are loaded; send them again",
                        );
                    }
                    signals.receive(number);
                    tokio::spawn(Arc::clone(&signals).watch_output(number));
                }
            });
        }
        Ok(signals)
    }

    /// From now on a stray Ctrl-C does not end the process. Gives a signal that nothing has acted on.
    pub fn keep_session(&self) -> Option<u8> {
        let mut state = self.state();
        state.keeps_session = true;
        state.received.take()
    }

    /// Keeps a signal for later, when the statement failed for another reason before acting on it.
    pub fn postpone(&self, signal: Option<u8>) {
        let mut state = self.state();
        state.received = state.received.max(signal);
    }

    /// Runs `step` if a signal ends the process at once, which runs no destructors.
    pub fn before_exit(&self, step: impl FnOnce() + Send + 'static) {
        self.state().exit_hooks.push(Box::new(step));
    }

    /// The first signal calls `start`. If that gives true, the signal waits for a while, or for another.
    pub fn finish_first(&self, start: impl FnOnce() -> bool + Send + 'static) {
        self.state().start_finishing = Some(Box::new(start));
    }

    pub fn finishing_for(&self) -> Option<u8> {
        self.state().finishing_for
    }

    fn holds_back(&self, number: u8) -> bool {
        let mut state = self.state();
        let holds = state.start_finishing.take().is_some_and(|start| start());
        state.finishing_for = state.finishing_for.or(holds.then_some(number));
        holds
    }

    /// Starts a statement, unless a signal came since the last. The future completes when it should stop.
    pub fn begin(&self) -> Result<impl Future<Output = ()> + use<>, u8> {
        let mut state = self.state();
        let (wanted, stopped) = oneshot::channel();
        if let Some(signal) = state.received.take() {
            return Err(signal);
        }
        state.phase = Phase::Running { _wanted: wanted };
        Ok(async { drop(stopped.await) })
    }

    /// Ends a statement, and gives the signal that came during it, if any.
    pub fn end(&self) -> Option<u8> {
        let mut state = self.state();
        state.phase = Phase::Idle;
        state.received.take()
    }

    fn receive(&self, number: u8) {
        let mut state = self.state();
        state.received = state.received.max(Some(number));
        let is_gentle = state.keeps_session && number == SIGINT;
        match state.phase {
            Phase::Running { .. } => state.phase = Phase::Stopping,
            Phase::Idle if is_gentle => {}
            Phase::Stopping if is_gentle => {
                state.phase = Phase::Warned;
                say("Still stopping. Another Ctrl-C leaves the shell at once.");
            }
            Phase::Idle | Phase::Stopping | Phase::Warned => {
                let is_running = !matches!(state.phase, Phase::Idle);
                state.exit(
                    number,
                    is_running.then_some("Stopped at once; it is unknown whether the statement committed."),
                );
            }
        }
    }

    /// A write to a full pipe cannot be cancelled, so the process ends without it.
    async fn watch_output(self: Arc<Self>, number: u8) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let mut state = self.state();
            if !matches!(state.phase, Phase::Stopping) || (state.keeps_session && number == SIGINT) {
                return;
            }
            if output::is_writing() {
                state.exit(number, Some("Stopped while standard output was full; whatever the statement writes was committed."));
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
