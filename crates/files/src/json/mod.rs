//! JSON Lines, an array of objects, or objects one after another. Numbers keep their digits.

mod read;
mod records;
mod survey;
mod value;

pub use self::read::{read, value};
pub use self::records::{Style, is_json};
pub use self::survey::survey;
pub use self::value::{Value, compact};

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    pub style: Style,
    /// The bytes that stand before the first record.
    pub start: usize,
    /// The members of the file's objects, by their names in lower case.
    #[serde(with = "crate::portable::ordered_set")]
    pub names: indexmap::IndexSet<String>,
}
