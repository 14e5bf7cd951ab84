//! Everyday Delta Lake SQL, in Spark's spelling, for a session that has `INSERT NEW`.
//!
//! Time travel, history and the change feed; `CREATE` and `ALTER TABLE`; plain `INSERT`; and, once
//! allowed, `DELETE`, `UPDATE`, `MERGE`, `DEDUPLICATE`, `INSERT OVERWRITE`, `REPLACE WHERE`, `RESTORE`, `OPTIMIZE`, `REORG` and `VACUUM`.
//! A statement that writes runs as soon as `run_sql` is awaited, as DataFusion's DDL does.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_delta_sql::{AsOf, DeltaSqlExt, Destructive};
//! use datafusion_insert_new::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # std::env::set_current_dir(&scratch)?;
//! let ctx = SessionContext::new().with_delta_sql([Destructive::Rows]);
//! ctx.run_sql("CREATE TABLE './trees' USING DELTA AS SELECT 1 AS id").await?;
//! ctx.run_sql("DELETE FROM './trees'").await?;
//! assert!(ctx.run_sql("VACUUM './trees'").await.is_err());
//!
//! assert_eq!(ctx.read_delta("./trees", AsOf::Latest).await?.count().await?, 0);
//! assert_eq!(ctx.read_delta("./trees", AsOf::Version(0)).await?.count().await?, 1);
//! # let read_only = datafusion::execution::context::SQLOptions::new().with_allow_dml(false);
//! # assert!(ctx.run_sql("INSERT INTO './trees' VALUES (2)").options(read_only).await.is_err());
//! # assert!(ctx.run_sql("INSERT INTO './trees' VALUES (2)").outcome().await.is_err());
//! # assert_eq!(ctx.read_delta("./trees", AsOf::Timestamp(chrono::Utc::now())).await?.count().await?, 0);
//! # Ok(())
//! # }
//! ```

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

mod approval;
mod change;
mod define;
mod grammar;
mod handler;
mod head;
mod maintain;
mod output;
mod read;
mod rewrite;
mod session;
mod table;
mod write;

pub use approval::Destructive;
pub use read::AsOf;
pub use session::DeltaSqlExt;
