//! DDL statements. They commit as INSERT NEW does, so they work on every table that it can write.

mod alter;
mod clustering;
mod columns;
mod create;
mod expressions;
mod properties;
mod rename;
mod show;
mod types;
mod warehouse;

pub use alter::alter;

pub use create::{create, is_registered, new_table};
pub use warehouse::warehouse_command;

pub use clustering::clustering_domain;
pub use show::{show_create, show_properties};
