//! The coordinator's side of a statement that runs on workers.
//!
//! The batch is shuffled by key, and each worker holds its shard until the statement ends. From
//! then on the coordinator sends requests, and gets back counts and descriptions of files:
//!
//! ```text
//! Open      each worker opens the table, and keeps a shard for as long as this request's stream lives
//! Hold      query → convert → shuffle by key → buffer
//! Choose    each shard says which rows of which files could hold its keys
//! Probe     those rows, each read by one worker → shuffle by key → match with the shard's keys
//! Classify  each shard applies the policy
//! Write     each shard writes its new rows; few rows are first gathered on one worker
//! Close     each worker removes the files that the commit did not take
//! ```
//!
//! After a commit conflict, Choose to Write run again, for only the files that the other writer added.

mod check;
mod cluster;
mod forward;
mod group;
mod link;
mod ordering;
mod placement;
mod profile;
mod rule;
mod write;

pub use self::cluster::Cluster;
pub use self::rule::install_cluster;
