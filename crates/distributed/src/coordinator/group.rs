//! Sends requests to one statement's workers, and checks that no shuffle loses or misdirects a row.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::{Error, Result};
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::nodes::Plan;
use insert_new_common::spill::Batches;
use insert_new_delta::actions::Add;
use insert_new_delta::write::RemoteWriters;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::cluster::Cluster;
use super::link::{Link, Place};
use crate::nodes::{RequestExec, RouteExec, WorkerScanExec};
use crate::protocol::{
    ReceivedCounts, Route, RowSource, ShardSpec, WorkerRequest, decode_error, invalid_message,
};
use crate::shard::routed_schema;

pub struct WorkerGroup {
    /// Identifies the statement on the workers.
    pub id: String,
    addresses: Vec<String>,
    link: Link,
    /// The response streams of `Open`. A worker keeps its shard until its stream is dropped.
    leases: Mutex<Vec<Batches>>,
    shuffles: AtomicU32,
    /// The worker that each bucket has been seen to reach.
    owners: Mutex<HashMap<u32, usize>>,
    /// Workers that have failed, and are not waited for again.
    lost: Arc<Mutex<Vec<String>>>,
    /// Whether any worker may have begun a file.
    pub has_written: AtomicBool,
    /// How many rows a merge may put in one batch. Zero leaves it to the session.
    pub batch_rows: AtomicUsize,
}

/// The row counts and answers of a shuffle, by worker.
pub struct Shuffled<T> {
    pub sent: Vec<u64>,
    pub received: Vec<u64>,
    /// The in-memory size of the rows that all workers received.
    pub bytes: u64,
    pub answers: Vec<T>,
}

impl WorkerGroup {
    pub async fn connect(cluster: &Cluster, context: &TaskContext) -> Result<Arc<Self>> {
        let id = uuid::Uuid::new_v4().to_string();
        let timeout = Settings::of(context.session_config().options()).worker_timeout;
        let link = Link::open(&cluster.urls, &cluster.channels, &id, context, timeout)
            .await
            .map_err(decode_error)?;
        Ok(Arc::new(Self {
            id,
            addresses: cluster.addresses(),
            link,
            leases: Mutex::default(),
            shuffles: 0.into(),
            owners: Mutex::default(),
            lost: Arc::default(),
            has_written: false.into(),
            batch_rows: 0.into(),
        }))
    }

    pub fn size(&self) -> usize {
        self.addresses.len()
    }

    /// Opens a shard on each worker. Returns how many files the most limited worker can read at once.
    pub async fn open(&self, spec: &ShardSpec) -> Result<usize> {
        let open = |worker| async move {
            let request = WorkerRequest::Open(Box::new(ShardSpec {
                first_file: spec.first_file + worker as u64,
                ..spec.clone()
            }));
            let mut lease = self.execute(node(&request, None)?, Place::Worker(worker))?;
            let (_, readers) = RequestExec::answer(&lease.try_next().await?.ok_or_else(unanswered)?)?;
            self.leases.lock().push(lease);
            Ok::<usize, Error>(readers)
        };
        Ok(try_join_all((0..self.size()).map(open)).await?.into_iter().min().unwrap_or(1))
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        worker: usize,
        request: &WorkerRequest,
        input: Option<Plan>,
    ) -> Result<T> {
        self.answers(node(request, input)?, Place::Worker(worker), 1).await?.pop().ok_or_else(unanswered)
    }

    pub async fn ask_all<T: DeserializeOwned>(&self, request: &WorkerRequest) -> Result<Vec<T>> {
        self.answers(node(request, None)?, Place::Everywhere, self.size()).await
    }

