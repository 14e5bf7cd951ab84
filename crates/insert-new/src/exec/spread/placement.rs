//! Decides whether a statement runs on workers, and which parts of its query stay behind.
//!
//! ```text
//! HashJoinExec                     HashJoinExec
//!   DataSourceExec: memory    →      OnCoordinatorExec
//!   FileScanExec: *.csv                DataSourceExec: memory
//!                                    LanesExec: *.csv
//! ```

use std::sync::Arc;

use datafusion::physical_plan::repartition::RepartitionExec;

use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, ExecutionPlanProperties, Partitioning, ReplaceChildrenOptions,
    displayable,
};
use itertools::Itertools;

use super::brief::PortableLoad;
use super::ordering::{in_order_for, keeping_order, sorted};
use super::{Blob, Rows, Spreading, cut};
use crate::delta::{DeltaSourceExec, PortableDefinition, PortableFile};
use crate::exec::Load;
use crate::exec::nodes::{LanesExec, OnCoordinatorExec};
use crate::stock_nodes::scan_of;

type Plan = Arc<dyn ExecutionPlan>;

/// `query` as the workers run it, or `None` if the statement stays on the coordinator.
pub(in crate::exec) fn place(spreading: &Spreading, load: &Load, query: &Plan) -> Option<Plan> {
    let table = load.base.as_ref().map_or(0, |base| base.bytes());
    if !spreading.pays(file_bytes(spreading, query), table) {
        return None;
    }
    let mut loads = std::iter::once(load).chain(load.quarantine.as_deref());
    if let Err(error) =
        loads.try_for_each(|load| PortableLoad::of(load, None, spreading.cluster.as_ref()).map(drop))
    {
        log::warn!("the statement runs without its workers: {error}");
        return None;
    }
    Some(on_workers(spreading, query).unwrap_or_else(|| Arc::new(OnCoordinatorExec::new(Arc::clone(query)))))
}

fn file_bytes(spreading: &Spreading, plan: &Plan) -> u64 {
    if let Some(scan) = scan_of(plan.as_ref()) {
        return scan
            .file_groups
            .iter()
            .flat_map(|group| group.iter())
            .map(|file| file.effective_size())
            .sum();
    }
    if let Some(delta) = plan.downcast_ref::<DeltaSourceExec>() {
        return delta.scan.files.iter().map(|file| file.size()).sum();
    }
    let text = spreading.readers.as_ref().and_then(|readers| readers.0.bytes_of(plan.as_ref()));
    text.unwrap_or_else(|| plan.children().into_iter().map(|child| file_bytes(spreading, child)).sum())
}

/// `None` if all of `plan` stays: workers cannot run it, or would have nothing to read for it.
fn on_workers(spreading: &Spreading, plan: &Plan) -> Option<Plan> {
    if let Some(lanes) = lanes(spreading, plan) {
        return Some(Arc::new(lanes));
    }
    let (inputs, mut node) = (plan.children(), Arc::clone(plan));
    if !inputs.is_empty() {
        let placed = inputs.iter().map(|input| on_workers(spreading, input)).collect_vec();
        placed.iter().find(|input| input.is_some())?;
        let inputs = placed
            .into_iter()
            .zip(inputs)
            .map(|(placed, input)| in_order_for(plan, placed.or_else(|| handed_over(input))?));
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        node = node.replace_children(inputs.collect::<Option<_>>()?, options).ok()?;
    }
    spreading.cluster.can_run(&node).then(|| keeping_order(node))
}

/// The rows of `plan`, partitioned and ordered again as the node above was planned to get them.
fn handed_over(plan: &Plan) -> Option<Plan> {
    let mut node: Plan = Arc::new(OnCoordinatorExec::new(Arc::clone(plan)));
    match plan.output_partitioning() {
        by_hash @ Partitioning::Hash(..) => {
            node = Arc::new(RepartitionExec::try_new(node, by_hash.clone()).ok()?)
        }
        Partitioning::Range(_) => return None,
        _ => {}
    }
    if let Some(order) = plan.output_ordering() {
        node = sorted(node, order.clone());
    }
    Some(node)
}

/// A scan that the engine does not know, cut up for the workers.
fn lanes(spreading: &Spreading, plan: &Plan) -> Option<LanesExec> {
    let (workers, partitions) = (spreading.addresses().len(), plan.output_partitioning().partition_count());
    let lanes = match plan.downcast_ref::<DeltaSourceExec>().map(|delta| &delta.scan) {
        Some(scan) => {
            let lane = |parts: Vec<(usize, _)>| {
                let files =
                    parts.into_iter().map(|(file, bytes)| (PortableFile::bare(&scan.files[file]), bytes));
                vec![Rows::Delta {
                    url: scan.table.url.to_string(),
                    definition: PortableDefinition::of(&scan.definition),
                    columns: scan.columns.clone(),
                    files: files.collect(),
                }]
            };
            let sizes = scan.files.iter().map(|file| file.size()).collect_vec();
            cut(&sizes, partitions * workers).into_iter().map(lane).collect()
        }
        None => {
            let work = spreading.readers.as_ref()?.0.divide(plan.as_ref(), workers)?;
            work.into_iter().map(|work| vec![Rows::Text(Blob(work))]).collect()
        }
    };
    let details = displayable(plan.as_ref()).one_line().to_string();
    let details = details.split_once(": ").map_or("", |(_, details)| details.trim_end());
    Some(LanesExec::new(plan.schema(), lanes, workers).described(details))
}
