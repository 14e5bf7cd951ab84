//! `INSERT NEW` for [DataFusion](datafusion): loads facts into Delta Lake, each key once.
//!
//! Rows whose key is absent from the table are added, in one commit that changes nothing else. A
//! rerun adds nothing, and writers that race all succeed.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_insert_new::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # std::env::set_current_dir(&scratch)?;
//! let ctx = SessionContext::new().with_insert_new();
//!
//! let sql = "INSERT NEW INTO './trees' (id, name) KEYS (id) VALUES (1, 'ash'), (2, 'birch')";
//! assert_eq!(ctx.run_sql(sql).outcome().await?.inserted, 2);
//!
//! let batch = ctx.sql("VALUES (2, 'birch'), (3, 'cedar')").await?;
//! let outcome = batch.insert_new("./trees").keys(["id"]).await?;
//! assert_eq!((outcome.inserted, outcome.skipped), (1, 1));
//! # Ok(())
//! # }
//! ```
//!
//! The Cargo features `s3`, `azure` and `gcs` add those stores. A store that is registered with
//! the session needs none of them. The Tokio runtime must have its timer enabled.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

mod api;
mod delta;
mod error;
mod exec;
#[doc(hidden)]
pub mod hooks;
mod index_status;
mod keys;
mod names;
mod outcome;
mod patience;
mod plan;
mod policy;
mod rejection;
mod settings;
mod sql;
mod stock_nodes;
mod tasks;
#[cfg(test)]
mod tests;

pub use api::{DataFrameExt, InsertNew, Results, RunSql, SessionContextExt, SessionStateBuilderExt};
pub use error::{Error, Result};
pub use index_status::IndexStatus;
pub use outcome::Outcome;
pub use policy::{Concurrency, Conflicts, Duplicates, EmptySource, InvalidRows, NullKeys, SchemaEvolution};
pub use rejection::{ColumnValue, RejectedRow, Rejection, Rule};

/// The extension traits, for a glob import.
pub mod prelude {
    pub use crate::{DataFrameExt, SessionContextExt, SessionStateBuilderExt};
}
