//! Runs `INSERT NEW` across many machines, on [datafusion-distributed](datafusion_distributed).
//!
//! Workers read the source and the table's keys, join them and write Parquet. The session that
//! runs the statement is the coordinator, and it alone commits.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_insert_new::prelude::*;
//! use datafusion_insert_new_distributed::{Worker, WorkerPool, WorkersExt};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # std::env::set_current_dir(&scratch)?;
//! // On each worker machine. `insert-new worker` does the same.
//! let worker = Worker::new("a shared secret").listen("127.0.0.1:0").await?;
//!
//! // On the coordinator.
//! let workers = WorkerPool::new([worker.address().to_string()], "a shared secret");
//! let ctx = SessionContext::new().with_workers(workers)?;
//!
//! ctx.run_sql("SET insert_new.distribute = 'always'").await?;
//! let sql = "INSERT NEW INTO './numbers' KEYS (value) SELECT * FROM generate_series(1, 1000)";
//! assert_eq!(ctx.run_sql(sql).outcome().await?.inserted, 1000);
//! # Ok(())
//! # }
//! ```

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

// Each module imports only those below it.
mod pool;

mod coordinator;
mod worker;

mod plan;

mod nodes;

mod shard;

mod network;
mod progress;
mod same_files;
mod task_settings;

mod protocol;

mod error;

#[cfg(test)]
mod tests;

pub use error::SetupError;
pub use pool::{WorkerPool, WorkersExt};
pub use worker::{RunningWorker, Worker};
