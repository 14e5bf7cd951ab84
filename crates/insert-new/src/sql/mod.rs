//! From SQL text to a logical plan: `INSERT NEW`, and whatever else DataFusion accepts.

mod dialect;
mod files;
mod grammar;
mod literals;
mod overlay;
mod params;
mod parse;
mod sources;
mod statement;

pub(crate) use statement::plan_sql;
