//! Reads data files. Queries, the change feed, key checks and index builds all use this one reader.
//!
//! ```text
//! files of a snapshot ─▶ prune by the log ─▶ FileScan::splits ─▶ ScanSplit::read ─▶ record batches
//!                        (partition values,   (row groups, pages,  (column mapping,
//!                         statistics)          deletion vectors)    widening, partition values)
//! ```

mod adapt;
mod calendar;
mod catalog;
mod change_feed;
mod column_tasks;
mod exec;
mod file_bytes;
mod file_scan;
mod filter;
mod padding;
mod paged;
mod parquet_file;
mod partitions;
mod positions;
mod predicate;
mod provider;
mod prune;
mod pushdown;
mod reader;

pub(crate) use self::adapt::Adapter;
pub use self::adapt::Rebaser;
pub use self::calendar::is_ancient;
pub use self::catalog::{DeltaFactory, table_behind};
pub use self::exec::DeltaScanExec;
pub use self::file_bytes::{FileBytes, ReadRanges};
pub use self::file_scan::{FileRows, FileScan, ScanFile};
pub use self::filter::ScanFilter;
pub use self::padding::unpadded;
pub use self::parquet_file::{ParquetFile, Pruning, RowGroupPart};
pub use self::partitions::partition_batch;
pub use self::positions::{RowColumn, RowsByFile};
pub use self::predicate::PredicateFilter;
pub use self::provider::DeltaTableProvider;
pub use self::pushdown::{PushedPredicate, scan_partitions};
pub use self::reader::{OpenFile, ScanSplit};
