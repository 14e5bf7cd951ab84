//! Worker processes.

use super::{Process, Sandbox};

pub const TOKEN: (&str, &str) = ("INSERT_NEW_WORKER_TOKEN", "for the processes of one test");
pub const ALWAYS: &str = "SET insert_new.distribute = 'always'";

pub struct WorkerProcess {
    pub process: Process,
    pub address: String,
}

impl Sandbox {
    pub fn with_token(mut self) -> Self {
        self.environment.insert(TOKEN.0.into(), TOKEN.1.into());
        self
    }

    pub fn start_worker(&self) -> WorkerProcess {
        let (mut process, mut address) = (self.start(&["worker", "--listen", "127.0.0.1:0"]), String::new());
        process.run_until("the worker's address", |stdout| {
            address = stdout.trim().to_owned();
            stdout.ends_with('\n')
        });
        WorkerProcess { process, address }
    }

    /// Starts `sql`, with every INSERT NEW on `workers`.
    pub fn start_on(&self, workers: &[WorkerProcess], sql: &str) -> Process {
        let addresses = Vec::from_iter(workers.iter().map(|worker| worker.address.as_str())).join(",");
        self.start(&["--workers", &addresses, "--format", "ndjson", "-c", ALWAYS, "-c", sql])
    }
}
