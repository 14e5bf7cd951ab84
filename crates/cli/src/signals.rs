//! Turns Ctrl-C and SIGTERM into the cancellation of the running statement, so that it cleans up.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::runtime::Runtime;
use tokio::sync::oneshot;

pub const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;

#[derive(Debug, Default)]
pub struct Signals {
    /// Dropping this cancels the running statement.
    running: Mutex<Option<oneshot::Sender<()>>>,
    received: AtomicU8,
}

impl Signals {
    /// Between statements, or on a second signal, the process ends at once.
    pub fn listen(runtime: &Runtime) -> std::io::Result<Arc<Self>> {
        let signals = Arc::new(Self::default());
        let _entered = runtime.enter();
        #[cfg(unix)]
        for number in [SIGINT, SIGTERM] {
            let (mut stream, signals) =
                (tokio::signal::unix::signal(i32::from(number).into())?, Arc::clone(&signals));
            runtime.spawn(async move {
                while stream.recv().await.is_some() {
                    signals.received.store(number, Ordering::SeqCst);
                    if signals.replace_running(None).is_none() {
                        std::process::exit(128 + i32::from(number));
                    }
                }
            });
        }
        Ok(signals)
    }

    /// Starts a statement. The future completes when it should stop.
    pub fn begin(&self) -> impl Future<Output = ()> + use<> {
        let (running, stopped) = oneshot::channel();
        self.replace_running(Some(running));
        async { drop(stopped.await) }
    }

    /// Ends a statement, and gives the signal that came during it, if any.
    pub fn end(&self) -> Option<u8> {
        self.replace_running(None);
        Some(self.received.swap(0, Ordering::SeqCst)).filter(|&signal| signal != 0)
    }

    fn replace_running(&self, running: Option<oneshot::Sender<()>>) -> Option<oneshot::Sender<()>> {
        std::mem::replace(&mut self.running.lock().unwrap_or_else(PoisonError::into_inner), running)
    }
}
