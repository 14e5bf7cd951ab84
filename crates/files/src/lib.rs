//! CSV, JSON, Parquet and Arrow readers for [DataFusion](datafusion) that take files as people save them.
//!
//! A file gives the table that its clean twin would, or an error that names the option which
//! settles the doubt. Types come from the whole file or, under `INSERT NEW`, from the target.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_file_readers::FileReadersExt;
//! use datafusion_insert_new::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # std::env::set_current_dir(&scratch)?;
//! let ctx = SessionContext::new().with_file_readers();
//! std::fs::write("fares.csv", "Code;Fare;Day\n007;12,5;01/02/2026\n7;3,25;03/02/2026\n")?;
//!
//! let guessing = "INSERT NEW INTO './fares' KEYS (code) SELECT * FROM 'fares.csv'";
//! assert!(ctx.run_sql(guessing).outcome().await.unwrap_err().to_string().contains("date_order"));
//!
//! let told = "INSERT NEW INTO './fares' KEYS (code) SELECT * FROM read_csv('fares.csv', date_order => 'dmy')";
//! assert_eq!(ctx.run_sql(told).outcome().await?.inserted, 2);
//! # Ok(())
//! # }
//! ```
//!
//! What a reader passes over or assumes, such as a title or an encoding, is a notice of the statement, and
//! goes to the `log` crate as a warning.

// A module imports only those that come before it here:
//   error, serde_helpers, values, input, format, options, rows, inferred, csv, json, columnar, layout,
//   rounds, profile, plan, batch, convert, prune, exec, workers, file_set, table, source, query, upload,
//   json_functions, session, fuzz

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

mod batch;
mod columnar;
mod convert;
mod csv;
mod error;
mod exec;
mod file_set;
mod format;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod inferred;
mod input;
mod json;
mod json_functions;
mod layout;
mod options;
mod plan;
mod profile;
mod prune;
mod query;
mod rounds;
mod rows;
mod serde_helpers;
mod session;
mod source;
mod table;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod upload;
mod values;
#[doc(hidden)]
pub mod workers;

#[doc(hidden)]
pub use format::READER_FUNCTIONS;
#[doc(hidden)]
pub use options::option_names;
#[doc(hidden)]
pub use rounds::PipeRounds;
pub use session::FileReadersExt;
#[doc(hidden)]
pub use session::with_pipe_rounds;
