//! Reads data files. Queries, the change feed, key checks and index builds all use this one reader.
//!
//! ```text
//! files of a snapshot ─▶ prune by the log ─▶ FileScan::splits ─▶ ScanSplit::read ─▶ record batches
//!                        (partition values,   (row groups, pages,  (column mapping,
//!                         statistics)          deletion vectors)    widening, partition values)
//! ```

mod adapt;
mod catalog;
mod change_feed;
mod exec;
mod file_bytes;
mod file_scan;
mod filter;
mod predicate;
mod provider;
mod prune;
mod reader;

pub(crate) use self::adapt::Adapter;
pub use self::catalog::{DeltaFactory, table_behind};
pub use self::exec::DeltaScanExec;
pub use self::file_scan::{FileRows, FileScan, ScanFile};
pub use self::filter::ScanFilter;
pub use self::provider::DeltaTableProvider;
pub use self::reader::{OpenFile, ScanSplit};
