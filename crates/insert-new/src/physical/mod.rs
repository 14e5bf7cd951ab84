//! The physical plan of `INSERT NEW`.
//!
//! ```text
//! InsertNewExec         the sink: writes the new rows, and commits them as a pure add
//!   AntiJoinExec        buffers the batch, and gives the rows whose keys the snapshot lacks
//!     ConformExec       converts the query's rows to the table's types, and marks invalid ones
//!       <query>
//!     DeltaScanExec     the snapshot's key columns; the join tells it which splits to read
//! ```
//!
//! After a lost race the join must run again on the rival's files, without running the query again.
//! A stream cannot do that, so the sink takes the join's state from `AntiJoinExec::join` and owns it.

mod anti_join;
mod conform;
mod execution;
mod group;
mod local;
mod operation;
mod quarantine;
mod report;
mod set_aside;
mod sink;
mod stream_source;

pub use self::anti_join::{AntiJoinExec, rearranged, snapshot_scan};
pub use self::conform::ConformExec;
pub(crate) use self::execution::{Execution, Start};
pub(crate) use self::group::CommitQueues;
pub use self::local::{LocalEngine, LocalWrite, count_written};
pub use self::quarantine::{QUARANTINE_KEYS, RUN_COLUMNS, quarantine_schema};
pub use self::sink::InsertNewExec;

pub use self::stream_source::stream_source;
