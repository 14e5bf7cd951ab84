//! Equality, order and hashing of values, as grouping and pruning need them.

mod bloom;
mod canonical;
mod table;

pub use bloom::RepeatFilter;
pub use canonical::{KeyColumn, KeyValue, Keys, wide_decimal, word_float};
pub use table::KeyTable;
