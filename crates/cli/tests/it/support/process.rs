//! A child process that a test can talk to, and that never outlives the test.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only turns a hang into a failure; nothing is expected to come near it.
const HANG: Duration = Duration::from_secs(300);

#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < HANG, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// `name` is as `kill -s` takes it.
pub(super) fn send_signal(process: u32, name: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]).status().unwrap().success()
    );
}

pub struct Process {
    child: Child,
    stdout: Capture,
    stderr: Capture,
    /// How much of standard output `expect` has passed.
    seen: usize,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = command.get_program().to_owned();
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {program:?}: {error}"));
        let stdout = Capture::new(child.stdout.take().unwrap());
        let stderr = Capture::new(child.stderr.take().unwrap());
        Self { child, stdout, stderr, seen: 0 }
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// Waits for `text` on standard output, after whatever the last call found.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let mut found = None;
        let seen = self.seen;
        self.run_until(&format!("{text:?}"), |stdout| {
            found = stdout[seen..].find(text);
            found.is_some()
        });
        self.seen += found.unwrap() + text.len();
    }

    /// Waits for something that the process does, given its output so far. Fails if it ends first.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, mut happened: impl FnMut(&str) -> bool) {
        let mut done = false;
        wait_until(what, || {
            let ended = self.stdout.is_closed() && self.stderr.is_closed();
            done = happened(&self.stdout.text());
            done || ended
        });
        assert!(done, "ended before {what}:\n{}{}", self.stdout.text(), self.stderr.text());
    }

    /// Waits for `text` on standard error.
    #[track_caller]
    pub fn expect_message(&self, text: &str) {
        wait_until(text, || self.stderr.is_closed() || self.stderr.text().contains(text));
        assert!(self.stderr.text().contains(text), "ended before {text:?}:\n{}", self.stderr.text());
    }

    pub fn signal(&self, name: &str) {
        send_signal(self.child.id(), name);
    }

    /// Closes standard input, and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        self.wait()
    }

    /// Waits for the process to end by itself, with standard input still open.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let mut status = None;
        wait_until("the process to end", || {
            status = self.child.try_wait().unwrap();
            status.is_some() && self.stdout.is_closed() && self.stderr.is_closed()
        });
        Finished { status: status.unwrap().code(), stdout: self.stdout.text(), stderr: self.stderr.text() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(super) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub fn new(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                shared.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { bytes, reader }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    pub fn is_closed(&self) -> bool {
        self.reader.is_finished()
    }
}

#[derive(Debug)]
#[must_use = "assert on how the process ended"]
pub struct Finished {
    /// `None` if a signal killed the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        self.failed(0, &[])
    }

    /// Asserts the exit status, and that standard error holds each of `words`.
    #[track_caller]
    pub fn failed(&self, status: i32, words: &[&str]) -> &Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        assert!(!self.stderr.contains("panicked"), "{self:#?}");
        for word in words {
            assert!(self.stderr.contains(word), "standard error lacks {word:?}: {self:#?}");
        }
        self
    }

    /// The rows of every result, which must have been printed as `ndjson`.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}
