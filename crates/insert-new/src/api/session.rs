//! Installs the extension in a session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::DefaultPhysicalPlanner;
use datafusion::physical_planner::PhysicalPlanner;
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use insert_new_delta::log::TableCache;
use insert_new_delta::scan::DeltaFactory;

use super::builder::strings;
use super::run_sql::RunSql;
use super::sealed::Sealed;
use crate::Result;
use crate::index::IndexedTable;
use crate::logical::{InsertNewPlanner, keep_repeated_projections};
use crate::outcome::IndexStatus;
use crate::physical::CommitQueues;
use crate::settings::Settings;
use crate::statement_limits::StatementLimits;
use crate::target::Target;

/// Adds `INSERT NEW` to a [`SessionContext`].
pub trait SessionContextExt: Sealed {
    /// Installs the extension. The session keeps its planner, functions, catalogs and object
    /// stores, and its clones get the extension too. A second call changes nothing.
    #[must_use]
    fn with_insert_new(self) -> Self;

    /// Sets how large a statement [`run_sql`](Self::run_sql) accepts, for this session and its clones. SQL
    /// cannot change that. Fails if a limit is above [`StatementLimits::MAX`].
    ///
    /// The runtime's threads need [a stack to match](StatementLimits::thread_stack_bytes).
    fn with_statement_limits(self, limits: StatementLimits) -> Result<Self>
    where
        Self: Sized;

    /// Prepares one statement: `INSERT NEW`, or any other that DataFusion accepts.
    ///
    /// Unlike [`SessionContext::sql`], this lets the statement read files and Delta tables by
    /// path, with the permissions of the process.
    fn run_sql(&self, sql: impl Into<String>) -> RunSql;

    /// `CREATE INDEX`: builds an index with which `INSERT NEW` on these keys reads little of the
    /// table, even if they are random. If the index exists, this checks and completes it.
    ///
    /// `target` is a path such as `./trips`, a URL, or a table's name.
    fn create_index(
        &self,
        target: impl AsRef<str>,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> BoxFuture<'static, Result<IndexStatus>>;

    /// `DROP INDEX`: removes the index on these keys, and fails if there is none.
    fn drop_index(
        &self,
        target: impl AsRef<str>,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> BoxFuture<'static, Result<()>>;

    /// The table's indexes, and how much of it each covers. Writes nothing.
    fn indexes(&self, target: impl AsRef<str>) -> BoxFuture<'static, Result<Vec<IndexStatus>>>;
}

/// Adds `INSERT NEW` to a session that is being built.
pub trait SessionStateBuilderExt: Sealed {
    /// Installs the extension around the builder's configuration, optimiser rules, query planner
    /// and table factories, so call it after setting those.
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

    fn with_statement_limits(self, limits: StatementLimits) -> Result<Self> {
        limits.install(self.state_ref().write().config_mut())?;
        Ok(self)
    }

    fn run_sql(&self, sql: impl Into<String>) -> RunSql {
        RunSql::new(self.clone(), sql.into())
    }

    fn create_index(
        &self,
        target: impl AsRef<str>,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> BoxFuture<'static, Result<IndexStatus>> {
        create_index(self, target.as_ref(), strings(keys))
    }

    fn drop_index(
        &self,
        target: impl AsRef<str>,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> BoxFuture<'static, Result<()>> {
        drop_index(self, target.as_ref(), strings(keys))
    }

    fn indexes(&self, target: impl AsRef<str>) -> BoxFuture<'static, Result<Vec<IndexStatus>>> {
        list_indexes(self, target.as_ref())
    }
}

// These three are not generic, so that no caller's crate compiles them again.
fn create_index(
    context: &SessionContext,
    target: &str,
    keys: Vec<String>,
) -> BoxFuture<'static, Result<IndexStatus>> {
    let table = IndexedTable::open(context.state(), Target::parse(target));
    Box::pin(async move { table.await?.create(&keys, false).await })
}

fn drop_index(context: &SessionContext, target: &str, keys: Vec<String>) -> BoxFuture<'static, Result<()>> {
    let table = IndexedTable::open(context.state(), Target::parse(target));
    Box::pin(async move { table.await?.drop(&keys, false).await })
}

fn list_indexes(context: &SessionContext, target: &str) -> BoxFuture<'static, Result<Vec<IndexStatus>>> {
    let table = IndexedTable::open(context.state(), Target::parse(target));
    Box::pin(async move { table.await?.indexes().await })
}

impl SessionStateBuilderExt for SessionStateBuilder {
    fn with_insert_new(mut self) -> Self {
        let config = self.config().get_or_insert_default();
        if config.get_extension::<TableCache>().is_some() {
            return self;
        }
        config.set_extension(Arc::new(TableCache::default()));
        config.set_extension(Arc::new(CommitQueues::default()));
        config.options_mut().extensions.insert(Settings::default());
        // That filter leaves out an aggregate that is still NULL, or is over an expression, and so loses its rows.
        config.options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        keep_repeated_projections(self.optimizer().get_or_insert_default());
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
