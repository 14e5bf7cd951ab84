//! Standard input and named pipes. They are copied to disk, because every input is read twice.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion_insert_new::{Error, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use insert_new_common::invalid;
use parking_lot::Mutex;

use crate::error::FileError;

const STANDARD_INPUT: [&str; 3] = ["-", "/dev/stdin", "/dev/fd/0"];

type SharedCopy = Shared<BoxFuture<'static, Result<TempCopy>>>;

pub struct Pipes {
    may_read_standard_input: bool,
    /// Standard input can be read once, and a script may name it twice.
    standard_input: Mutex<Option<SharedCopy>>,
}

impl Pipes {
    pub fn new(may_read_standard_input: bool) -> Self {
        Self { may_read_standard_input, standard_input: None.into() }
    }

    pub fn is_pipe(path: &str) -> bool {
        STANDARD_INPUT.contains(&path) || is_fifo(path)
    }

    pub fn is_standard_input(path: &str) -> bool {
        STANDARD_INPUT.contains(&path)
    }

    pub async fn drain(&self, state: &SessionState, path: &str) -> Result<TempCopy> {
        let folder = temp_folder(state);
        if !STANDARD_INPUT.contains(&path) {
            let owned = path.to_owned();
            return copy_to_disk(path, folder, move || File::open(owned)).await;
        }
        if !self.may_read_standard_input {
            return Err(invalid!(
                "'{path}' is standard input, which is not free to be read here; give the statement with -c or -f \
                 (in Rust, call with_standard_input)"
            ));
        }
        let start = || copy_to_disk(path, folder, || Ok(io::stdin())).shared();
        let copy = self.standard_input.lock().get_or_insert_with(start).clone();
        copy.await
    }
}

#[cfg(unix)]
fn is_fifo(path: &str) -> bool {
    std::fs::metadata(path).is_ok_and(|found| std::os::unix::fs::FileTypeExt::is_fifo(&found.file_type()))
}

#[cfg(not(unix))]
fn is_fifo(_: &str) -> bool {
    false
}

/// Uses a plain thread: Tokio waits for blocking tasks at shutdown, and would hang on an idle pipe.
fn copy_to_disk<R: Read>(
    path: &str,
    folder: PathBuf,
    open: impl FnOnce() -> io::Result<R> + Send + 'static,
) -> BoxFuture<'static, Result<TempCopy>> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let copy = move || TempCopy::new(&folder, open()?);
    let started = std::thread::Builder::new().spawn(move || drop(sender.send(copy())));
    let path = path.to_owned();
    let copied = async { started.map(drop).and(receiver.await.map_err(io::Error::other)?) };
    copied.map(move |copied| copied.map_err(|error| cannot_copy(&path, &error))).boxed()
}

fn temp_folder(state: &SessionState) -> PathBuf {
    state.runtime_env().disk_manager.temp_dir_paths().pop().unwrap_or_else(std::env::temp_dir)
}

fn cannot_copy(path: &str, error: &io::Error) -> Error {
    FileError::new(format!(
        "it cannot be copied to a temporary file ({error}); point TMPDIR at a disk with room"
    ))
    .in_file(path)
}

/// A reader of an anonymous temporary file, which is deleted when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct TempCopy {
    file: Arc<Mutex<File>>,
    pub(super) size: u64,
    position: u64,
}

impl TempCopy {
    fn new(folder: &Path, mut bytes: impl Read) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(folder)?;
        let size = io::copy(&mut bytes, &mut file)?;
        Ok(Self::adopt(file, size))
    }

    /// Takes over a temporary file of `size` bytes.
    pub fn adopt(file: File, size: u64) -> Self {
        Self { file: Arc::new(file.into()), size, position: 0 }
    }

    /// A copy of `bytes`, which came from the pipe at `path`.
    pub fn of(state: &SessionState, path: &str, bytes: impl Read) -> Result<Self> {
        Self::new(&temp_folder(state), bytes).map_err(|error| cannot_copy(path, &error))
    }

    pub(super) fn starting_at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }
}

impl Read for TempCopy {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        file.read(buffer).inspect(|read| self.position += *read as u64)
    }
}
