//! DDL statements. They commit as INSERT NEW does, so they work on every table that it can write.

mod alter;
mod columns;
mod create;
mod properties;
mod warehouse;

pub use alter::alter;

pub use create::{create, is_registered, new_table};
pub use warehouse::show_tables;
