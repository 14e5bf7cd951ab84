//! Installs the extension in a session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;

use super::RunSql;
use super::sealed::Sealed;
use crate::delta::{DeltaFactory, Lake};
use crate::plan::InsertNewPlanner;
use crate::settings::Settings;

/// Adds `INSERT NEW` to a [`SessionContext`].
pub trait SessionContextExt: Sealed {
    /// Installs the extension. The session keeps its planner, functions, catalogs and object
    /// stores, and its clones get the extension too. A second call changes nothing.
    #[must_use]
    fn with_insert_new(self) -> Self;

    /// Prepares one statement: `INSERT NEW`, or any other that DataFusion accepts.
    ///
    /// Unlike [`SessionContext::sql`], this lets the statement read files and Delta tables by
    /// path, with the permissions of the process.
    fn run_sql(&self, sql: impl Into<String>) -> RunSql;
}

/// Adds `INSERT NEW` to a session that is being built.
pub trait SessionStateBuilderExt: Sealed {
    /// Installs the extension around the builder's configuration, query planner and table
    /// factories, so call it after setting those.
    #[must_use]
    fn with_insert_new(self) -> Self;
}

impl SessionContextExt for SessionContext {
    fn with_insert_new(self) -> Self {
        let shared = self.state_ref();
        let mut state = shared.write();
        let builder = SessionStateBuilder::new_from_existing(state.clone());
        *state = builder.with_session_id(self.session_id()).with_insert_new().build();
        drop(state);
        self
    }

    fn run_sql(&self, sql: impl Into<String>) -> RunSql {
        RunSql::new(self.clone(), sql.into())
    }
}

impl SessionStateBuilderExt for SessionStateBuilder {
    fn with_insert_new(mut self) -> Self {
        let config = self.config().get_or_insert_default();
        if config.get_extension::<Lake>().is_some() {
            return self;
        }
        config.set_extension(Arc::new(Lake::default()));
        config.options_mut().extensions.insert(Settings::default());
        let inner = self.query_planner().take().unwrap_or_else(|| Arc::new(StockPlanner));
        self.with_query_planner(Arc::new(InsertNewPlanner { inner }))
            .with_table_factory("DELTA".into(), Arc::new(DeltaFactory))
    }
}

/// DataFusion's default query planner, which it does not export.
#[derive(Debug)]
struct StockPlanner;

#[async_trait]
impl QueryPlanner for StockPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}
