//! From the text of a value to its type and its meaning.
//!
//! The first pass collects [`ValueStats`] on each column of each file. They decide the file's number and date
//! formats, and the type if none is declared. In the second pass, a [`ColumnBuilder`] parses the values by
//! the resulting [`ParseSpec`].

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
pub use self::number::{DecimalMark, debit};
pub use self::spec::{ColumnOptions, ParseSpec};
pub use self::value_stats::{ValueStats, is_typed};
