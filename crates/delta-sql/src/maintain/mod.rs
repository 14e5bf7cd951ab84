//! Statements that look after a table's files.

mod auto;
mod compaction;
mod optimize;
mod restore;
mod unused;
mod vacuum;
mod z_order;

pub use auto::AutoUpkeep;
pub use optimize::{optimize, reorg};
pub use restore::restore;
pub use vacuum::vacuum;
