//! A table in memory, writers whose every call can be interrupted, and delta-rs as their rival.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::util::display::array_value_to_string;
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::path::Path;
use datafusion::object_store::prefix::PrefixStore;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion::prelude::SessionContext;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use deltalake::DeltaTable;
use deltalake::logstore::{StorageConfig, default_logstore};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use url::Url;

use super::store::{Call, Fault, HookedStore, Verb};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Outcome, Result, WriteOutcome};

pub const TABLE: &str = "memory://lake/t";

#[derive(Clone, Default)]
pub struct World {
    pub store: Arc<InMemory>,
}

/// A kind of call: its verb, and a part of its path.
pub type Moment = (Verb, String);

pub fn commit(version: u64) -> Moment {
    (Verb::Put, format!("t/_delta_log/{version:020}.json"))
}

pub fn upload() -> Moment {
    (Verb::Put, "t/part-".into())
}

pub fn read_of_data() -> Moment {
    (Verb::Get, "t/part-".into())
}

/// Loads the keys `ids`, each with the value `by`.
pub fn load(ids: &[i64], by: &str) -> String {
    load_with("", ids, by)
}

pub fn load_with(clauses: &str, ids: &[i64], by: &str) -> String {
    let rows = ids.iter().map(|id| format!("({id}, '{by}')")).join(", ");
    format!("INSERT NEW INTO '{TABLE}' (id, writer) KEYS (id) {clauses} VALUES {rows}")
}

pub fn register(context: &SessionContext, store: Arc<dyn ObjectStore>) {
    context.register_object_store(&Url::parse(TABLE).unwrap(), store);
}

/// Each row as its values joined by colons, and rows joined by blanks.
pub fn text_of(batches: &[RecordBatch]) -> String {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|c| array_value_to_string(c, row).unwrap()).join(":")
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|index| row(batch, index))).join(" ")
}

impl World {
    /// The table holds 1 and 2, by "old", at version 0.
    pub async fn with_table() -> Self {
        let world = Self::default();
        world.run(&load(&[1, 2], "old")).await;
        world
    }

    /// Holds the files of a folder in `fixtures/`, under `prefix`.
    pub async fn from_fixture(name: &str, prefix: &str) -> Self {
        let world = Self::default();
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name);
        let mut paths = vec![root.clone()];
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => {
                    let name = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
                    let bytes = std::fs::read(&path).unwrap();
                    world.store.put(&format!("{prefix}/{name}").into(), bytes.into()).await.unwrap();
                }
            }
        }
        world
    }

    pub fn writer(&self) -> Writer {
        let (script, calls) = (Script::default(), Arc::<Mutex<Vec<Call>>>::default());
        let (steps, seen) = (Arc::clone(&script), Arc::clone(&calls));
        let hook = move |call: Call| {
            let mut steps = steps.lock();
            let due =
                steps.first().is_some_and(|((verb, part), _)| *verb == call.verb && call.path.contains(part));
            seen.lock().push(call);
            if due { steps.remove(0).1 } else { async { Fault::None }.boxed() }
        };
        let context = SessionContext::new().with_delta_sql(Destructive::ALL.to_vec());
        let store =
            HookedStore { inner: self.store.clone(), hook: Arc::new(hook), witness: Arc::new(|_, _| {}) };
        register(&context, Arc::new(store));
        Writer { world: self.clone(), context, script, calls }
    }

    /// Runs an INSERT NEW in a session of its own.
    pub async fn run(&self, sql: &str) -> Outcome {
        self.writer().run(sql).await.unwrap()
    }

    pub async fn query(&self, sql: &str) -> Vec<RecordBatch> {
        self.writer().context.run_sql(sql).execute().await.unwrap().into_batches().await.unwrap()
    }

    /// The table as delta-rs reads it, such as `1:old 2:old`.
    pub async fn rows(&self) -> String {
        self.read_twice("SELECT * FROM t ORDER BY 1, 2").await
    }

    /// What a query on `t` gives when delta-rs scans the table. Our own scan must give the same.
    pub async fn read_twice(&self, sql: &str) -> String {
        let context = SessionContext::new();
        register(&context, self.store.clone());
        context.register_table("t", self.delta_rs().await.table_provider().await.unwrap()).unwrap();
        let theirs = text_of(&context.sql(sql).await.unwrap().collect().await.unwrap());
        let ours = text_of(&self.query(&sql.replace("FROM t ", &format!("FROM '{TABLE}' "))).await);
        assert_eq!(ours, theirs, "our scan and delta-rs's differ");
        theirs
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.query(sql).await[0].column(0).as_primitive::<Int64Type>().value(0)
    }

    pub async fn batch(&self, ids: &[i64], by: &str) -> Vec<RecordBatch> {
        let rows = ids.iter().map(|id| format!("({id}, '{by}')")).join(", ");
        self.query(&format!("SELECT * FROM (VALUES {rows}) v (id, writer)")).await
    }

    pub async fn delta_rs(&self) -> DeltaTable {
        let prefixed = Arc::new(PrefixStore::new(self.store.clone(), "t"));
        let url = Url::parse(TABLE).unwrap();
        let mut table =
            DeltaTable::new(default_logstore(prefixed, self.store.clone(), &url, &StorageConfig::default()));
        table.load().await.unwrap();
        table
    }

    pub async fn append(&self, ids: &[i64]) {
        self.delta_rs().await.write(self.batch(ids, "rival").await).await.unwrap();
    }

    pub async fn set_property(&self, name: &str, value: &str) {
        let change =
            self.delta_rs().await.set_tbl_properties().with_properties([(name.into(), value.into())].into());
        change.with_raise_if_not_exists(false).await.unwrap();
    }

    pub async fn paths(&self) -> Vec<String> {
        self.store.list(None).map_ok(|file| file.location.to_string()).try_collect().await.unwrap()
    }

    pub async fn remove(&self, doomed: impl Fn(&str) -> bool) {
        for path in self.paths().await.iter().filter(|path| doomed(path)) {
            self.store.delete(&Path::parse(path).unwrap()).await.unwrap();
        }
    }

    pub async fn checkpoint(&self) {
        deltalake::checkpoints::create_checkpoint(&self.delta_rs().await, None).await.unwrap();
    }

    /// Checkpoints the latest version, and removes every entry before it.
    pub async fn clean_up_log(&self) {
        let table = self.delta_rs().await;
        deltalake::checkpoints::create_checkpoint(&table, None).await.unwrap();
        let latest = format!("t/_delta_log/{:020}", table.version().unwrap());
        self.remove(|path| path.starts_with("t/_delta_log/0") && path < latest.as_str()).await;
    }

    /// Asserts that the table's folder holds nothing but its log and its live files.
    pub async fn assert_tidy(&self) {
        let live = self.delta_rs().await.get_file_uris().unwrap().collect_vec();
        let is_live = |path: &str| live.iter().any(|uri| uri.ends_with(path));
        let is_log = |path: &str| path.starts_with("t/_delta_log/0") || path.ends_with("_last_checkpoint");
        let strays =
            self.paths().await.into_iter().filter(|p| p.starts_with("t/") && !is_log(p) && !is_live(p));
        assert_eq!(strays.collect_vec(), Vec::<String>::new());
    }
}

