//! Stands for all that workers do below the commit, and the rule that puts it there.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use itertools::Itertools;

use crate::Error;
use crate::exec::Load;
use crate::exec::nodes::commit::CommitExec;
use crate::exec::nodes::{describe, node_basics, only, properties, source_of};
use crate::exec::spread::{Spreading, place};

/// It comes after all other rules, so that it places the query as it will run.
#[derive(Debug)]
pub(crate) struct OnWorkersRule;

impl PhysicalOptimizerRule for OnWorkersRule {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let spread = |node: Arc<dyn ExecutionPlan>| {
            if let Some(commit @ CommitExec { load, spreading: Some(spreading), .. }) = node.downcast_ref()
                && let Some(query) = place(spreading, load, &source_of(&commit.input)?)
            {
                let below = Arc::new(OnWorkersExec::new(load, spreading.clone(), query));
                return Ok(Transformed::yes(Arc::new(CommitExec::new(load, below, None)) as _));
            }
            Ok(Transformed::no(node))
        };
        Ok(plan.transform_down(spread)?.data)
    }

    fn name(&self) -> &str {
        "InsertNewOnWorkers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug, Clone)]
pub(in crate::exec) struct OnWorkersExec {
    pub spreading: Spreading,
    pub query: Arc<dyn ExecutionPlan>,
    /// The statement whose shards `query` reads, if this one judges their rows afresh.
    pub follows: Option<String>,
    details: String,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl OnWorkersExec {
    pub fn new(load: &Load, spreading: Spreading, query: Arc<dyn ExecutionPlan>) -> Self {
        let details = format!(
            "workers=[{}], shuffles by keys=[{}], joins with stored {}, writes partitioned_by=[{}]",
            spreading.addresses().iter().format(", "),
            load.column_names(&load.keys).join(", "),
            load.describe_scan(&if load.judges_conflicts() {
                load.keys_and_compared()
            } else {
                load.keys.clone()
            }),
            load.column_names(&load.definition.partition_columns).join(", ")
        );
        let properties = properties(Arc::new(arrow::datatypes::Schema::empty()), 1, EmissionType::Final);
        Self { spreading, query, follows: None, details, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub fn again(&self, query: Arc<dyn ExecutionPlan>, follows: String) -> Self {
        Self { query, follows: Some(follows), ..self.clone() }
    }

    /// A metric's partition is its worker.
    pub fn add(&self, worker: usize, counts: impl IntoIterator<Item = (&'static str, u64)>) {
        for (name, count) in counts {
            MetricBuilder::new(&self.metrics).counter(name, worker).add(count as usize);
        }
    }

    pub fn count(&self, name: &'static str, by_worker: impl IntoIterator<Item = u64>) {
        by_worker.into_iter().enumerate().for_each(|(worker, count)| self.add(worker, [(name, count)]));
    }
}

impl DisplayAs for OnWorkersExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self, &self.details, format, f)
    }
}

impl ExecutionPlan for OnWorkersExec {
    node_basics!();

    fn name(&self) -> &str {
        "OnWorkersExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.query]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { query: only(children)?, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        Err(Error::internal("only the commit above can run a statement on workers").into())
    }
}
