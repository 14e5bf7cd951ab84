//! Wraps the session's own physical planner.
//!
//! That planner is opaque, so it cannot be given an `ExtensionPlanner`, and it must still plan the
//! query. So our nodes reach it through `TableProvider::insert_into`:
//!
//! ```text
//! InsertNew                 Dml: insert into Sink            InsertNewExec
//!   AntiJoin          →       <query>                 →        AntiJoinExec
//!     Conform                                                    ConformExec
//!       <query>             (Sink holds our nodes)                 <planned query>
//!     DeltaScan                                                  DeltaScanExec
//! ```

use std::sync::Arc;

use crate::resolved::Resolve;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Explain, ExplainFormat, Expr, LogicalPlan, PlanType, TableType, ToStringifiedPlan, WriteOp,
};
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::{invalid, tasks};
use insert_new_delta::log::StatementSnapshots;

use super::nodes::{Kind, Node};
use crate::Error;
use crate::extension::WorkersInstalled;
use crate::physical::rearranged;
use crate::settings::{Distribute, Settings};
use crate::source_files::SourceFiles;

#[derive(Debug)]
pub(crate) struct InsertNewPlanner {
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for InsertNewPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let lowered = lower(plan)?;
        // A statement that did not come through `run_sql` must see one version of each table too.
        let mut state = session
            .as_any()
            .downcast_ref::<SessionState>()
            .filter(|_| StatementSnapshots::of(session).is_none())
            .cloned();
        state.iter_mut().for_each(StatementSnapshots::install);
        // Dealing batches out to partitions would lose which row of a key came first.
        if plan.exists(|plan| Ok(Node::of(plan, Kind::InsertNew).is_some_and(Node::keeps_first_row)))? {
            state = state.or_else(|| session.as_any().downcast_ref::<SessionState>().cloned());
            if let Some(state) = &mut state {
                state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
            }
        }
        let session = state.as_ref().map_or(session, |state| state as &dyn Session);
        match (lowered, plan) {
            (Some(LogicalPlan::Explain(lowered)), LogicalPlan::Explain(explain)) => {
                self.explain(explain, lowered, session).await
            }
            (lowered, _) => self.inner.create_physical_plan(lowered.as_ref().unwrap_or(plan), session).await,
        }
    }
}

impl InsertNewPlanner {
    /// Shows our logical nodes, not the stand-in that they were lowered to.
    async fn explain(
        &self,
        explain: &Explain,
        mut lowered: Explain,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // EXPLAIN would print a refusal as a row, and it must fail as the real run does.
        self.inner.create_physical_plan(&lowered.plan, session).await?;
        if matches!(explain.explain_format, ExplainFormat::PostgresJSON | ExplainFormat::Graphviz) {
            lowered = explain.clone();
        }
        let planned = self.inner.create_physical_plan(&LogicalPlan::Explain(lowered), session).await?;
        let (Some(shown), ExplainFormat::Indent) =
            (planned.downcast_ref::<ExplainExec>(), &explain.explain_format)
        else {
            return Ok(planned);
        };
        let plans = shown.stringified_plans().iter().map(|plan| match plan.plan_type {
            PlanType::FinalLogicalPlan => explain.plan.to_stringified(PlanType::FinalLogicalPlan),
            _ => plan.clone(),
        });
        Ok(Arc::new(ExplainExec::new(planned.schema(), plans.collect(), shown.verbose())))
    }
}

/// Optimises `plan` and plans its execution, in a way that can be cancelled.
pub async fn physical_plan(
    state: &SessionState,
    plan: &LogicalPlan,
) -> crate::Result<Arc<dyn ExecutionPlan>> {
    let cancellation = Cancellation::of(state.config()).unwrap_or_default();
    let (state, plan) = (state.clone(), plan.clone());
    cancellation.guard(tasks::planning(async move { Ok(state.create_physical_plan(&plan).await?) })).await
}

/// `plan` with each INSERT NEW as stock DML. `None` if it has none.
pub(crate) fn lower(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if !plan.exists(|plan| Ok(Node::of(plan, Kind::InsertNew).is_some()))? {
        return Ok(None);
    }
    let lowered = plan.clone().transform_down(|plan| {
        let Some(node) = Node::of(&plan, Kind::InsertNew) else { return Ok(Transformed::no(plan)) };
        let query = node.query().ok_or_else(rearranged)?;
        let name = "INSERT NEW".into();
        let target = provider_as_source(Arc::new(Sink(node.clone())));
        let mut insert =
            DmlStatement::new(name, target, WriteOp::Insert(InsertOp::Append), Arc::new(query.clone()));
        insert.output_schema = Arc::clone(plan.schema());
        Ok(Transformed::yes(LogicalPlan::Dml(insert)))
    });
    Ok(Some(lowered?.data))
}

/// Whether executing `plan` runs an INSERT NEW.
pub(crate) fn inserts_new(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Analyze(analyze) => inserts_new(&analyze.input),
        other => Node::of(other, Kind::InsertNew).is_some(),
    }
}

/// The source files of the INSERT NEW that `plan` runs.
pub(crate) fn source_files(plan: &LogicalPlan) -> Option<&Arc<SourceFiles>> {
    match plan {
        LogicalPlan::Analyze(analyze) => source_files(&analyze.input),
        other => Node::of(other, Kind::InsertNew)?.insert.files.as_ref(),
    }
}

#[derive(Debug)]
struct Sink(Node);

#[async_trait]
impl TableProvider for Sink {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.resolver.source)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Err(Error::internal("the sink of INSERT NEW cannot be read").into())
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        query: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if query.boundedness().is_unbounded() {
            return Err(
                invalid!("the query never ends, so it could never commit; bound it with LIMIT").into()
            );
        }
        if Settings::of(session.config_options()).distribute == Distribute::Always
            && session.config().get_extension::<WorkersInstalled>().is_none()
        {
            return Err(invalid!(
                "insert_new.distribute is 'always', but the session has no workers; \
                 start it with --workers HOST:PORT (with_workers), or SET insert_new.distribute = 'auto'"
            )
            .into());
        }
        // Analysis settles some types late, such as those of a UNION.
        let types = |schema: &SchemaRef| {
            schema.fields.iter().map(|field| field.data_type().clone()).collect::<Vec<_>>()
        };
        let mut insert = Arc::clone(&self.0.insert);
        if types(&query.schema()) != types(&self.0.resolver.source) {
            insert =
                Arc::new(self.0.resolver.with_source(query.schema())).resolve(insert.base.clone()).await?;
        }
        Ok(self.0.to_physical(&insert, &query, session.config())?)
    }
}
