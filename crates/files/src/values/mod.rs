//! From the text of a value to its type and its meaning.
//!
//! A first pass gathers [`ValueStats`] on each column of each file. That settles how the file spells
//! numbers and dates, and the type if no target does. A [`ParseSpec`] then builds the column.

mod column_builder;
mod column_stats;
mod date;
mod guess;
pub mod json;
mod keywords;
mod number;
mod scalar_builder;
mod spec;
mod value_stats;

pub use self::column_builder::ColumnBuilder;
pub use self::column_stats::{ColumnStats, type_of};
pub use self::date::DateOrder;
pub use self::guess::FormatHints;
pub use self::keywords::is_missing;
pub use self::number::DecimalMark;
pub use self::spec::{ColumnOptions, ParseSpec};
pub use self::value_stats::{ValueStats, is_typed};
