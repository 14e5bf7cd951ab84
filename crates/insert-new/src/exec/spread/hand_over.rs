//! Runs the parts of a query that stay on the coordinator, and sends their rows to the first worker.
//!
//! The first, because every stage has a task there. Each chunk is acknowledged before the next is
//! read, so the coordinator holds one at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions, execute_stream_partitioned,
};
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::Rows;
use super::crew::Crew;
use super::protocol::Order;
use crate::Result;
use crate::exec::memory::own_bytes;
use crate::exec::nodes::{LanesExec, OnCoordinatorExec};
use crate::exec::spool::{Batches, compact};

const CHUNK_BYTES: usize = 4 << 20;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct HandOver<'a> {
    crew: &'a Crew,
    context: Arc<TaskContext>,
    sent: AtomicUsize,
}

impl<'a> HandOver<'a> {
    pub fn new(crew: &'a Crew, context: Arc<TaskContext>) -> Self {
        Self { crew, context, sent: 0.into() }
    }

    /// `plan`, with each such part replaced by the rows that it gave.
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
        let (schema, partitions) =
            (part.schema(), execute_stream_partitioned(Arc::clone(part), Arc::clone(&self.context))?);
        let sent = partitions.into_iter().map(|rows| self.send(&schema, rows.err_into().boxed()));
        let lanes = try_join_all(sent).await?.into_iter().flat_map(|rows| self.on_first(rows));
        Ok(Arc::new(LanesExec::new(schema, lanes.collect(), self.crew.size())))
    }

    /// One partition's lanes.
    pub fn on_first(&self, rows: Option<Rows>) -> Vec<Vec<Rows>> {
        let mut lanes = vec![Vec::new(); self.crew.size()];
        lanes[0].extend(rows);
        lanes
    }

    /// `None` if there were no rows.
    pub async fn send(&self, schema: &SchemaRef, rows: Batches) -> Result<Option<Rows>> {
        let (number, mut rows, mut received) = (self.sent.fetch_add(1, Relaxed), rows.fuse(), None);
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
            let () = self.crew.ask(0, &Order::Receive(number), Some(chunk)).await?;
            received = Some(Rows::Received(number));
        }
    }
}
