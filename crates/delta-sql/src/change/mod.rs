//! Statements that add, change or remove rows.

mod insert;
mod merge;
mod rows;
mod scope;

pub use insert::{insert, refuse_swapped};
pub use merge::merge;
pub use rows::{delete, update};
pub use scope::{Scope, find_column};
