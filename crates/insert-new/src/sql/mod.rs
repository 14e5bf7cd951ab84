//! From SQL text to a logical plan: `INSERT NEW`, and whatever else DataFusion accepts.

mod dialect;
mod files;
mod grammar;
mod guards;
mod handled;
mod index;
mod literals;
mod overlay;
mod params;
mod parse;
mod sources;
mod statement;

pub use handled::Statement;
pub(crate) use handled::{Planned, plan_sql};
