//! The flags of `insert-new worker`, and those with which the shell uses workers.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use datafusion_insert_new_distributed::{Worker, WorkerPool};
use insert_new_server::Security;

use super::listening::{TlsArguments, read, secret};
use super::size::parse_size;
use crate::failure::Failure;

#[derive(Debug, Args)]
#[command(next_help_heading = "Workers")]
pub struct WorkerList {
    /// Run large INSERT NEW statements on these workers. Their secret is read from INSERT_NEW_WORKER_TOKEN
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    workers: Vec<String>,

    /// Trust this PEM authority instead of the system's, and use TLS on loopback too
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "workers")]
    tls_ca: Option<PathBuf>,

    /// Reach workers off loopback without encryption
    #[arg(long, requires = "workers", conflicts_with = "tls_ca")]
    no_tls: bool,
}

impl WorkerList {
    pub fn workers(&self) -> Result<Option<WorkerPool>, Failure> {
        if self.workers.is_empty() {
            return Ok(None);
        }
        let mut workers = WorkerPool::new(&self.workers, token()?);
        if let Some(path) = &self.tls_ca {
            workers = workers.tls_ca(read(path)?);
        }
        Ok(Some(if self.no_tls { workers.without_tls() } else { workers }))
    }
}

/// Serve as a worker for shells that are started with --workers.
///
/// It reads and writes files, with this process's permissions and credentials, for whoever has the
/// secret in INSERT_NEW_WORKER_TOKEN. Once ready, it prints its address.
#[derive(Debug, Args)]
pub struct WorkerArguments {
    /// Port 0 takes a free one. Off loopback, give --tls-cert or --no-tls
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7733")]
    pub listen: String,

    /// Spill to disk beyond this size, such as 512M or 4G [default: 60% of the memory available]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    #[command(flatten)]
    tls: TlsArguments,

    /// Trust this PEM authority instead of the system's, when calling the other workers
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

impl WorkerArguments {
    pub fn worker(&self) -> Result<Worker, Failure> {
        let mut worker = Worker::new(token()?);
        if let Some(path) = &self.tls_ca {
            worker = worker.tls_ca(read(path)?);
        }
        Ok(match self.tls.security()? {
            Security::Tls { certificate, key } => worker.tls(certificate, key),
            Security::Plain => worker.without_tls(),
            Security::Loopback => worker,
        })
    }
}

fn token() -> Result<String, Failure> {
    secret("INSERT_NEW_WORKER_TOKEN", "the workers and the coordinator")
}
