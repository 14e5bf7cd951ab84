//! Resolves a statement against its target, and plans it.
//!
//! SQL, `EXPLAIN` and the DataFrame builder all come through [`logical_plan`], so they accept and
//! refuse the same things.

mod columns;
mod expressions;
mod guesses;
mod index;
mod naming;
mod nodes;
mod planner;
mod request;
mod resolve;
mod shape;
mod spark;
mod target;

pub(crate) use guesses::{Guess, notice as guess_notice};
pub(crate) use index::IndexedTable;
pub(crate) use naming::{UNNAMED, named_columns};
pub(crate) use nodes::logical_plan;
pub(crate) use planner::{InsertNewPlanner, for_workers, inserts_new, lower};
pub(crate) use request::{Item, Request, Target};
pub(crate) use resolve::{check_properties, new_definition, plain_load};
pub(crate) use target::{Found, find_table, target_table};
