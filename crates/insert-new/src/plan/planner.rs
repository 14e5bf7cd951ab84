//! Wraps the session's own physical planner.
//!
//! That planner is opaque and does not know our nodes. So they are first lowered to a stock
//! `INSERT` into a private table provider, which builds our physical nodes around the planned query.

use std::sync::Arc;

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

use super::nodes::{Kind, Node};
use super::resolve::Resolver;
use crate::Error;
use crate::delta::ShareScans;
use crate::error::invalid;
use crate::exec::spread::Spreading;
use crate::exec::{Load, Replan, physical_plan};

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
        let state = session.as_any().downcast_ref::<SessionState>().filter(|_| lowered.is_some());
        let sharing = state.map(for_workers).transpose()?.flatten();
        let session = sharing.as_ref().map_or(session, |state| state as &dyn Session);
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

/// `state` as it must plan a query that workers may run. `None` if none may.
pub(crate) fn for_workers(state: &SessionState) -> crate::Result<Option<SessionState>> {
    Ok(Spreading::of(state.config())?.map(|_| {
        let mut state = state.clone();
        state.config_mut().set_extension(Arc::new(ShareScans));
        state
    }))
}

/// `plan` with each INSERT NEW as stock DML. `None` if it has none.
pub(crate) fn lower(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if !plan.exists(|plan| Ok(Node::of(plan, Kind::InsertNew).is_some()))? {
        return Ok(None);
    }
    let lowered = plan.clone().transform_down(|plan| {
        let Some(node) = Node::of(&plan, Kind::InsertNew) else { return Ok(Transformed::no(plan)) };
        let query = node.query().ok_or_else(|| Error::internal("an optimiser rule rearranged INSERT NEW"))?;
        let sink = Sink {
            resolver: Arc::clone(&node.resolver),
            load: Arc::clone(&node.load),
            keep_order: is_sorted(query),
        };
        let (name, target) = ("INSERT NEW".into(), provider_as_source(Arc::new(sink)));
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

fn is_sorted(query: &LogicalPlan) -> bool {
    match query {
        LogicalPlan::Projection(projection) => is_sorted(&projection.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

#[derive(Debug)]
struct Sink {
    resolver: Arc<Resolver>,
    load: Arc<Load>,
    keep_order: bool,
}

#[async_trait]
impl TableProvider for Sink {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.resolver.source)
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
        // Analysis settles some types late, such as those of a UNION.
        let types = |schema: &SchemaRef| {
            schema.fields.iter().map(|field| field.data_type().clone()).collect::<Vec<_>>()
        };
        let mut load = Arc::clone(&self.load);
        if types(&query.schema()) != types(&self.resolver.source) {
            load = Arc::new(self.resolver.with_source(query.schema())).replan(load.base.clone()).await?;
        }
        Ok(physical_plan(&load, query, self.keep_order, session.config())?)
    }
}
