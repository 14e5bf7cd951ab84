//! From the text of a value to its type and its meaning.
//!
//! A first pass gathers [`Evidence`] on each column of each file. That settles how the file spells
//! numbers and dates, and the type if no target does. A [`Reading`] then builds the column.

mod builder;
mod column;
mod date;
mod evidence;
mod guess;
pub mod json;
mod node;
mod number;
mod reading;
mod words;

pub use self::column::ColumnBuilder;
pub use self::date::DateOrder;
pub use self::evidence::{Evidence, is_typed};
pub use self::guess::Habits;
pub use self::node::{Node, type_of};
pub use self::number::Mark;
pub use self::reading::{Reading, Setting};
pub use self::words::is_missing;
