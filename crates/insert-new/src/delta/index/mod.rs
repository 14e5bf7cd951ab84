//! What a key index needs of its table: a folder, and names for columns and files that last.

mod folder;
mod keys;

pub(crate) use folder::{IndexFolder, Listed};
pub(crate) use keys::{IndexKeys, IndexedColumn};
