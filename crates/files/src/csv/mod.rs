//! Delimited text: find the layout, look through every row, and then read the rows.

mod header;
mod infer;
mod layout;
mod marks;
mod non_data;
mod read;
mod records;
mod stats;

pub use self::infer::infer;
pub use self::layout::Layout;
pub use self::read::{read, to_json, values};
pub use self::records::Dialect;
#[cfg(feature = "fuzz")]
pub use self::records::{Record, Records};
