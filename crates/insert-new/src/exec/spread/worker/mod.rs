//! A worker's side: the shards that it holds, and what it does for each task that visits them.

mod arrivals;
mod route;
mod rows;
mod shard;
mod sizes;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, future};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

pub(super) use self::route::routed_schema;
pub(super) use self::rows::new_rows_schema;
use self::shard::Shard;
use super::brief::Brief;
use super::protocol::Order;
use super::{Blob, garbled, worker_failed};
use crate::delta::{Lake, OnDemand};
use crate::exec::nodes::OrderExec;
use crate::exec::run::attached;
use crate::exec::spool::Batches;
use crate::hooks::InstalledReaders;
use crate::patience::Cancellation;
use crate::{Error, Result};

/// The inverse of [`Cluster::pack_expression`](super::Cluster::pack_expression).
pub type UnpackExpression =
    fn(&[u8], &Schema, &TaskContext) -> datafusion::error::Result<Arc<dyn PhysicalExpr>>;

/// What one worker keeps between tasks.
pub struct Site {
    lake: Lake,
    unpack: UnpackExpression,
    shards: Mutex<HashMap<String, Arc<Shard>>>,
}

impl Site {
    /// A site that holds nothing yet.
    pub fn new(unpack: UnpackExpression) -> Arc<Self> {
        Arc::new(Self { lake: Lake::default(), unpack, shards: Mutex::default() })
    }

    /// The registry for a worker's runtime: `registered`, and any store that its environment reaches.
    pub fn stores(registered: Arc<dyn ObjectStoreRegistry>) -> Arc<dyn ObjectStoreRegistry> {
        Arc::new(OnDemand::around(registered))
    }

    fn shard(&self, statement: &str) -> Result<Arc<Shard>> {
        self.shards.lock().get(statement).cloned().ok_or_else(shard_is_gone)
    }
}

fn shard_is_gone() -> Error {
    let problem =
        "no longer holds the statement's rows; it was restarted or cut off, so run the statement again";
    worker_failed(problem.into(), true).into()
}

/// One task on a worker. It must be an extension of that task's configuration.
pub struct Visit {
    /// The worker's.
    pub site: Arc<Site>,
    /// As [`Cluster::connect`](super::Cluster::connect) was given it.
    pub statement: String,
    /// Its number within its stage.
    pub task: usize,
    /// How many tasks its stage has.
    pub tasks: usize,
}

impl Visit {
    fn shard(&self) -> Result<Arc<Shard>> {
        self.site.shard(&self.statement)
    }

    /// Completes when the statement that `task` is part of has ended. `None` for an order that
    /// comes before there is a shard.
    pub fn ending(&self, task: &dyn ExecutionPlan) -> Option<BoxFuture<'static, ()>> {
        match self.shard() {
            Ok(shard) => {
                let ended = shard.ended.clone();
                Some(async move { ended.cancelled().await }.boxed())
            }
            Err(_) => (!task.is::<OrderExec>()).then(|| future::ready(()).boxed()),
        }
    }

    /// Gives the answer to `order`.
    pub(in crate::exec) async fn obey(
        &self,
        order: &[u8],
        input: Batches,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Value>> {
        let answer = match serde_json::from_slice(order).map_err(garbled)? {
            Order::Open(brief) => return self.open(*brief, context).await,
            Order::Survey(work) => {
                json!(Blob(attached::<InstalledReaders>(context)?.0.survey(&work.0, context).await?))
            }
            order => self.shard()?.obey(order, input).await?,
        };
        Ok(stream::iter([answer]).boxed())
    }

    async fn open(&self, brief: Brief, context: &Arc<TaskContext>) -> Result<BoxStream<'static, Value>> {
        let (_wanted, ended) = Cancellation::new();
        let shard = Arc::new(Shard::open(brief, &self.site, context, ended).await?);
        let readers = json!(shard.cores());
        match self.site.shards.lock().entry(self.statement.clone()) {
            Entry::Vacant(place) => place.insert(shard),
            Entry::Occupied(_) => {
                let problem = "is listed twice, under two names; keep one";
                return Err(Error::from(worker_failed(problem.into(), false)));
            }
        };
        let lease = Lease { site: Arc::clone(&self.site), statement: self.statement.clone(), _wanted };
        let open = async move {
            let _lease = lease;
            future::pending().await
        };
        Ok(stream::iter([readers]).chain(stream::once(open)).boxed())
    }
}

/// Dropped when the coordinator is done with a shard, or gone.
struct Lease {
    site: Arc<Site>,
    statement: String,
    /// Stops the statement's tasks.
    _wanted: watch::Sender<()>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let shard = self.site.shards.lock().remove(&self.statement);
        if let (Some(shard), Ok(runtime)) = (shard, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { shard.abandon().await });
        }
    }
}
