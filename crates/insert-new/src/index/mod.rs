//! The key index: which rows of which data files could hold a key.
//!
//! An index is a set of immutable files, which docs/index.md calls pieces. Each maps hashes to the
//! row positions of some data files. A load asks it about the files that statistics leave:
//!
//! ```text
//! covered, no hit     not read; every block that could have held a hit passed its checksum
//! covered, with hits  just those rows are read, less the deleted, and compared as any others are
//! not covered         read as it would be without an index, and covered after the commit
//! ```
//!
//! So the index never says that a key is present, and nothing in it needs to be up to date.

mod build;
mod commands;
mod context;
mod coverage;
mod error;
mod file;
mod folder;
mod format;
mod hash;
mod keys;
mod listing;
mod lookup;
mod manage;
mod merge;
mod state;

mod upkeep;

pub use self::commands::IndexedTable;
pub use self::hash::stable_hashes;
pub use self::keys::IndexKeys;
pub use self::lookup::ROWS_PER_KEY;
pub use self::manage::indexes;
pub use self::state::Index;
