//! Files as the tables of a query, with their types settled by where the query's rows go.

mod calls;
mod lineage;
mod sources;
mod typing;

pub use self::sources::Sources;
pub use self::typing::plan_typed;
