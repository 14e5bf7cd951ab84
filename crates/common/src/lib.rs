//! What all crates of `INSERT NEW` share. Use the documented types through `datafusion-insert-new`,
//! which exports them. The hidden modules are not stable API.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

#[doc(hidden)]
pub mod backoff;
#[doc(hidden)]
pub mod cancellation;
#[doc(hidden)]
pub mod display;
#[doc(hidden)]
pub mod divide;
mod error;
#[doc(hidden)]
pub mod error_json;
#[doc(hidden)]
pub mod json;
#[doc(hidden)]
pub mod keys;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod nodes;
mod notice;
mod rejection;
#[doc(hidden)]
pub mod rows;
#[doc(hidden)]
pub mod spill;
#[doc(hidden)]
pub mod tasks;

pub use error::{Error, Result, find_cause};
pub use notice::{Notice, NoticeKind, Notices};
pub use rejection::{ColumnValue, RejectedRow, Rejection, Rule, excerpt};

/// The first 128 bits of the text's SHA-256. They are stored, so they must never change.
#[doc(hidden)]
pub fn text_hash(text: &str) -> u128 {
    use sha2::{Digest, Sha256};
    Sha256::digest(text)[..16].iter().fold(0, |hash, &byte| hash << 8 | u128::from(byte))
}
