//! Commits. Every statement that writes is an `Operation` under the one loop in `commit.rs`.

mod commit;
mod commit_file;
mod lease;
mod publish;

pub use self::commit::{CommitCheck, CommitOutcome, Operation, Transaction};
pub use self::commit_file::{Changes, CommitInfo};
