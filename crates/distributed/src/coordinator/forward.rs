//! Runs the parts of a query that stay on the coordinator, and sends their rows to the first worker.
//!
//! The first worker is used because every stage has a task there. Each chunk is acknowledged before the next
//! is read, so the coordinator holds one at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::SchemaRef;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions, execute_stream_partitioned};
use datafusion_insert_new::Result;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use insert_new_common::memory::own_bytes;
use insert_new_common::nodes::Plan;
use insert_new_common::spill::{Batches, compact};

use super::group::WorkerGroup;
use crate::nodes::{OnCoordinatorExec, WorkerScanExec};
use crate::protocol::{RowSource, WorkerRequest};

const CHUNK_BYTES: usize = 4 << 20;

pub struct Forwarder<'a> {
    group: &'a WorkerGroup,
    context: Arc<TaskContext>,
    sent: AtomicUsize,
}

impl<'a> Forwarder<'a> {
    pub fn new(group: &'a WorkerGroup, context: Arc<TaskContext>) -> Self {
        Self { group, context, sent: 0.into() }
    }

    /// Runs each `OnCoordinatorExec` in `plan`, and replaces it with a scan of the forwarded rows.
    pub fn query<'b>(&'b self, plan: &'b Plan) -> BoxFuture<'b, Result<Plan>> {
        let replace = async move {
            if let (true, [input]) = (plan.is::<OnCoordinatorExec>(), &plan.children()[..]) {
                return self.run(input).await;
            }
            let mut inputs = Vec::new();
            for input in plan.children() {
                inputs.push(self.query(input).await?);
            }
            if inputs.is_empty() {
                return Ok(Arc::clone(plan));
            }
            let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
            Ok(Arc::clone(plan).replace_children(inputs, options)?)
        };
        replace.boxed()
    }

    /// Runs `part`, and gives the leaf that reads its rows on the first worker.
    async fn run(&self, part: &Plan) -> Result<Plan> {
        let schema = part.schema();
        let partitions = execute_stream_partitioned(Arc::clone(part), Arc::clone(&self.context))?;
        let sent = partitions.into_iter().map(|rows| self.send(&schema, rows.err_into().boxed()));
        let splits = try_join_all(sent).await?.into_iter().flat_map(|rows| self.on_first(rows));
        Ok(Arc::new(WorkerScanExec::new(schema, splits.collect(), self.group.size())))
    }

    /// One partition's splits, by worker: the first reads `rows`, and the others nothing.
    pub fn on_first(&self, rows: Option<RowSource>) -> Vec<Vec<RowSource>> {
        let mut splits = vec![Vec::new(); self.group.size()];
        splits[0].extend(rows);
        splits
    }

    /// `None` if there were no rows.
    pub async fn send(&self, schema: &SchemaRef, rows: Batches) -> Result<Option<RowSource>> {
        let number = self.sent.fetch_add(1, Relaxed);
        let mut rows = rows.fuse();
        let mut received = None;
        loop {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES
                && let Some(batch) = rows.try_next().await?
            {
                bytes += own_bytes(&batch).max(batch.num_rows());
                chunk.push(if batch.num_columns() == 0 { batch } else { compact(&batch)? });
            }
            if bytes == 0 {
                return Ok(received);
            }
            let chunk = MemorySourceConfig::try_new_exec(&[chunk], Arc::clone(schema), None)?;
            let () = self.group.ask(0, &WorkerRequest::Receive(number), Some(chunk)).await?;
            received = Some(RowSource::Received(number));
        }
    }
}
