//! How far the running statement has got, from the metrics of its plan.

use std::sync::Arc;

use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};
use datafusion_insert_new::extension::PlanObserver;
use datafusion_insert_new::physical::AntiJoinExec;
use insert_new_common::nodes::Plan;
use parking_lot::Mutex;

/// Follows the statement that started last.
#[derive(Debug, Default)]
pub struct Progress(Mutex<Option<Plan>>);

/// The work done so far.
#[derive(Debug, Default)]
pub struct Work {
    /// Rows read from the query's sources.
    pub rows_read: u64,
    /// How many rows the sources hold, if they all know.
    pub rows_expected: Option<u64>,
    /// Keys read from the target.
    pub keys_checked: u64,
}

impl PlanObserver for Progress {
    fn observe(&self, plan: &Plan) {
        *self.0.lock() = Some(Arc::clone(plan));
    }
}

fn output_rows(node: &Plan) -> u64 {
    node.metrics().and_then(|metrics| metrics.output_rows()).unwrap_or(0) as u64
}

impl Progress {
    /// Lets go of the plan, and so of the memory that it holds.
    pub fn reset(&self) {
        *self.0.lock() = None;
    }

    /// All zero while the statement is being planned.
    pub fn work(&self) -> Work {
        let mut work = Work { rows_expected: Some(0), ..Work::default() };
        let mut nodes = Vec::from_iter(self.0.lock().clone());
        while let Some(node) = nodes.pop() {
            let join = node.downcast_ref::<AntiJoinExec>();
            if join.is_some_and(|join| join.engine.workers().is_empty()) {
                work.keys_checked += output_rows(node.children()[1]);
                nodes.push(Arc::clone(node.children()[0]));
            } else if join.is_some() {
                // Workers report once they have finished a step.
                let sum = |name| {
                    node.metrics()
                        .and_then(|all| all.sum_by_name(name))
                        .map_or(0, |sum| sum.as_usize() as u64)
                };
                work =
                    Work { rows_read: sum("rows_read"), rows_expected: None, keys_checked: sum("keys_read") };
            } else if node.children().is_empty() {
                let statistics = StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new()).ok();
                let held = statistics.and_then(|statistics| statistics.num_rows.get_value().copied());
                work.rows_read += output_rows(&node);
                work.rows_expected = work.rows_expected.zip(held).map(|(sum, held)| sum + held as u64);
            } else {
                nodes.extend(node.children().into_iter().cloned());
            }
        }
        work
    }
}
