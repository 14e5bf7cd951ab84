//! The grammar of the statements that add, change or remove rows.

mod insert;
mod merge;
mod rows;

pub use insert::{Insert, destination, filled_columns, refuse_swapped};
pub use merge::merge;
pub use rows::{column_path, command, delete, update};
