//! From SQL text to a logical plan: `INSERT NEW`, and whatever else DataFusion accepts.

mod dialect;
mod grammar;
mod guards;
mod handled;
mod index;
mod limits;
mod literals;
mod params;
mod parse;
mod shape;
mod sources;
mod statement;
mod stores;

pub use self::handled::SourceQuery;
pub(crate) use self::handled::{Planned, plan_sql};
pub use self::limits::{MAX_STATEMENT_BYTES, allow_deep_statements, statement_too_long};