/// Steps that fire in order, each at the first matching call after the one before it.
type Script = Arc<Mutex<Vec<(Moment, BoxFuture<'static, Fault>)>>>;

pub struct Writer {
    pub context: SessionContext,
    pub calls: Arc<Mutex<Vec<Call>>>,
    world: World,
    script: Script,
}

impl Writer {
    /// Holds the call while `rival` acts, and then lets it through.
    pub fn before<F: Future<Output = ()> + Send + 'static>(
        self,
        moment: Moment,
        rival: impl FnOnce(World) -> F,
    ) -> Self {
        let rival = rival(self.world.clone());
        self.script.lock().push((moment, rival.map(|()| Fault::None).boxed()));
        self
    }

    /// Also gives a signal for `cancel_on`. The call at `moment` waits until the statement has seen it.
    pub fn cancel_before(self, moment: Moment) -> (Self, BoxFuture<'static, ()>) {
        let (cancel, cancelled) = oneshot::channel::<()>();
        let writer = self.before(moment, async move |_| {
            drop(cancel);
            for _ in 0..100 {
                tokio::task::yield_now().await;
            }
        });
        (writer, cancelled.map(drop).boxed())
    }

    pub fn fault(self, moment: Moment, fault: Fault) -> Self {
        self.script.lock().push((moment, async move { fault }.boxed()));
        self
    }

    pub async fn set(self, name: &str, value: &str) -> Self {
        self.context.run_sql(format!("SET insert_new.{name} = '{value}'")).await.unwrap();
        self
    }

    /// Fails the test if a scripted step never got its turn.
    pub async fn run(&self, sql: &str) -> Result<Outcome> {
        self.require_fired(self.context.run_sql(sql).outcome().await)
    }

    /// Like [`run`](Self::run), for any statement that writes.
    pub async fn write(&self, sql: &str) -> Result<WriteOutcome> {
        let results = self.context.run_sql(sql).execute().await;
        self.require_fired(results.map(|results| results.write_outcome().unwrap().clone()))
    }

    fn require_fired<T: std::fmt::Debug>(&self, result: T) -> T {
        let unfired = self.script.lock().iter().map(|(moment, _)| moment.clone()).collect_vec();
        assert!(unfired.is_empty(), "{unfired:?} never happened; the result was {result:?}");
        result
    }

    pub fn count(&self, (verb, part): Moment) -> usize {
        self.calls.lock().iter().filter(|call| call.verb == verb && call.path.contains(&part)).count()
    }
}
