//! Resolves a statement against its target, and plans it.
//!
//! SQL, `EXPLAIN` and the DataFrame builder all come through `logical_plan`, so they accept and
//! refuse the same things.

mod clauses;
mod guesses;
mod idle;
mod naming;
mod nodes;
mod planner;
mod projections;
mod repeatable;
mod request;
mod resolve;

pub use self::clauses::clause_expressions;
pub(crate) use self::guesses::guess_notice;
pub(crate) use self::idle::idle_plan;
pub(crate) use self::naming::UNNAMED;
pub use self::naming::{named_columns, refuse_swapped, require_same_order};
pub(crate) use self::nodes::logical_plan;
pub use self::planner::physical_plan;
pub(crate) use self::planner::{InsertNewPlanner, inserts_new, lower, source_files};
pub(crate) use self::projections::keep_repeated_projections;
pub(crate) use self::repeatable::is_repeatable;
pub use self::request::Item;
pub(crate) use self::request::Request;
pub(crate) use self::resolve::Resolver;
