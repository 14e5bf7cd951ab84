//! Reads a pipe that stays open, for `--every`. Each round's statements see the whole records that have arrived.
//!
//! A thread fills a bounded buffer. The first statement of a round that names the pipe moves the buffer's whole
//! records to a temporary file, which stays until the round ends, so that a retry reads it again.

mod framing;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::SessionState;
use datafusion_insert_new::Result;
use insert_new_common::invalid;
use parking_lot::{Condvar, Mutex};

use self::framing::Framing;
use crate::error::FileError;
use crate::file_set::FileSet;
use crate::format::Format;
use crate::input::{Pipes, TempCopy};
use crate::options::Options;

/// The most that is read from a pipe ahead of its round. The writer then waits.
const MAX_BUFFER_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 64 << 10;

/// Clones share the pipe.
#[derive(Clone, Default)]
pub struct PipeRounds(Arc<Shared>);

#[derive(Default)]
struct Shared {
    pipe: Mutex<Pipe>,
    changed: Condvar,
}

#[derive(Default)]
struct Pipe {
    /// Known once a statement has named it.
    path: Option<String>,
    is_being_read: bool,
    buffer: Vec<u8>,
    end: Option<End>,
    /// Known once the first record has arrived.
    framing: Option<Framing>,
    /// The JSON members that a statement needs and some round has had.
    members: BTreeSet<String>,
    round: Round,
}

/// What the statements of this round read.
#[derive(Default)]
enum Round {
    #[default]
    NotAskedFor,
    Empty,
    Records(TempCopy),
}

enum End {
    OfInput,
    /// Reading was given up, so the last record may be incomplete.
    Stopped,
    Failed(String),
}

impl PipeRounds {
    /// Refuses a second pipe: a statement could not run while either is empty, and the other's records would be lost.
    pub(crate) fn require_one_pipe(&self, path: &str) -> Result<()> {
        let path = if Pipes::is_standard_input(path) { "-" } else { path };
        match self.0.pipe.lock().path.get_or_insert_with(|| path.to_owned()) {
            first if first == path => Ok(()),
            first => Err(invalid!(
                "--every reads one pipe, and the statements name both '{first}' and '{path}'; start a process for each"
            )),
        }
    }

    /// This round's records of the pipe at `path`. `options` gains what earlier rounds found out.
    ///
    /// Without a record the statement cannot be planned, so this fails. The caller tells that case by [`Self::is_empty`].
    pub(crate) fn take(
        &self,
        session: &SessionState,
        path: &str,
        format: Option<Format>,
        options: &mut Options,
    ) -> Result<(TempCopy, Format)> {
        let mut pipe = self.0.pipe.lock();
        if !pipe.is_being_read {
            self.start_reading(path).map_err(|error| FileError::Io(error).in_file(path))?;
            pipe.is_being_read = true;
        }
        if matches!(pipe.round, Round::NotAskedFor) {
            pipe.round =
                pipe.next_round(session, path, format, options)?.map_or(Round::Empty, Round::Records);
            self.0.changed.notify_all();
        }
        let (Round::Records(copy), Some(framing)) = (&pipe.round, &pipe.framing) else {
            return Err(invalid!("'{path}' has no whole record yet"));
        };
        framing.settle(options);
        options.earlier_members.clone_from(&pipe.members);
        Ok((copy.clone(), framing.format()))
    }

    /// Keeps those of a round's JSON members that are `needed`, so that a later round may lack them.
    pub(crate) fn remember_members(&self, round: &FileSet, needed: &HashSet<String>) {
        let members = round.profiles.iter().flat_map(|profile| profile.columns.keys());
        let kept = members.filter(|&member| round.format == Format::Json && needed.contains(member));
        self.0.pipe.lock().members.extend(kept.cloned());
    }

    /// Whether a statement of this round has found the pipe without a record.
    pub fn is_empty(&self) -> bool {
        matches!(self.0.pipe.lock().round, Round::Empty)
    }

    /// Ends a round, and waits until `next` or until the pipe is full or at its end. False if all has been read.
    pub fn wait(&self, next: Instant) -> bool {
        let mut pipe = self.0.pipe.lock();
        let is_read = !matches!(std::mem::take(&mut pipe.round), Round::NotAskedFor);
        loop {
            if is_read && pipe.buffer.is_empty() && matches!(pipe.end, Some(End::OfInput | End::Stopped)) {
                return false;
            }
            let is_urgent = is_read && (pipe.end.is_some() || pipe.buffer.len() >= MAX_BUFFER_BYTES);
            if is_urgent || self.0.changed.wait_until(&mut pipe, next).timed_out() {
                return true;
            }
        }
    }

    /// Reads no more, so that the next round is the last. False if no pipe is being read.
    pub fn stop(&self) -> bool {
        let mut pipe = self.0.pipe.lock();
        if pipe.is_being_read {
            pipe.end.get_or_insert(End::Stopped);
            self.0.changed.notify_all();
        }
        pipe.is_being_read
    }

    /// Uses a plain thread: Tokio waits for blocking tasks at shutdown, and would hang on an idle pipe.
    fn start_reading(&self, path: &str) -> io::Result<()> {
        let (shared, path) = (Arc::clone(&self.0), path.to_owned());
        let read = move || {
            let read = match Pipes::is_standard_input(&path) {
                true => shared.fill(io::stdin()),
                false => File::open(path).and_then(|pipe| shared.fill(pipe)),
            };
            let end = read.map_or_else(|error| End::Failed(error.to_string()), |()| End::OfInput);
            shared.pipe.lock().end.get_or_insert(end);
            shared.changed.notify_all();
        };
        std::thread::Builder::new().spawn(read).map(drop)
    }
}

impl Shared {
    fn fill(&self, mut input: impl Read) -> io::Result<()> {
        let mut bytes = vec![0; READ_BYTES];
        loop {
            let length = match input.read(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                length => length?,
            };
            let mut pipe = self.pipe.lock();
            if length == 0 || pipe.end.is_some() {
                return Ok(());
            }
            pipe.buffer.extend(&bytes[..length]);
            while pipe.buffer.len() >= MAX_BUFFER_BYTES {
                self.changed.notify_all();
                self.changed.wait(&mut pipe);
            }
            if pipe.end.is_some() {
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
