//! Puts network boundaries into plans: datafusion-distributed's planner within the query, and we above it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt,
    DistributedLeafExec, NetworkBoundary, NetworkBoundaryExt, NetworkCoalesceExec, NetworkShuffleExec,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, Stage,
};
use insert_new_common::nodes::Plan;

use super::stock_nodes::scan_of;
use super::{files, portable};
use crate::nodes::{WorkerScanExec, is_row_wise};

/// Makes the planner give every stage either one task, or one on each worker.
pub fn configure(config: &mut SessionConfig, workers: usize) -> Result<()> {
    config.set_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent<'_>| {
        let tasks = match can_be_divided(event.plan) {
            true if event.plan.children().is_empty() => DesiredTaskCountEventResponse::desired(workers),
            true => return None,
            false => DesiredTaskCountEventResponse::maximum(1),
        };
        Some(Ok(tasks))
    });
    config.set_distributed_scale_up_leaf_node_handler(|event: ScaleUpLeafNodeEvent<'_>| {
        Some(divided(event.plan, event.task_count).map(ScaleUpLeafNodeEventResponse::new))
    });
    config.set_distributed_cardinality_effect_task_scale_factor(1.0)?;
    // If on, a union's inputs run on workers of the planner's choice, away from the rows that they read.
    config.set_distributed_children_isolator_unions(false)
}

/// A node of one partition was planned to see all rows. datafusion-distributed would divide it all the same,
/// and give each task its own sum, limit or ranking.
fn can_be_divided(node: &Plan) -> bool {
    let (node, partitions) = (node.as_ref(), node.output_partitioning().partition_count());
    match node.children()[..] {
        [] => node.fetch().is_none() && (node.is::<WorkerScanExec>() || scan_of(node).is_some()),
        _ if partitions > 1 => true,
        [input] if input.is::<BroadcastExec>() => true,
        _ => {
            let row_wise = node.is::<ProjectionExec>() || node.is::<FilterExec>() || node.is::<UnnestExec>();
            node.fetch().is_none() && (row_wise || node.is::<CooperativeExec>() || is_row_wise(node))
        }
    }
}

fn divided(leaf: &Plan, tasks: usize) -> Result<Plan> {
    let parts = match (leaf.downcast_ref::<WorkerScanExec>(), scan_of(leaf.as_ref())) {
        (Some(scan), _) if tasks > 1 => scan.by_worker(),
        (_, Some(scan)) if tasks > 1 => files::by_task(scan, tasks),
        _ => return Ok(Arc::clone(leaf)),
    };
    Ok(Arc::new(DistributedLeafExec::try_new(Arc::clone(leaf), parts)?))
}

/// See `Link::shuffled`.
pub async fn shuffled(producer: Plan, config: &SessionConfig, runtime: &Arc<RuntimeEnv>) -> Result<Plan> {
    let producer = producer.map_children(portable::inline_subqueries)?.data;
    let (producer, tasks) = last_stage(producer, config, runtime).await?;
    let schema = producer.schema();
    let last = producer.schema().fields.len() - 1;
    let by_bucket = Partitioning::Hash(vec![Arc::new(Column::new(schema.field(last).name(), last))], 1);
    with_new_id(&NetworkShuffleExec::try_new(
        Arc::new(RepartitionExec::try_new(producer, by_bucket)?),
        tasks,
    )?)
}

/// Plans as if to collect the rows on the coordinator, and returns the sending stage and its task count.
async fn last_stage(
    producer: Plan,
    config: &SessionConfig,
    runtime: &Arc<RuntimeEnv>,
) -> Result<(Plan, usize)> {
    let state = SessionStateBuilder::new()
        .with_config(config.clone())
        .with_runtime_env(Arc::clone(runtime))
        .with_query_planner(Arc::new(FixedPlanner(Arc::new(CoalescePartitionsExec::new(producer)))))
        .with_distributed_planner()
        .build();
    let below = |plan: Plan| plan.children().first().map_or(Arc::clone(&plan), |&input| Arc::clone(input));
    let planned = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
    let collected = below(if planned.is::<DistributedExec>() { below(planned) } else { planned });
    // The planner leaves out a boundary that has one task on each side.
    Ok(match collected.as_network_boundary().map(|boundary| boundary.input_stage().task_count()) {
        Some(tasks) => (below(collected), tasks),
        None => (collected, 1),
    })
}

/// Runs `producer` on each of the `workers`, and gives their outputs as partitions.
pub fn gathered(producer: Plan, workers: usize) -> Result<Plan> {
    with_new_id(&NetworkCoalesceExec::try_new(divided(&producer, workers)?, workers, 1)?)
}

/// Runs `plan` as `tasks` tasks, and brings its rows to the coordinator.
pub fn collected(plan: Plan, tasks: usize) -> Result<Plan> {
    Ok(Arc::new(CoalescePartitionsExec::new(with_new_id(&NetworkCoalesceExec::try_new(plan, tasks, 1)?)?)))
}

pub fn task_count(plan: &Plan) -> usize {
    let own = plan.as_network_boundary().map_or(0, |boundary| boundary.input_stage().task_count());
    own + plan.children().into_iter().map(task_count).sum::<usize>()
}

/// Gives the boundary's stage a new query id, by which workers tell tasks apart.
fn with_new_id(boundary: &dyn NetworkBoundary) -> Result<Plan> {
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        stage.query_id = uuid::Uuid::new_v4();
    }
    Ok(boundary.with_input_stage(stage)?)
}

/// Returns a fixed plan. datafusion-distributed's planner takes one only from the planner that it wraps.
#[derive(Debug)]
struct FixedPlanner(Plan);

#[async_trait]
impl QueryPlanner for FixedPlanner {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(Arc::clone(&self.0))
    }
}
