//! Statements that look after a table's files.

mod optimize;
mod restore;
mod unused;
mod vacuum;

pub use optimize::optimize;
pub use restore::restore;
pub use vacuum::vacuum;
