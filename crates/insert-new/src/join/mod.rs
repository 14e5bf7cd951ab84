//! The anti-join of a buffered batch with a snapshot. `anti_join.rs` has the algorithm.

mod anti_join;
mod duplicates;
mod examples;
mod filter;
mod groups;
mod key_scan;
mod lookup;
mod partitioned;
mod primary_key;
mod probe;
mod shared;
mod shuffled;
mod snapshot_side;
mod violation;

pub use self::anti_join::{AntiJoin, validate};
pub use self::duplicates::{DuplicateSearch, Losers, RowOrder, repeated_key};
pub use self::lookup::KeyLookup;
pub use self::primary_key::PrimaryKeyCheck;
pub use self::probe::{Matches, newer_snapshot};
pub(crate) use self::shared::{Claims, SharedJoin};
pub use self::violation::{Violation, conflict_reason, refuse, refuse_empty, refuse_too_many};