    /// Runs `request` on each worker, with its share of `rows` as input. `schema` is that of the converted
    /// rows.
    pub async fn shuffle<T: DeserializeOwned>(
        &self,
        rows: Plan,
        route: Route,
        schema: &Schema,
        request: &WorkerRequest,
    ) -> Result<Shuffled<T>> {
        let shuffle = self.shuffles.fetch_add(1, Relaxed);
        let routed = routed_schema(route, schema);
        let input = self.link.shuffled(Arc::new(RouteExec::new(rows, route, shuffle, routed))).await?;
        let answers = self.answers(node(request, Some(input))?, Place::Everywhere, self.size()).await?;
        let (arrivals, answers): (Vec<ReceivedCounts>, _) = answers.into_iter().unzip();
        let sent: Vec<u64> = self.ask_all(&WorkerRequest::CountSent(shuffle)).await?;
        let received = arrivals.iter().map(|arrival| arrival.rows).collect_vec();
        require_row_count(received.iter().sum(), sent.iter().sum())?;
        // datafusion-distributed does not promise the same hash on every processor.
        let mut owners = self.owners.lock();
        for (worker, arrival) in arrivals.iter().enumerate() {
            if arrival.buckets.iter().any(|&bucket| *owners.entry(bucket).or_insert(worker) != worker) {
                return Err(Error::worker(
                    self.addresses[worker].clone(),
                    "got keys that belong to another; run one build on all workers".into(),
                    false,
                ));
            }
        }
        Ok(Shuffled { sent, received, bytes: arrivals.iter().map(|arrival| arrival.bytes).sum(), answers })
    }

    /// A scan in which each worker reads its own `rows`.
    pub fn everywhere(&self, schema: SchemaRef, rows: RowSource) -> Plan {
        Arc::new(WorkerScanExec::new(schema, vec![vec![rows]; self.size()], self.size()))
    }

    /// Merges the workers' `rows`, which are sorted by their last column.
    pub fn merged(&self, schema: SchemaRef, rows: RowSource) -> Result<Plan> {
        let last = schema.fields.len() - 1;
        let order = PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(last).name(), last)));
        Ok(Arc::new(SortPreservingMergeExec::new(
            [order].into(),
            self.link.gathered(self.everywhere(schema, rows))?,
        )))
    }

    pub fn execute(&self, plan: Plan, place: Place) -> Result<Batches> {
        let lost = Arc::clone(&self.lost);
        let note = move |error: &Error| {
            if let Error::Worker { address, .. } = error {
                lost.lock().push(address.clone());
            }
        };
        let batch_rows = NonZero::new(self.batch_rows.load(Relaxed));
        Ok(self
            .link
            .execute(plan, place, batch_rows)
            .map_err(decode_error)?
            .map_err(decode_error)
            .inspect_err(note)
            .boxed())
    }

    /// Runs `plan`, and returns its `count` answers in worker order.
    async fn answers<T: DeserializeOwned>(&self, plan: Plan, place: Place, count: usize) -> Result<Vec<T>> {
        let batches: Vec<_> = self.execute(plan, place)?.try_collect().await?;
        let answers: Vec<(usize, T)> = batches.iter().map(RequestExec::answer).try_collect()?;
        if answers.len() != count {
            return Err(unanswered());
        }
        Ok(answers.into_iter().sorted_by_key(|(task, _)| *task).map(|(_, answer)| answer).collect())
    }
}

#[async_trait]
impl RemoteWriters for WorkerGroup {
    async fn close(&self, keep: &[&Add]) -> bool {
        if !self.has_written.load(Relaxed) {
            return true;
        }
        let request = &WorkerRequest::Close { keep: keep.iter().map(|&add| add.without_stats()).collect() };
        let close = |worker: usize| async move {
            let is_lost = self.lost.lock().contains(&self.addresses[worker]);
            !is_lost && matches!(self.ask::<Option<String>>(worker, request, None).await, Ok(None))
        };
        !join_all((0..self.size()).map(close)).await.contains(&false)
    }
}

fn node(request: &WorkerRequest, input: Option<Plan>) -> Result<Plan> {
    Ok(Arc::new(RequestExec::new(serde_json::to_vec(request).map_err(invalid_message)?.into(), input)))
}

fn unanswered() -> Error {
    Error::internal("a worker ended its task without an answer")
}

pub fn require_row_count(arrived: u64, sent: u64) -> Result<()> {
    match arrived == sent {
        true => Ok(()),
        false => {
            Err(Error::internal(format!("{sent} rows were sent between machines, and {arrived} arrived")))
        }
    }
}

impl fmt::Debug for WorkerGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerGroup").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
