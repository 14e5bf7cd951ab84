//! Writes that stream their rows: plain INSERT, CREATE and ALTER. They share INSERT NEW's writer and transaction.

mod metadata;
mod operation;
mod rows;

pub use self::metadata::{alter_table, create_table};
pub use self::operation::PlainOperation;
pub use self::rows::{Rows, conformed, refuse_invalid};
