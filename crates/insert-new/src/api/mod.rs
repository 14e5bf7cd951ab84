//! What an embedder calls.

mod builder;
mod prepared;
mod results;
mod run_sql;
mod session;

pub use builder::{DataFrameExt, InsertNew};
pub use prepared::PreparedInsert;
pub use results::Results;
pub use run_sql::RunSql;
pub use session::{SessionContextExt, SessionStateBuilderExt};

/// Keeps other crates from implementing the extension traits, so that methods can be added.
mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::SessionContext {}
    impl Sealed for datafusion::prelude::DataFrame {}
    impl Sealed for datafusion::execution::SessionStateBuilder {}
}
