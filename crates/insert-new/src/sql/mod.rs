//! From SQL text to a logical plan: `INSERT NEW`, and whatever else DataFusion accepts.

mod dialect;
mod files;
mod grammar;
mod guards;
mod handled;
mod index;
mod limits;
mod literals;
mod overlay;
mod params;
mod parse;
mod shape;
mod sources;
mod statement;
mod stores;

pub use files::{Destination, ListedFile, Listing};
pub(crate) use handled::{Planned, plan_sql};
pub use handled::{SourceQuery, Statement};
pub use limits::{MOST_STATEMENT_BYTES, allow_deep_statements, statement_too_long};
