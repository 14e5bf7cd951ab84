//! JSON Lines, an array of objects, or objects one after another. Numbers keep their digits.

mod read;
mod records;
mod survey;

pub use self::read::{read, value};
pub use self::records::Layout;
pub use self::survey::survey;
