//! Reads `_delta_log`. Every statement gets its `Snapshot` and its history from here.

mod age;
mod authors;
mod bounds;
mod cache;
mod checkpoint;
mod cleanup;
mod history;
mod kernel;
mod merged_entries;
mod portable;
mod restores;
mod segment;
mod snapshot;
mod statement;
mod stats_json;
mod table;

pub use self::bounds::ValueRange;
pub(crate) use self::bounds::{FileBounds, FilteredColumns, StoredColumn};
pub use self::cache::TableCache;
pub(crate) use self::checkpoint::reader_metadata;
pub use self::history::LoggedCommit;
pub use self::portable::{PortableMetadata, PortableSnapshot};
pub use self::restores::Restore;
pub(crate) use self::segment::{LEASE_FILE, LogSegment};
pub(crate) use self::snapshot::Replay;
pub use self::snapshot::{DataFile, Snapshot};
pub use self::statement::StatementSnapshots;
pub use self::table::{Latest, Table};
