//! Batches larger than the memory limit give the same tables as batches within it.

use std::sync::Arc;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::world::{TABLE, World, register, text_of};
use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;

const LIMIT: usize = 2 << 20;

pub fn limited(
    world: &World,
    runtime: RuntimeEnvBuilder,
    limit: usize,
) -> (SessionContext, Arc<dyn MemoryPool>) {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(limit));
    let runtime = runtime.with_memory_pool(Arc::clone(&pool)).build_arc().unwrap();
    let config = SessionConfig::new().with_batch_size(512).with_target_partitions(2);
    let context = SessionContext::new_with_config_rt(config, runtime).with_insert_new();
    register(&context, world.store.clone());
    (context, pool)
}

/// 40,000 rows. A tenth share one key, and most other keys come twice, far apart.
fn insert(clauses: &str, note: &str, returning: &str) -> String {
    format!(
        "INSERT NEW INTO '{TABLE}' KEYS (id) {clauses} \
         SELECT 'a key that is not short ' || CASE WHEN value % 10 = 0 THEN 7000 ELSE value % 20000 END AS id, \
                {note} AS note FROM range(40000) {returning}"
    )
}

/// The statement's outcome and all that it leaves, after a first load of 3,000 keys.
async fn effects(sql: &str, limit: usize) -> String {
    let world = World::default();
    let seed = "SELECT 'a key that is not short ' || value AS id, value AS note FROM range(3000)";
    world.run(&format!("INSERT NEW INTO '{TABLE}' KEYS (id) {seed}")).await;
    let (context, pool) = limited(&world, RuntimeEnvBuilder::new(), limit);
    let mut effects = match context.run_sql(sql).execute().await {
        Ok(results) => {
            format!("{:?} {}", results.outcome().cloned(), text_of(&results.into_batches().await.unwrap()))
        }
        Err(Error::Rejected(rejection)) => rejection.to_string(),
        Err(other) => panic!("{sql}: {other}"),
    };
    assert_eq!(pool.reserved(), 0);
    effects += &world.rows().await;
    if sql.contains("quarantine") {
        effects +=
            &text_of(&world.query("SELECT row, occurrence FROM 'memory://lake/bad' ORDER BY 1, 2").await);
    }
    effects
}

#[tokio::test(flavor = "multi_thread")]
async fn every_policy_gives_the_same_result_when_it_spills() {
    let quarantine = "quarantine_table = 'memory://lake/bad'";
    for sql in [
        insert("", "value", "RETURNING id, note + 1"),
        insert("SEQUENCE BY note OPTIONS (duplicates = 'last')", "value", ""),
        insert("OPTIONS (duplicates = 'distinct')", "1", ""),
        insert("OPTIONS (duplicates = 'distinct')", "value", ""),
        insert("OPTIONS (conflicts = 'reject')", "value", ""),
        insert(
            &format!(
                "SEQUENCE BY note OPTIONS (duplicates = 'first', conflicts = 'quarantine', {quarantine})"
            ),
            "value - value % 2",
            "",
        ),
        insert(
            &format!("OPTIONS (invalid_rows = 'quarantine', {quarantine})"),
            "CASE WHEN value % 4 = 0 THEN 'bad' ELSE '1' END",
            "",
        ),
    ] {
        assert!(effects(&sql, LIMIT).await == effects(&sql, 1 << 30).await, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_partitions_get_one_file_each_when_they_spill() {
    let world = World::default();
    let (context, _) = limited(&world, RuntimeEnvBuilder::new(), LIMIT);
    let query =
        "SELECT value AS id, CASE WHEN value % 2 = 0 THEN 0 ELSE value % 300 END AS p FROM range(60000)";
    context
        .run_sql(format!("INSERT NEW INTO '{TABLE}' KEYS (id) PARTITIONED BY (p) {query}"))
        .outcome()
        .await
        .unwrap();
    assert_eq!(world.paths().await.iter().filter(|path| path.ends_with(".parquet")).count(), 151);
    assert_eq!(world.number(&format!("SELECT count(*) FROM '{TABLE}'")).await, 60_000);
    assert_eq!(
        world.number(&format!("SELECT count(*) FROM ({query} EXCEPT SELECT id, p FROM '{TABLE}')")).await,
        0
    );
}

#[tokio::test]
async fn a_limit_that_cannot_be_kept_is_an_error_that_names_its_setting() {
    let tiny_disk = RuntimeEnvBuilder::new().with_max_temp_directory_size(1000);
    for (runtime, limit, setting) in
        [(tiny_disk, LIMIT, "max_temp_directory_size"), (RuntimeEnvBuilder::new(), 1000, "memory_limit")]
    {
        let world = World::default();
        let error =
            limited(&world, runtime, limit).0.run_sql(insert("", "value", "")).outcome().await.unwrap_err();
        assert!(
            matches!(&error, Error::OutOfResources { message, .. } if message.contains(setting)),
            "{error}"
        );
        assert_eq!(world.paths().await, Vec::<String>::new());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_that_run_at_once_share_the_limit() {
    let world = World::default();
    let (context, pool) = limited(&world, RuntimeEnvBuilder::new(), 2 * LIMIT);
    let load = |table: usize| {
        let sql = format!(
            "INSERT NEW INTO '{TABLE}{table}' KEYS (id) SELECT 'a key that is not short ' || value AS id FROM range(30000)"
        );
        tokio::spawn(context.run_sql(sql).outcome())
    };
    for inserted in [30_000, 0] {
        for load in Vec::from_iter((0..6).map(load)) {
            assert_eq!(load.await.unwrap().unwrap().inserted, inserted);
        }
    }
    assert_eq!(pool.reserved(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_in_many_slices_reads_each_stored_key_once() {
    let world = World::default();
    let keys = |range: &str| {
        format!(
            "INSERT NEW INTO '{TABLE}' KEYS (id) SELECT md5(CAST(value AS STRING)) AS id FROM range({range})"
        )
    };
    world.run(&keys("0, 60000")).await;
    world.run(&keys("60000, 90000")).await;
    let (context, _) = limited(&world, RuntimeEnvBuilder::new(), LIMIT);
    let plan = context.run_sql(format!("EXPLAIN ANALYZE {}", keys("30000, 100000"))).execute().await.unwrap();
    let plan = text_of(&plan.into_batches().await.unwrap());
    let scan = plan.lines().find(|line| line.contains("DeltaScanExec")).unwrap();
    assert!(scan.contains("output_rows=90.00 K"), "{scan}");
    assert_eq!(world.read_twice("SELECT count(*), count(DISTINCT id) FROM t ").await, "100000:100000");
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_rows_much_larger_than_the_batch_are_read_again_and_not_spilled() {
    let world = World::default();
    let rows = |count: u64, options: &str| {
        let note = "CASE WHEN value < 30000 THEN 'x' ELSE repeat('y', 2000) END";
        let query = format!("SELECT md5(CAST(value AS STRING)) AS id, {note} AS note FROM range({count})");
        format!("INSERT NEW INTO '{TABLE}' KEYS (id) {options} {query}")
    };
    world.run(&rows(50_000, "")).await;
    let small_disk = RuntimeEnvBuilder::new().with_max_temp_directory_size(35 << 20);
    let (context, _) = limited(&world, small_disk, 2 * LIMIT);
    let rerun = context.run_sql(rows(30_000, "OPTIONS (conflicts = 'reject')")).outcome().await.unwrap();
    assert_eq!((rerun.inserted, rerun.skipped), (0, 30_000));
}
