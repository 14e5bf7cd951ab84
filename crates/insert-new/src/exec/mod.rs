//! Runs a resolved statement.
//!
//! ```text
//! CommitExec            one partition; the only node that commits
//!   WriteExec           new rows in, add actions out
//!     AntiJoinExec      holds the batch, and streams the table's keys past it
//!       ConformExec     converts and validates the query's rows
//!       StoredKeysExec  the key columns of candidate files
//! ```
//!
//! On workers, [`spread`] takes the place of the nodes below the commit.

mod batch;
mod commit;
mod conform;
mod index;
mod join;
mod load;
mod memory;
mod nodes;
mod part;
mod plain;
mod quarantine;
mod returning;
mod rows;
mod run;
mod spool;
pub(crate) mod spread;
mod statement;
mod unread;
mod write;

pub(crate) use conform::{Conformer, Conversion, Digits, Feed, check_conversion, type_name};
pub use conform::{conversion_reason, session_zone};
pub(crate) use index::{create_index, drop_index, indexes};
pub(crate) use load::{Load, Replan};
pub use nodes::{LanesExec, is_our_source, is_row_wise, pack_node, unpack_node};
pub(crate) use nodes::{OnWorkersRule, physical_plan};
pub(crate) use plain::{PlainCommit, PlainRows};
pub(crate) use quarantine::{QUARANTINE_KEYS, quarantine_schema};
pub(crate) use returning::Returning;
pub(crate) use run::Watch;
pub use unread::{Unread, UnreadRow};
