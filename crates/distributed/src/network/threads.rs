//! Threads for network I/O only. They answer pings however busy the compute threads are, so silence means
//! that a machine is gone.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

const THREADS: usize = 2;

/// Dropping it closes the connections that it serves.
#[derive(Debug)]
pub struct NetworkThreads {
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl NetworkThreads {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(THREADS)
            .thread_name("network")
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for NetworkThreads {
    /// A runtime that is simply dropped blocks, which panics in asynchronous code.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
