//! The grammar of the statements that add, change or remove rows.

mod deduplicate;
mod insert;
mod merge;
mod rows;
mod upsert;

pub use deduplicate::deduplicate;
pub use insert::{Insert, destination, filled_columns};
pub use merge::merge;
pub use rows::{column_path, command, delete, update};
pub use upsert::upsert;
