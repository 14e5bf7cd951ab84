//! A Delta Lake client for DataFusion. It serves our other crates, and is not stable API.
//!
//! Each module imports only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `store` | locations, credentials, uploads, and a local disk that survives a power cut |
//! | `actions` | the log's actions, with every field that their writer gave them |
//! | `expression` | expressions over one row; those that a table stores have Spark's meaning |
//! | `metadata` | protocol, features, schema, properties and stored expressions |
//! | `log` | listing, replay, checkpoints and history; gives a `Snapshot` |
//! | `scan` | pruning, column mapping, deletion vectors, the change feed, and the `TableProvider` |
//! | `write` | conversion, constraints, data files, statistics and staging |
//! | `transaction` | the commit loop |

#![doc(hidden)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

pub mod actions;
pub mod expression;
pub mod log;
pub mod metadata;
pub mod scan;
pub mod store;
pub mod transaction;
pub mod write;
