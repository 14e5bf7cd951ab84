//! Exposes files as a query's tables. Their column types follow the table that the query's rows go to.

mod calls;
mod lineage;
mod sources;
mod text_uses;
mod typing;

pub use self::sources::Sources;
pub use self::typing::plan_typed;
