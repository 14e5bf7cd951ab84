//! Decides whether a statement runs on workers, and which parts of its query stay on the coordinator.
//!
//! ```text
//! HashJoinExec                     HashJoinExec
//!   DataSourceExec: memory    →      OnCoordinatorExec
//!   FileScanExec: *.csv                DataSourceExec: memory
//!                                    WorkerScanExec: *.csv
//! ```

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlanProperties, Partitioning, ReplaceChildrenOptions, displayable,
};
use datafusion_file_readers::workers as readers;
use datafusion_insert_new::NoticeKind;
use datafusion_insert_new::resolved::ResolvedInsert;
use insert_new_common::nodes::Plan;
use insert_new_delta::log::PortableMetadata;
use insert_new_delta::scan::{DeltaScanExec, ScanFile};
use itertools::Itertools;

use super::cluster::{Cluster, uses_workers};
use super::ordering::{in_order_for, keeping_order, sorted};
use crate::nodes::{OnCoordinatorExec, WorkerScanExec};
use crate::plan::{scan_of, survives_round_trip};
use crate::protocol::{Blob, PortableInsert, RowSource, pack_expression};

/// `query` as the workers run it, or `None` if the statement stays on the coordinator.
pub fn place(
    cluster: &Cluster,
    options: &ConfigOptions,
    insert: &ResolvedInsert,
    query: &Plan,
) -> Option<Plan> {
    let table = insert.base.as_ref().map_or(0, |base| base.bytes());
    if !uses_workers(options, file_bytes(query), table) {
        return None;
    }
    let mut inserts = std::iter::once(insert).chain(insert.quarantine.as_deref());
    if let Err(error) = inserts.try_for_each(|insert| PortableInsert::of(insert, None).map(drop)) {
        insert.notices.warn(NoticeKind::Workers, format!("the statement runs without its workers: {error}"));
        return None;
    }
    Some(on_workers(cluster, query).unwrap_or_else(|| Arc::new(OnCoordinatorExec::new(Arc::clone(query)))))
}

fn file_bytes(plan: &Plan) -> u64 {
    if let Some(scan) = scan_of(plan.as_ref()) {
        return scan
            .file_groups
            .iter()
            .flat_map(|group| group.iter())
            .map(|file| file.effective_size())
            .sum();
    }
    if let Some(delta) = plan.downcast_ref::<DeltaScanExec>() {
        return delta.files.iter().map(|part| part.file.size()).sum();
    }
    readers::bytes_of(plan.as_ref()).unwrap_or_else(|| plan.children().into_iter().map(file_bytes).sum())
}

/// `None` if all of `plan` stays on the coordinator: workers cannot run it, or would have nothing to read.
fn on_workers(cluster: &Cluster, plan: &Plan) -> Option<Plan> {
    if let Some(splits) = splits(cluster, plan) {
        return Some(Arc::new(splits));
    }
    let (inputs, mut node) = (plan.children(), Arc::clone(plan));
    if !inputs.is_empty() {
        let placed = inputs.iter().map(|input| on_workers(cluster, input)).collect_vec();
        placed.iter().find(|input| input.is_some())?;
        let inputs = placed
            .into_iter()
            .zip(inputs)
            .map(|(placed, input)| in_order_for(plan, placed.or_else(|| forwarded(input))?));
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        node = node.replace_children(inputs.collect::<Option<_>>()?, options).ok()?;
    }
    survives_round_trip(&node).then(|| keeping_order(node))
}

/// Runs `plan` on the coordinator, and restores on the workers the partitioning and order that it promised.
fn forwarded(plan: &Plan) -> Option<Plan> {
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

/// Divides a scan of a Delta table or of source files among the workers, since datafusion-distributed does not know these nodes.
fn splits(cluster: &Cluster, plan: &Plan) -> Option<WorkerScanExec> {
    let workers = cluster.addresses().len();
    let partitions = plan.output_partitioning().partition_count();
    let splits = match plan.downcast_ref::<DeltaScanExec>() {
        // A batch without columns would lose its length on the way.
        Some(_) if plan.schema().fields.is_empty() => return None,
        Some(delta) => {
            let split = |files: Vec<ScanFile>| {
                vec![RowSource::Delta {
                    url: delta.scan.table.url.to_string(),
                    metadata: PortableMetadata::of(&delta.scan.metadata),
                    files: files.into_iter().map(|part| (part.file.add.without_stats(), part.rows)).collect(),
                }]
            };
            delta.divide(partitions * workers).into_iter().map(split).collect()
        }
        None => {
            let filter = readers::filter_of(plan.as_ref()).and_then(pack_expression);
            let split = |work| vec![RowSource::Files { work: Blob(work), filter: filter.clone().map(Blob) }];
            readers::divide(plan.as_ref(), partitions * workers)?.into_iter().map(split).collect()
        }
    };
    let details = displayable(plan.as_ref()).one_line().to_string();
    let details = details.split_once(": ").map_or("", |(_, details)| details.trim_end());
    Some(WorkerScanExec::new(plan.schema(), splits, workers).described(details))
}
