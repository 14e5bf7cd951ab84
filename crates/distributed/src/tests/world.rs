//! A coordinator, its workers and a session without any, all on the store `mem://lake`.

use std::sync::Arc;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_file_readers::FileReadersExt;
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Outcome, Result};
use futures::TryStreamExt;
use itertools::Itertools;

use super::store::View;
use crate::{RunningWorker, Worker, WorkerPool, WorkersExt};

pub const TOKEN: &str = "för the tests";
pub const T: &str = "'mem://lake/t'";
/// Enough new rows that each worker writes its own.
pub const MANY: u64 = 130_000;

pub struct World {
    pub store: Arc<InMemory>,
    pub alone: SessionContext,
    pub coordinator: SessionContext,
    pub coordinator_view: Arc<View>,
    pub workers: Vec<Machine>,
}

pub struct Machine {
    pub address: String,
    pub view: Arc<View>,
    pub runtime: Arc<RuntimeEnv>,
    pub running: Option<RunningWorker>,
}

impl Machine {
    pub async fn start(store: &Arc<InMemory>, worker: Worker, memory: usize) -> Self {
        let view = View::of(store);
        let runtime = runtime(&view, memory);
        let running = worker.runtime_env(runtime.clone()).listen("127.0.0.1:0").await.unwrap();
        Self { address: running.address().to_string(), view, runtime, running: Some(running) }
    }
}

fn runtime(view: &Arc<View>, memory: usize) -> Arc<RuntimeEnv> {
    let pool = Arc::new(FairSpillPool::new(memory));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap();
    runtime.register_object_store(&"mem://lake".parse().unwrap(), view.clone());
    runtime
}

fn session(view: &Arc<View>) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(2);
    SessionContext::new_with_config_rt(config, runtime(view, 1 << 30))
        .with_delta_sql(Destructive::ALL.iter().copied())
        .with_file_readers()
}

impl World {
    pub async fn new(workers: usize) -> Self {
        Self::with_memory(workers, 1 << 30).await
    }

    pub async fn with_memory(workers: usize, memory: usize) -> Self {
        let store = Arc::new(InMemory::new());
        let (alone, coordinator_view) = (session(&View::of(&store)), View::of(&store));
        let mut world = Self {
            coordinator: session(&coordinator_view),
            store,
            alone,
            coordinator_view,
            workers: Vec::new(),
        };
        for _ in 0..workers {
            world.workers.push(Machine::start(&world.store, Worker::new(TOKEN), memory).await);
        }
        if workers > 0 {
            world.enlist(WorkerPool::new(world.workers.iter().map(|worker| &worker.address), TOKEN)).await;
        }
        world
    }

    /// Replaces the coordinator's workers.
    pub async fn enlist(&mut self, workers: WorkerPool) {
        self.coordinator = self.coordinator.clone().with_workers(workers).unwrap();
        rows(&self.coordinator, "SET insert_new.distribute = 'always'").await;
    }

    pub fn load(&self, sql: &str) -> impl Future<Output = Result<Outcome>> + use<> {
        self.coordinator.run_sql(sql).outcome()
    }

    /// Runs a load, and gives a metric of its workers, by worker.
    pub async fn measure<const N: usize>(&self, sql: &str, names: [&str; N]) -> [Vec<usize>; N] {
        let plan = self.coordinator.run_sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        collect(plan.clone(), self.coordinator.task_ctx()).await.unwrap();
        let metrics = [plan.metrics().unwrap(), plan.children()[0].metrics().unwrap()];
        names.map(|name| {
            let of = |worker| {
                metrics
                    .iter()
                    .flat_map(|set| set.iter())
                    .filter(move |m| m.value().name() == name && m.partition() == Some(worker))
            };
            (0..self.workers.len()).map(|worker| of(worker).map(|m| m.value().as_usize()).sum()).collect()
        })
    }

    pub async fn put(&self, path: &str, text: String) {
        self.store.put(&path.into(), text.into()).await.unwrap();
    }

    pub async fn files(&self, folder: &str) -> Vec<String> {
        self.store
            .list(Some(&folder.into()))
            .map_ok(|file| file.location.to_string())
            .try_collect()
            .await
            .unwrap()
    }

    /// Asserts that `T` holds each of `1..=count` once, and that no file lies unused in its folder.
    pub async fn assert_keys(&self, count: u64) {
        let summary = format!("SELECT count(*), count(DISTINCT id), min(id), max(id) FROM {T}");
        assert_eq!(rows(&self.alone, &summary).await, [format!("{count} {count} 1 {count}")]);
        let mut log = String::new();
        let (entries, others): (Vec<_>, Vec<_>) =
            self.files("t").await.into_iter().partition(|file| file.contains("_delta_log"));
        for entry in entries.into_iter().filter(|entry| entry.ends_with(".json")) {
            log +=
                str::from_utf8(&self.store.get(&entry.into()).await.unwrap().bytes().await.unwrap()).unwrap();
        }
        let unused =
            others.iter().filter(|file| !file.contains("/index-") && !log.contains(&file[2..])).collect_vec();
        assert!(unused.is_empty(), "{unused:?}");
    }
}

/// A statement that loads the keys `first..=last` into `T`.
pub fn keys(first: u64, last: u64) -> String {
    format!("INSERT NEW INTO {T} KEYS (id) SELECT value AS id FROM generate_series({first}, {last})")
}

pub async fn try_rows(session: &SessionContext, sql: &str) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for batch in session.run_sql(sql).execute().await?.into_batches().await? {
        let cells =
            |row| batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).join(" ");
        lines.extend((0..batch.num_rows()).map(cells));
    }
    Ok(lines)
}

pub async fn rows(session: &SessionContext, sql: &str) -> Vec<String> {
    try_rows(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}
