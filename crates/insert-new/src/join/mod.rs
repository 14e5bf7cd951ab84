//! The anti-join of a buffered batch with a snapshot. `anti_join.rs` has the algorithm.

mod anti_join;
mod examples;
mod filter;
mod groups;
mod lookup;
mod shuffled;
mod snapshot_side;
mod violation;

pub use self::anti_join::{AntiJoin, Matches, newer_snapshot, validate};
pub use self::lookup::KeyLookup;
pub use self::violation::{Violation, conflict_reason, refuse, refuse_empty};
