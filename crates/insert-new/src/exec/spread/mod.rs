//! Runs a statement on workers. The engine behind [`Cluster`] moves plans and rows; this says which.
//!
//! The batch is shuffled by key, and each worker holds its shard until the statement ends. From
//! then on the coordinator gives orders, and gets back counts and descriptions of files:
//!
//! ```text
//! Open     each worker sees the table, and keeps a shard for as long as this order's stream lives
//! Hold     query → convert → shuffle by key → hold
//! Choose   each shard says which rows of which files could hold its keys
//! Probe    those rows, each read by one worker → shuffle by key → past the shard's keys
//! Judge    each shard applies the policy
//! Write    each shard writes its new rows; few rows are first gathered on one worker
//! Close    each worker removes the files that the commit did not take
//! ```
//!
//! After a lost race, Choose to Write run again for the rival's files alone.

mod brief;
mod check;
mod cluster;
mod crew;
mod cut;
mod fault;
mod hand_over;
mod ordering;
mod placement;
mod protocol;
mod shards;
mod surveyors;
mod worker;

pub use self::cluster::{Cluster, Link, Place};
pub(crate) use self::cluster::{InstalledCluster, Spreading};
pub use self::cut::{cut, deal};
pub use self::fault::{blame, seal, worker_failed};
pub(super) use self::placement::place;
pub use self::protocol::VERSION;
pub(super) use self::protocol::{Blob, Route, Rows, garbled};
pub(super) use self::shards::Shards;
pub use self::surveyors::Surveyors;
pub use self::worker::{Site, UnpackExpression, Visit};
