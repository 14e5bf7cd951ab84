//! Reads pipes that stay open, for `--every`. Each round's statements see the whole records that have arrived.
//!
//! A thread for each pipe fills a bounded buffer. The first statement of a round that names the pipe moves the
//! buffer's whole records to a temporary file, which stays until the round ends, so that a retry reads it again.

mod framing;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::SessionState;
use datafusion_insert_new::Result;
use insert_new_common::invalid;
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::framing::Framing;
use crate::error::FileError;
use crate::format::Format;
use crate::input::{Pipes, TempCopy};
use crate::options::Options;

/// The most that is read from a pipe ahead of its round. The writer then waits.
const MAX_BUFFER_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 64 << 10;

/// Clones share the pipes.
#[derive(Clone, Default)]
pub struct PipeRounds(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pipes: HashMap<String, Pipe>,
    /// Whether the last statement failed only because its pipe had no record.
    is_starved: bool,
}

#[derive(Default)]
struct Pipe {
    buffer: Vec<u8>,
    end: Option<End>,
    /// Known once the first record has arrived.
    framing: Option<Framing>,
    /// What this round's statements read, once one has asked.
    round: Option<Option<TempCopy>>,
}

enum End {
    OfInput,
    /// Reading was given up, so the last record may be incomplete.
    Stopped,
    Failed(String),
}

impl PipeRounds {
    /// This round's records of the pipe at `path`. `options` gains what the first round found out.
    pub(crate) fn take(
        &self,
        session: &SessionState,
        path: &str,
        format: Option<Format>,
        options: &mut Options,
    ) -> Result<(TempCopy, Format)> {
        let name = if Pipes::is_standard_input(path) { "-" } else { path };
        let mut state = self.0.state.lock();
        if !state.pipes.contains_key(name) {
            self.start_reading(name).map_err(|error| FileError::Io(error).in_file(path))?;
        }
        let pipe = state.pipes.entry(name.to_owned()).or_default();
        if pipe.round.is_none() {
            pipe.round = Some(pipe.next_round(session, path, format, options)?);
            self.0.changed.notify_all();
        }
        if let (Some(Some(copy)), Some(framing)) = (&pipe.round, &pipe.framing) {
            framing.settle(options);
            return Ok((copy.clone(), framing.format()));
        }
        state.is_starved = true;
        Err(invalid!("'{path}' has no whole record yet"))
    }

    /// Whether the last statement failed only because its pipe had no record. Asking resets it.
    pub fn was_starved(&self) -> bool {
        std::mem::take(&mut self.0.state.lock().is_starved)
    }

    /// Ends a round, and waits until `next` or until a pipe is full or at its end. False if all have been read.
    pub fn wait(&self, next: Instant) -> bool {
        let mut state = self.0.state.lock();
        // A pipe that this round did not ask for would never be emptied.
        let asked: Vec<_> = state
            .pipes
            .iter_mut()
            .filter_map(|(name, pipe)| pipe.round.take().map(|_| name.clone()))
            .collect();
        let is_done =
            |pipe: &Pipe| pipe.buffer.is_empty() && matches!(pipe.end, Some(End::OfInput | End::Stopped));
        let is_urgent =
            |pipe: &Pipe| !is_done(pipe) && (pipe.end.is_some() || pipe.buffer.len() >= MAX_BUFFER_BYTES);
        loop {
            if !asked.is_empty() && asked.iter().all(|name| is_done(&state.pipes[name])) {
                return false;
            }
            if asked.iter().any(|name| is_urgent(&state.pipes[name]))
                || self.0.changed.wait_until(&mut state, next).timed_out()
            {
                return true;
            }
        }
    }

    /// Reads no more, so that the next round is the last. False if no pipe is being read.
    pub fn stop(&self) -> bool {
        let mut state = self.0.state.lock();
        state.pipes.values_mut().for_each(|pipe| _ = pipe.end.get_or_insert(End::Stopped));
        self.0.changed.notify_all();
        !state.pipes.is_empty()
    }

    /// Uses a plain thread: Tokio waits for blocking tasks at shutdown, and would hang on an idle pipe.
    fn start_reading(&self, name: &str) -> io::Result<()> {
        let (shared, name) = (Arc::clone(&self.0), name.to_owned());
        let read = move || {
            let read = match name.as_str() {
                "-" => shared.fill(&name, io::stdin()),
                path => File::open(path).and_then(|pipe| shared.fill(&name, pipe)),
            };
            let end = read.map_or_else(|error| End::Failed(error.to_string()), |()| End::OfInput);
            shared.state.lock().pipes.entry(name).or_default().end.get_or_insert(end);
            shared.changed.notify_all();
        };
        std::thread::Builder::new().spawn(read).map(drop)
    }
}

impl Shared {
    fn fill(&self, name: &str, mut input: impl Read) -> io::Result<()> {
        fn pipe<'a>(state: &'a mut MutexGuard<'_, State>, name: &str) -> &'a mut Pipe {
            state.pipes.entry(name.to_owned()).or_default()
        }

        let mut bytes = vec![0; READ_BYTES];
        loop {
            let length = match input.read(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                length => length?,
            };
            let mut state = self.state.lock();
            if length == 0 || pipe(&mut state, name).end.is_some() {
                return Ok(());
            }
            pipe(&mut state, name).buffer.extend(&bytes[..length]);
            while pipe(&mut state, name).buffer.len() >= MAX_BUFFER_BYTES {
                self.changed.notify_all();
                self.changed.wait(&mut state);
            }
            if pipe(&mut state, name).end.is_some() {
                return Ok(());
            }
        }
    }
}

impl Pipe {
    /// Moves the whole records out of the buffer. `None` if there is none.
    fn next_round(
        &mut self,
        session: &SessionState,
        path: &str,
        format: Option<Format>,
        options: &Options,
    ) -> Result<Option<TempCopy>> {
        let in_pipe = |error: FileError| error.in_file(path);
        let is_complete = matches!(self.end, Some(End::OfInput));
        if self.framing.is_none() {
            self.framing =
                Framing::detect(&mut self.buffer, is_complete, format, options).map_err(in_pipe)?;
        }
        let length = match &self.framing {
            Some(_) if is_complete => self.buffer.len(),
            Some(framing) => framing.whole_records_len(&self.buffer),
            None => 0,
        };
        let records = &self.buffer[..length];
        let copy = match &self.framing {
            Some(framing) if !records.trim_ascii().is_empty() => {
                Some(TempCopy::of(session, path, framing.header().chain(records))?)
            }
            _ => None,
        };
        self.buffer.drain(..length);
        match &self.end {
            Some(End::Failed(cause)) if copy.is_none() => {
                return Err(in_pipe(FileError::new(format!(
                    "the pipe cannot be read ({cause}); check its writer"
                ))));
            }
            Some(End::OfInput | End::Stopped) => self.buffer.clear(),
            _ if length == 0 && self.buffer.len() >= MAX_BUFFER_BYTES => {
                let limit = MAX_BUFFER_BYTES >> 20;
                let message = format!(
                    "no record ends within {limit} MiB; look for a quote or a bracket that is never closed"
                );
                return Err(in_pipe(FileError::new(message)));
            }
            _ => {}
        }
        Ok(copy)
    }
}
