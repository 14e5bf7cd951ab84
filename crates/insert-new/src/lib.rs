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

// In the order in which a statement runs. Each module imports only those below it. The hidden ones
// serve our other crates, and are not stable API.
mod api;

#[doc(hidden)]
pub mod sql;

#[doc(hidden)]
pub mod logical;

#[doc(hidden)]
pub mod physical;

#[doc(hidden)]
pub mod join;

#[doc(hidden)]
pub mod index;

#[doc(hidden)]
pub mod extension;

#[doc(hidden)]
pub mod resolved;

#[doc(hidden)]
pub mod source_files;

#[doc(hidden)]
pub mod ledger;

#[doc(hidden)]
pub mod key_columns;
#[doc(hidden)]
pub mod malformed;
mod outcome;
#[doc(hidden)]
pub mod overlay;
#[doc(hidden)]
pub mod target;

#[doc(hidden)]
pub mod settings;

#[doc(hidden)]
pub mod policy;

mod choices;
mod statement_limits;

#[doc(hidden)]
pub use api::PreparedInsert;
pub use api::{DataFrameExt, InsertNew, Results, RunSql, SessionContextExt, SessionStateBuilderExt};

pub use choices::{Concurrency, Conflicts, Duplicates, EmptySource, InvalidRows, NullKeys, SchemaEvolution};
pub use insert_new_common::{ColumnValue, Error, Notice, NoticeKind, RejectedRow, Rejection, Result, Rule};
pub use outcome::{IndexStatus, Outcome, WriteOutcome};
pub use statement_limits::StatementLimits;

/// The extension traits, for a glob import.
pub mod prelude {
    pub use crate::{DataFrameExt, SessionContextExt, SessionStateBuilderExt};
}
