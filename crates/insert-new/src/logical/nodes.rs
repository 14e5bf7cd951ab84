//! The logical plan of a statement.
//!
//! ```text
//! INSERT NEW INTO t KEYS (id) <query>   becomes   InsertNew
//!                                                   AntiJoin
//!                                                     Conform
//!                                                       <query>
//!                                                     DeltaScan
//! ```
//!
//! These are extension nodes, not a stock join: the files to read are known only once the query
//! has run, and a stock session that meets them fails instead of running a plain INSERT.
//! Each becomes the physical node of the same name.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::resolved::ResolvedInsert;
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::prelude::SessionConfig;
use insert_new_common::nodes::{Plan, only_child};

use super::request::Request;
use super::resolve::Resolver;
use crate::Result;
use crate::physical::{AntiJoinExec, ConformExec, InsertNewExec, LocalEngine, rearranged, snapshot_scan};
use crate::resolved::Pass;

/// `named` comes from `named_columns`.
pub(crate) async fn logical_plan(
    state: &SessionState,
    request: Request,
    query: LogicalPlan,
    named: Vec<bool>,
) -> Result<LogicalPlan> {
    let source = Arc::clone(query.schema().inner());
    let resolver = Arc::new(Resolver::new(Arc::new(state.clone()), request, source, named).await?);
    let insert = Arc::clone(&resolver).open().await?;
    let node = |kind, details, schema: SchemaRef, inputs| {
        let resolver = Arc::clone(&resolver);
        let insert = Arc::clone(&insert);
        let schema = Arc::new(schema.try_into()?);
        let node = Arc::new(Node { kind, details, inputs, schema, resolver, insert });
        Result::<_>::Ok(LogicalPlan::Extension(Extension { node }))
    };
    let rows = insert.metadata.row_schema();
    let mut inputs = vec![node(Kind::Conform, insert.describe_columns(), Arc::clone(&rows), vec![query])?];
    for pass in insert.passes() {
        let details = format!(
            "columns=[{}], {}",
            insert.column_names(&insert.columns(pass)).join(", "),
            insert.describe_snapshot()
        );
        inputs.push(node(Kind::DeltaScan(pass), details, insert.scan(pass).schema(), vec![])?);
    }
    let new_rows = node(Kind::AntiJoin, insert.describe_join(), rows, inputs)?;
    node(Kind::InsertNew, insert.describe_sink(), insert.output_schema(), vec![new_rows])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(super) enum Kind {
    InsertNew,
    AntiJoin,
    Conform,
    DeltaScan(Pass),
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    kind: Kind,
    details: String,
    inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
    pub resolver: Arc<Resolver>,
    pub insert: Arc<ResolvedInsert>,
}

impl Node {
    fn at(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    pub fn of(plan: &LogicalPlan, kind: Kind) -> Option<&Self> {
        Self::at(plan).filter(|node| node.kind == kind)
    }

    /// The physical plan for this node and those below it, down to the planned `query`.
    pub fn to_physical(
        &self,
        insert: &Arc<ResolvedInsert>,
        query: &Plan,
        config: &SessionConfig,
    ) -> Result<Plan> {
        let inputs = || -> Result<Vec<Plan>> {
            let ours = self.inputs.iter().map(|input| Self::at(input).ok_or_else(rearranged));
            ours.map(|input| input?.to_physical(insert, query, config)).collect()
        };
        Ok(match self.kind {
            Kind::InsertNew => Arc::new(InsertNewExec::new(insert, only_child(inputs()?)?)),
            Kind::AntiJoin => {
                Arc::new(AntiJoinExec::new(insert, inputs()?, Arc::new(LocalEngine::default())))
            }
            Kind::Conform => {
                Arc::new(ConformExec::new(insert, Arc::clone(query), self.inputs.iter().any(is_sorted)))
            }
            Kind::DeltaScan(pass) => Arc::new(snapshot_scan(insert, pass, config)),
        })
    }

    /// The user's query, if the nodes down to it are still as they were built.
    pub fn query(&self) -> Option<&LogicalPlan> {
        let join = Self::of(self.inputs.first()?, Kind::AntiJoin)?;
        Self::of(join.inputs.first()?, Kind::Conform)?.inputs.first()
    }

    pub fn keeps_first_row(&self) -> bool {
        self.resolver.request.is_on_conflict
    }

    fn identity(&self) -> (Kind, *const ResolvedInsert, &[LogicalPlan]) {
        (self.kind, Arc::as_ptr(&self.insert), &self.inputs)
    }
}

fn is_sorted(query: &LogicalPlan) -> bool {
    match query {
        LogicalPlan::Projection(projection) => is_sorted(&projection.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        match self.kind {
            Kind::InsertNew => "InsertNew",
            Kind::AntiJoin => "AntiJoin",
            Kind::Conform => "Conform",
            Kind::DeltaScan(_) => "DeltaScan",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", UserDefinedLogicalNodeCore::name(self), self.details)
    }

    fn with_exprs_and_inputs(
        &self,
        _: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> datafusion::error::Result<Self> {
        Ok(Self { inputs, ..self.clone() })
    }

    /// Every column is needed. Saying so lets the optimiser prune inside the query.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.inputs.iter().map(|input| (0..input.schema().fields().len()).collect()).collect())
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Node {}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
