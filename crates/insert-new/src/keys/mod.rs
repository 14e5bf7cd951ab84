//! Key equality and order, independent of Delta and of any plan.

mod canonical;
mod filter;
mod sieve;
mod stable;
mod table;

pub(crate) use canonical::{KeyColumn, Keys, Value};
pub(crate) use filter::{KeyFilter, Range};
pub(crate) use stable::stable_hashes;
pub(crate) use table::KeyTable;
