//! `insert-new serve`: takes rows over HTTP into the tables of a warehouse, each key once.
//!
//! A request is one `INSERT NEW`, and concurrent ones share commits as the statements of any session do.
//! The routes are stable, but nothing in this crate's Rust API is.
//!
//! ```text
//! listener ─▶ routes ─▶ request ─▶ body ─▶ tables ─▶ the file readers ─▶ a prepared INSERT NEW
//! ```

// A module imports only those that come before it here:
//   problem, metrics, request, body, decoded, upkeep, tables, routes, listener

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

mod body;
mod decoded;
mod listener;
mod metrics;
mod problem;
mod request;
mod routes;
mod tables;
mod upkeep;

#[doc(hidden)]
pub use crate::listener::{Security, Server, ServerOptions, SetupError};
