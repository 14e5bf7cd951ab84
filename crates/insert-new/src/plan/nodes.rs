//! The logical plan of a statement.
//!
//! ```text
//! INSERT NEW INTO t KEYS (id) <query>   becomes   InsertNew
//!                                                   AntiJoin
//!                                                     Conform
//!                                                       <query>
//!                                                     StoredKeys
//! ```
//!
//! These are extension nodes, not a stock join: the files to read are known only once the query
//! has run, and a stock session that meets them fails instead of running a plain INSERT.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::Request;
use super::resolve::Resolver;
use crate::Result;
use crate::exec::{Conformer, Load};

/// `named` comes from [`super::named_columns`].
pub(crate) async fn logical_plan(
    state: &SessionState,
    request: Request,
    query: LogicalPlan,
    named: Vec<bool>,
) -> Result<LogicalPlan> {
    let source = Arc::clone(query.schema().inner());
    let resolver = Arc::new(Resolver::new(Arc::new(state.clone()), request, source, named).await?);
    let load = Arc::clone(&resolver).open().await?;
    let node = |kind, details, schema: SchemaRef, inputs| {
        let (resolver, load, schema) =
            (Arc::clone(&resolver), Arc::clone(&load), Arc::new(schema.try_into()?));
        let node = Arc::new(Node { kind, details, inputs, schema, resolver, load });
        Result::<_>::Ok(LogicalPlan::Extension(Extension { node }))
    };
    let stored = |kind, columns: &[usize]| {
        node(kind, load.describe_scan(columns), load.scan(columns).schema(), vec![])
    };
    let rows = Conformer::row_schema(&load.definition);
    let batch = node(Kind::Conform, load.describe_columns(), Arc::clone(&rows), vec![query])?;
    let mut inputs = vec![batch, stored(Kind::StoredKeys, &load.keys)?];
    if load.judges_conflicts() {
        inputs.push(stored(Kind::StoredRows, &load.keys_and_compared())?);
    }
    let new_rows = node(Kind::AntiJoin, load.describe_join(), rows, inputs)?;
    node(Kind::InsertNew, load.describe_commit(), load.output_schema(), vec![new_rows])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(super) enum Kind {
    InsertNew,
    AntiJoin,
    Conform,
    StoredKeys,
    StoredRows,
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    kind: Kind,
    details: String,
    inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
    pub resolver: Arc<Resolver>,
    pub load: Arc<Load>,
}

impl Node {
    pub fn of(plan: &LogicalPlan, kind: Kind) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref::<Self>().filter(|node| node.kind == kind)
    }

    /// The user's query, if the nodes down to it are still as they were built.
    pub fn query(&self) -> Option<&LogicalPlan> {
        let join = Self::of(self.inputs.first()?, Kind::AntiJoin)?;
        Self::of(join.inputs.first()?, Kind::Conform)?.inputs.first()
    }

    fn identity(&self) -> (Kind, *const Load, &[LogicalPlan]) {
        (self.kind, Arc::as_ptr(&self.load), &self.inputs)
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        match self.kind {
            Kind::InsertNew => "InsertNew",
            Kind::AntiJoin => "AntiJoin",
            Kind::Conform => "Conform",
            Kind::StoredKeys => "StoredKeys",
            Kind::StoredRows => "StoredRows",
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
        let (resolver, load) = (Arc::clone(&self.resolver), Arc::clone(&self.load));
        Ok(Self {
            kind: self.kind,
            details: self.details.clone(),
            schema: Arc::clone(&self.schema),
            inputs,
            resolver,
            load,
        })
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
