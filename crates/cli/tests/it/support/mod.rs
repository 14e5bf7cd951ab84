//! What the tests have in common.

mod process;
mod sandbox;
pub mod server;
mod terminal;
mod workers;

pub use process::{Finished, Process, wait_until};
pub use sandbox::{COMMAND, Sandbox};
use serde_json::{Value, json};
pub use terminal::{COLUMNS, PROMPT, Terminal};
pub use workers::TOKEN;

/// A statement that loads the keys `first..=last`.
pub fn load(target: &str, first: u64, last: u64) -> String {
    format!("INSERT NEW INTO {target} KEYS (id) SELECT value AS id FROM generate_series({first}, {last})")
}

/// The result of a load without repeated or quarantined rows.
pub fn outcome(inserted: u64, skipped: u64, version: u64) -> Value {
    json!({"inserted": inserted, "skipped": skipped, "quarantined": 0, "duplicates": 0, "version": version})
}
