//! The optimiser rule that hands an anti-join to the workers.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionContext;
use datafusion_file_readers::workers::RemoteProfiler;
use datafusion_insert_new::extension::{JoinSource, WorkersInstalled, install};
use datafusion_insert_new::physical::AntiJoinExec;
use insert_new_common::nodes::Plan;

use super::cluster::Cluster;
use super::placement::place;
use super::write::DistributedEngine;

/// It comes after all other rules, so that it places the query as it will run.
#[derive(Debug)]
struct OnWorkersRule(Arc<Cluster>);

impl PhysicalOptimizerRule for OnWorkersRule {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> DataFusionResult<Plan> {
        let distribute = |node: Plan| {
            if let Some(join) = node.downcast_ref::<AntiJoinExec>()
                && join.engine.workers().is_empty()
                && let Some(cluster) = self.0.remaining(options)
                && let Some(query) = place(&cluster, options, &join.insert, join.query()?)
            {
                let engine = Arc::new(DistributedEngine { cluster, follows: None });
                return Ok(Transformed::yes(Arc::new(join.with_source(JoinSource { query, engine })) as _));
            }
            Ok(Transformed::no(node))
        };
        Ok(plan.transform_down(distribute)?.data)
    }

    fn name(&self) -> &str {
        "InsertNewOnWorkers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Gives the session these workers, in place of any that it had.
pub fn install_cluster(context: &SessionContext, cluster: Arc<Cluster>) {
    let shared = context.state_ref();
    let mut state = shared.write();
    let rule = Arc::new(OnWorkersRule(Arc::clone(&cluster)));
    let mut rules = state.physical_optimizers().to_vec();
    rules.retain(|other| other.name() != rule.name());
    rules.push(rule);
    let builder = SessionStateBuilder::new_from_existing(state.clone()).with_session_id(context.session_id());
    *state = builder.with_physical_optimizer_rules(rules).build();
    state.config_mut().set_extension(Arc::new(WorkersInstalled(cluster.addresses())));
    install::<dyn RemoteProfiler>(state.config_mut(), cluster);
}
