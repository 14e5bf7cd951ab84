//! How the sibling crates plug in. Nothing here is part of the stable API.

mod describe;
mod files;
mod progress;
mod table;
pub mod workers;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::DFSchema;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{DdlStatement, DmlStatement, DropTable, LogicalPlan, WriteOp};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use futures::future::BoxFuture;

pub use self::describe::{Description, options, type_name};
pub(crate) use self::files::InstalledReaders;
pub use self::files::{
    Basis, Call, FileReaders, FileRequest, FileSource, Wanted, Wants, convert, install_readers, invalid_file,
    storage_error,
};
pub use self::progress::{Progress, Work};
pub use self::table::TableHandle;
pub use self::write::{Rows, Version, Written, outcome_unknown};
use crate::Result;
pub use crate::delta::{LoggedCommit, Revision};
use crate::error::invalid;
pub use crate::exec::{Unread, UnreadRow, conversion_reason, session_zone};
pub use crate::rejection::excerpt;
pub use crate::sql::{Destination, ListedFile, Listing, SourceQuery, Statement};
pub use crate::sql::{MOST_STATEMENT_BYTES, allow_deep_statements, statement_too_long};

/// Gets the first try at each statement of `run_sql`.
#[async_trait]
pub trait StatementHandler: Send + Sync {
    /// Takes the statement, or leaves it, perhaps rewritten, to be planned as usual. Writes nothing.
    async fn handle(&self, statement: &mut Statement) -> Result<Option<Command>>;
}

pub(crate) struct Installed(pub Box<dyn StatementHandler>);

/// Replaces the session's handler. SQL cannot reach it.
pub fn install(config: &mut SessionConfig, handler: impl StatementHandler + 'static) {
    config.set_extension(Arc::new(Installed(Box::new(handler))));
}

/// Lists the valid names after an unknown one, leading with the nearest if it is close.
pub fn choices(wanted: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    crate::names::choices(wanted, names)
}

/// The folder in which unknown names are looked up, if the session has one.
pub fn warehouse(config: &SessionConfig) -> Option<String> {
    crate::settings::Settings::of(config.options()).warehouse
}

/// A statement that a handler took, ready to run.
pub struct Command {
    /// Whether it counts as DDL for [`SQLOptions`].
    pub defines: bool,
    /// Whether it counts as DML.
    pub modifies: bool,
    /// Does the work, and gives the result.
    pub work: Box<dyn FnOnce(SessionContext) -> BoxFuture<'static, Result<DataFrame>> + Send>,
}

impl Command {
    pub(crate) async fn run(self, context: SessionContext, options: SQLOptions) -> Result<DataFrame> {
        // The options keep their fields to themselves, so they are shown a plan of each kind.
        let (name, schema) = ("t", Arc::new(DFSchema::empty()));
        let target = provider_as_source(Arc::new(EmptyTable::new(Arc::clone(schema.inner()))));
        let dml = LogicalPlan::Dml(DmlStatement::new(name.into(), target, WriteOp::Delete, Arc::default()));
        let ddl = LogicalPlan::Ddl(DdlStatement::DropTable(DropTable {
            name: name.into(),
            if_exists: true,
            schema,
        }));
        for (applies, kind, plan) in [(self.defines, "DDL", ddl), (self.modifies, "DML", dml)] {
            if applies && options.verify_plan(&plan).is_err() {
                return Err(invalid!("this statement counts as {kind}, which the SQLOptions do not allow"));
            }
        }
        (self.work)(context).await
    }
}
