//! Gives orders to one statement's workers, and checks that no shuffle loses or misdirects a row.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::brief::Brief;
use super::fault::unseal;
use super::protocol::{Arrival, Order};
use super::worker::routed_schema;
use super::{Link, Place, Route, Rows, Spreading, garbled};
use crate::delta::{Add, Delegate};
use crate::exec::nodes::{LanesExec, OrderExec, RouteExec};
use crate::exec::spool::Batches;
use crate::{Error, Result};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct Crew {
    /// What the workers know the statement by.
    pub id: String,
    addresses: Vec<String>,
    link: Arc<dyn Link>,
    /// While these are open, the workers keep their shards.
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

/// What a shuffle came to, by worker.
pub(super) struct Shuffled<T> {
    pub sent: Vec<u64>,
    pub received: Vec<u64>,
    /// Of all workers, in memory.
    pub bytes: u64,
    pub answers: Vec<T>,
}

impl Crew {
    pub async fn connect(spreading: &Spreading, context: &TaskContext) -> Result<Arc<Self>> {
        let id = uuid::Uuid::new_v4().to_string();
        let link = spreading.cluster.connect(&id, context, spreading.timeout).await.map_err(unseal)?;
        Ok(Arc::new(Self {
            id,
            addresses: spreading.addresses(),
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

    /// Gives how many files every worker can read at once.
    pub async fn open(&self, brief: &Brief) -> Result<usize> {
        let open = |worker| async move {
            let order = Order::Open(Box::new(Brief {
                first_file: brief.first_file + worker as u64,
                ..brief.clone()
            }));
            let mut lease = self.execute(node(&order, None)?, Place::Worker(worker))?;
            let (_, readers) = OrderExec::answer(&lease.try_next().await?.ok_or_else(unanswered)?)?;
            self.leases.lock().push(lease);
            Ok::<usize, Error>(readers)
        };
        Ok(try_join_all((0..self.size()).map(open)).await?.into_iter().min().unwrap_or(1))
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        worker: usize,
        order: &Order,
        input: Option<Plan>,
    ) -> Result<T> {
        self.answers(node(order, input)?, Place::Worker(worker), 1).await?.pop().ok_or_else(unanswered)
    }

    pub async fn ask_all<T: DeserializeOwned>(&self, order: &Order) -> Result<Vec<T>> {
        self.answers(node(order, None)?, Place::Everywhere, self.size()).await
    }

    /// Feeds each worker's `order` with its share of `rows`. `schema` is theirs after any conversion.
    pub async fn shuffle<T: DeserializeOwned>(
        &self,
        rows: Plan,
        route: Route,
        schema: &Schema,
        order: &Order,
    ) -> Result<Shuffled<T>> {
        let (shuffle, routed) = (self.shuffles.fetch_add(1, Relaxed), routed_schema(route, schema));
        let input = self.link.shuffled(Arc::new(RouteExec::new(rows, route, shuffle, routed))).await?;
        let answers = self.answers(node(order, Some(input))?, Place::Everywhere, self.size()).await?;
        let (arrivals, answers): (Vec<Arrival>, _) = answers.into_iter().unzip();
        let sent: Vec<u64> = self.ask_all(&Order::CountSent(shuffle)).await?;
        let received = arrivals.iter().map(|arrival| arrival.rows).collect_vec();
        require_all(received.iter().sum(), sent.iter().sum())?;
        // The engine's hash is not promised to be the same on every processor.
        let mut owners = self.owners.lock();
        for (worker, arrival) in arrivals.iter().enumerate() {
            if arrival.buckets.iter().any(|&bucket| *owners.entry(bucket).or_insert(worker) != worker) {
                return Err(Error::Worker {
                    address: self.addresses[worker].clone(),
                    problem: "got keys that belong to another; run one build on all workers".into(),
                    transient: false,
                });
            }
        }
        Ok(Shuffled { sent, received, bytes: arrivals.iter().map(|arrival| arrival.bytes).sum(), answers })
    }

    /// The same `rows` on each worker.
    pub fn everywhere(&self, schema: SchemaRef, rows: Rows) -> Plan {
        Arc::new(LanesExec::new(schema, vec![vec![rows]; self.size()], self.size()))
    }

    /// Merges what each worker gives by its last column.
    pub fn merged(&self, schema: SchemaRef, rows: Rows) -> Result<Plan> {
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
            .map_err(unseal)?
            .map_err(unseal)
            .inspect_err(note)
            .boxed())
    }

    /// In the order of the workers.
    async fn answers<T: DeserializeOwned>(&self, plan: Plan, place: Place, count: usize) -> Result<Vec<T>> {
        let batches: Vec<_> = self.execute(plan, place)?.try_collect().await?;
        let answers: Vec<(usize, T)> = batches.iter().map(OrderExec::answer).try_collect()?;
        if answers.len() != count {
            return Err(unanswered());
        }
        Ok(answers.into_iter().sorted_by_key(|(task, _)| *task).map(|(_, answer)| answer).collect())
    }
}

#[async_trait]
impl Delegate for Crew {
    async fn close(&self, keep: &[&Add]) -> bool {
        if !self.has_written.load(Relaxed) {
            return true;
        }
        let order =
            &Order::Close { keep: keep.iter().map(|&add| Add { stats: None, ..add.clone() }).collect() };
        let close = |worker: usize| async move {
            let is_lost = self.lost.lock().contains(&self.addresses[worker]);
            !is_lost && matches!(self.ask::<Option<String>>(worker, order, None).await, Ok(None))
        };
        !join_all((0..self.size()).map(close)).await.contains(&false)
    }
}

fn node(order: &Order, input: Option<Plan>) -> Result<Plan> {
    Ok(Arc::new(OrderExec::new(serde_json::to_vec(order).map_err(garbled)?.into(), input)))
}

fn unanswered() -> Error {
    Error::internal("a worker ended its task without an answer")
}

pub(super) fn require_all(arrived: u64, sent: u64) -> Result<()> {
    match arrived == sent {
        true => Ok(()),
        false => {
            Err(Error::internal(format!("{sent} rows were sent between machines, and {arrived} arrived")))
        }
    }
}

impl fmt::Debug for Crew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crew").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
