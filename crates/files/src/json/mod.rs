//! JSON Lines, an array of objects, or objects one after another. Numbers keep their digits.

mod infer;
mod read;
mod records;

pub use self::infer::infer;
pub use self::read::{read, value};
pub use self::records::{Layout, Style};
