//! Group commit: small statements of one session share a check, a data file and a commit.
//!
//! Each runs its own query and validates its own rows. It then needs its table's turn. If that is free, it
//! commits alone at once. Those that arrive meanwhile queue up, and the next turn takes them together:
//!
//! ```text
//! A  query ─ check ─ write ─ commit
//! B     query ─ ─ ─ wait ─ ─ ─ ─ ─ ┬ check ─ write ─ commit
//! C           query ─ ─ wait ─ ─ ─ ┘
//! ```
//!
//! `queue.rs` hands out turns and forms groups, `member.rs` is a waiting statement, and `operation.rs`
//! runs a group through the same transaction as any other statement.

mod member;
mod operation;
mod queue;

pub(super) use self::member::Admission;
pub(crate) use self::queue::CommitQueues;
