//! Statements on workers in this process. `sql-tests/` runs on workers too.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod failures;
mod policies;
mod queries;
mod races;
mod store;
mod world;
