//! Delimited text: find the layout, look through every row, and then read the rows.

mod header;
mod layout;
mod odd;
mod read;
mod records;
mod survey;
mod tally;

pub use self::layout::Layout;
pub use self::read::{read, to_json, values};
#[cfg(feature = "fuzz")]
pub use self::records::{Dialect, Record, Records};
pub use self::survey::survey;
