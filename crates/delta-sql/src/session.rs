//! Installs the statements in a session.

use std::sync::Arc;

use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_insert_new::extension::{StatementHandler, Upkeep, install};
use datafusion_insert_new::{Result, SessionContextExt};

use crate::approval::Approval;
use crate::handler::Handler;
use crate::maintain::AutoUpkeep;
use crate::table::TableHandle;
use crate::{AsOf, Destructive};

/// Adds Delta SQL to a [`SessionContext`]. Only this crate can implement it, so it may gain methods.
pub trait DeltaSqlExt: SessionContextExt {
    /// Installs these statements and `INSERT NEW`, for [`run_sql`](SessionContextExt::run_sql).
    ///
    /// A destructive statement is refused unless its kind is in `allowed`, which no SQL can
    /// change. A second call replaces the list, for the session's clones too.
    #[must_use]
    fn with_delta_sql(self, allowed: impl IntoIterator<Item = Destructive>) -> Self;

    /// Reads one version of a Delta table, given by its path, its URL or its name.
    fn read_delta(&self, table: &str, as_of: AsOf) -> impl Future<Output = Result<DataFrame>> + Send;
}

impl DeltaSqlExt for SessionContext {
    fn with_delta_sql(self, allowed: impl IntoIterator<Item = Destructive>) -> Self {
        let context = self.with_insert_new();
        let approval = Approval(allowed.into_iter().collect());
        let shared = context.state_ref();
        let mut state = shared.write();
        install::<dyn Upkeep>(state.config_mut(), Arc::new(AutoUpkeep(approval.clone())));
        install::<dyn StatementHandler>(state.config_mut(), Arc::new(Handler { approval }));
        context
    }

    async fn read_delta(&self, table: &str, as_of: AsOf) -> Result<DataFrame> {
        let table = TableHandle::named(&self.state(), table).await?;
        Ok(self.read_table(as_of.open(&table).await?)?)
    }
}
