//! Finds the files behind a path, and opens them with DataFusion's readers. Not stable API.
//!
//! It is apart from `datafusion-file-readers` because a session without that crate reads paths too,
//! by the same rules.

#![doc(hidden)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

mod listing;
mod stock;

pub use listing::{ListedFile, Listing};
pub use stock::open_with_datafusion;
