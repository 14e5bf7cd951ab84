//! The threads and open files that the process allows itself.

use std::io;
use std::num::NonZero;

use datafusion_insert_new::StatementLimits;
use tokio::runtime::{Builder, Runtime};

/// Only the pages that are touched take memory, but all count against a limit on address space.
pub const STACK_BYTES: usize = StatementLimits::MAX.thread_stack_bytes();

/// Beyond one for each core, for the reads, writes and syncs that wait on a disk.
const DISK_THREADS: usize = 16;
const MIN_THREADS: usize = 8;

/// The threads that compute, and those that may block.
fn threads() -> (usize, usize) {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    // The rest is for the program itself and the allocator, which reserves 1 GiB at a time.
    let affordable = (address_space() / 6 / STACK_BYTES).max(MIN_THREADS);
    let workers = cores.min(affordable / 3);
    (workers, (workers + DISK_THREADS).min(affordable - workers))
}

/// How many cores a statement is spread over.
pub fn cores() -> usize {
    threads().0
}

pub fn runtime() -> io::Result<Runtime> {
    raise_open_files();
    let (workers, blocking) = threads();
    Builder::new_multi_thread()
        .enable_all()
        .worker_threads(workers)
        .max_blocking_threads(blocking)
        .thread_stack_size(STACK_BYTES)
        .on_thread_start(crate::tty::leave_ctrl_z_to_editor)
        .build()
}

#[cfg(target_os = "linux")]
fn address_space() -> usize {
    use nix::sys::resource::{Resource, getrlimit};
    getrlimit(Resource::RLIMIT_AS).ok().and_then(|(soft, _)| soft.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(target_os = "linux"))]
fn address_space() -> usize {
    usize::MAX
}

/// A load that spills has a file open for each slice of its keys, which is more than macOS allows by default.
#[cfg(unix)]
fn raise_open_files() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    const WANTED: nix::libc::rlim_t = 8192;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this fails, a statement that runs out says so.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(WANTED.min(hard)), hard);
    }
}

#[cfg(not(unix))]
fn raise_open_files() {}

/// glibc reserves 64 MiB of address space for each thread that calls `malloc`. Rust's allocations go to mimalloc,
/// so one arena is enough for the rest.
pub(crate) fn limit_malloc_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "glibc's only other way to set this is an environment variable")]
    // SAFETY: the call takes two integers, and glibc changes the setting under its own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
