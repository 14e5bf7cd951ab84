//! Key equality and order, independent of Delta and of any plan.

mod canonical;
mod filter;
mod sieve;
mod table;

pub(crate) use canonical::{KeyColumn, Keys, Value};
pub(crate) use filter::{KeyFilter, Range};
pub(crate) use table::KeyTable;
