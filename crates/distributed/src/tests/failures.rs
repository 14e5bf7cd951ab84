//! Workers that die, and statements that are cancelled.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::object_store::ObjectStoreExt;
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, NoticeKind, Result};
use futures::channel::oneshot;
use tokio::task::JoinHandle;

use super::world::{MANY, T, World, keys, rows};

/// Never ends unless the workers let go of the statement's rows.
async fn workers_are_idle(world: &World) {
    while world.workers.iter().any(|worker| worker.runtime.memory_pool.reserved() > 0) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Only turns a hang into a failure.
async fn eventually(event: impl Future<Output = ()>) {
    tokio::time::timeout(Duration::from_secs(120), event).await.unwrap();
}

/// Starts `sql`, which gives the rows that it inserted and its notices about workers.
fn start(world: &World, sql: &str) -> JoinHandle<Result<(u64, Vec<String>)>> {
    let run = world.coordinator.run_sql(sql).execute();
    tokio::spawn(async move {
        let results = run.await?;
        let notices = results.notices().into_iter().filter(|notice| notice.kind == NoticeKind::Workers);
        Ok((results.outcome().unwrap().inserted, notices.map(|notice| notice.message).collect()))
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_worker_dies_in_a_first_load_and_its_late_file_does_not_block_the_rerun() {
    let mut world = World::new(1).await;
    let writing = world.workers[0].view.hold("PUT", ".parquet");
    let load = tokio::spawn(world.load(&keys(1, MANY)));
    let _held = writing.await.unwrap();
    world.workers[0].running = None;

    let error = load.await.unwrap().unwrap_err();
    assert!(
        matches!(&error, Error::Worker { address, .. } if *address == world.workers[0].address),
        "{error}"
    );
    assert!(error.is_transient());
    let [marker] = &world.files("t").await[..] else { panic!("{:?}", world.files("t").await) };
    let run = marker.split('.').nth(1).unwrap();
    world.put(&format!("t/part-00001-{run}.snappy.parquet"), "late".into()).await;

    assert_eq!(world.alone.run_sql(keys(1, MANY)).outcome().await.unwrap().inserted, MANY);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_goes_on_without_a_worker_that_dies_while_it_reads_or_writes() {
    for (worker, verb) in [(0, "GET"), (1, "PUT")] {
        let mut world = World::new(2).await;
        rows(&world.alone, &keys(1, 1000)).await;
        let busy = world.workers[worker].view.hold(verb, ".parquet");
        let load = start(&world, &keys(1, MANY));
        let _held = busy.await.unwrap();
        world.workers[worker].running = None;

        let (inserted, notices) = load.await.unwrap().unwrap();
        assert_eq!((inserted, notices.len()), (MANY - 1000, 1));
        assert!(notices[0].contains(&world.workers[worker].address), "{notices:?}");
        world.assert_keys(MANY).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_whose_task_is_stuck_is_named_and_left_out() {
    let from_files = format!("INSERT NEW INTO {T} KEYS (id) SELECT * FROM 'mem://lake/in/*.csv'");
    // The first pass over a source, a scan of the table, and a write.
    for (sql, verb, ending) in
        [(from_files, "GET", ".csv"), (keys(1, 3), "GET", ".parquet"), (keys(1, 3), "PUT", ".parquet")]
    {
        let world = World::new(2).await;
        rows(&world.alone, &keys(1, 1)).await;
        world.put("in/a.csv", "id\n1\n2\n".into()).await;
        world.put("in/b.csv", "id\n3\n".into()).await;
        rows(&world.coordinator, "SET insert_new.task_timeout = '3s'").await;
        let stuck = world.workers[0].view.hold(verb, ending);
        let load = start(&world, &sql);
        let _held = stuck.await.unwrap();

        let (inserted, notices) = load.await.unwrap().unwrap();
        assert_eq!(inserted, 2);
        let expected = format!("worker {} has a task that made no progress", world.workers[0].address);
        assert!(notices[0].starts_with(&expected), "{notices:?}");
        world.assert_keys(3).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_load_that_has_lost_all_workers_runs_here() {
    let mut world = World::new(1).await;
    world.workers[0].running = None;
    rows(&world.coordinator, "RESET insert_new.distribute").await;
    // A gap before its footer makes the file large enough for workers.
    rows(&world.alone, "COPY (SELECT 1 AS id) TO 'mem://lake/in.parquet'").await;
    let file = world.store.get(&"in.parquet".into()).await.unwrap().bytes().await.unwrap();
    let footer =
        file.len() - 8 - u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize;
    let padded = [&file[..footer], &vec![0; 256 << 20], &file[footer..]].concat();
    world.store.put(&"in.parquet".into(), padded.into()).await.unwrap();

    let sql = format!("INSERT NEW INTO {T} KEYS (id) SELECT * FROM 'mem://lake/in.parquet'");
    let (inserted, notices) = start(&world, &sql).await.unwrap().unwrap();
    assert!(inserted == 1 && notices[0].ends_with("on this machine"), "{notices:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_may_give_its_rows_only_once_is_not_read_again() {
    let mut world = World::new(2).await;
    let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, true)]));
    let stream = StreamingTable::try_new(schema, Vec::new()).unwrap();
    world.coordinator.register_table("stream", Arc::new(stream)).unwrap();
    world.workers[1].running = None;
    let load = world.load(&format!("INSERT NEW INTO {T} KEYS (id) SELECT * FROM stream")).await;
    assert!(matches!(load, Err(Error::Worker { transient: true, .. })), "{load:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_were_reported_survive_their_worker_and_are_committed() {
    let mut world = World::new(2).await;
    let committing = world.coordinator_view.hold("PUT", ".json");
    let load = tokio::spawn(world.load(&keys(1, MANY)));
    let held = committing.await.unwrap();
    world.workers.iter_mut().for_each(|worker| worker.running = None);
    eventually(workers_are_idle(&world)).await;
    drop(held);

    assert_eq!(load.await.unwrap().unwrap().inserted, MANY);
    world.assert_keys(MANY).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_drops_a_task_that_waits_and_frees_the_shards() {
    let world = World::new(2).await;
    rows(&world.alone, &keys(1, 1000)).await;
    let (reading, (stop, stopped)) =
        (world.workers[1].view.hold("GET", ".parquet"), oneshot::channel::<()>());
    let load = tokio::spawn(
        world.coordinator.run_sql(keys(1, 2000)).cancel_on(async { _ = stopped.await }).outcome(),
    );
    let mut held = reading.await.unwrap();
    assert!(world.workers.iter().all(|worker| worker.runtime.memory_pool.reserved() > 0));
    drop(stop);

    assert!(matches!(load.await.unwrap(), Err(Error::Cancelled)));
    eventually(held.cancellation()).await;
    eventually(workers_are_idle(&world)).await;
    world.assert_keys(1000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_statement_stops_a_query_that_would_never_end() {
    let world = World::new(2).await;
    // The second gives no row before its end, so it never notices that nobody listens.
    let silent = format!(
        "INSERT NEW INTO {T} KEYS (id) SELECT max(value) AS id FROM generate_series(1, {}) GROUP BY value % 1000",
        1_u64 << 60
    );
    for sql in [keys(1, 1 << 60), silent] {
        let load = tokio::spawn(world.load(&sql));
        while world.workers[0].runtime.memory_pool.reserved() < 10_000 {
            assert!(!load.is_finished());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        load.abort();
        eventually(workers_are_idle(&world)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_during_the_write_leaves_no_file() {
    let world = World::new(2).await;
    let (writing, (stop, stopped)) =
        (world.workers[1].view.hold("PUT", ".parquet"), oneshot::channel::<()>());
    let load = tokio::spawn(
        world.coordinator.run_sql(keys(1, MANY)).cancel_on(async { _ = stopped.await }).outcome(),
    );
    let held = writing.await.unwrap();
    drop((stop, held));

    assert!(matches!(load.await.unwrap(), Err(Error::Cancelled)));
    assert_eq!(world.files("t").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_without_the_memory_is_named() {
    let world = World::with_memory(1, 20_000).await;
    let error = world.load(&keys(1, MANY)).await.unwrap_err();
    assert!(
        matches!(&error, Error::OutOfResources { message, .. } if message.contains(&world.workers[0].address)),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_statement_needs_no_worker() {
    let mut world = World::new(1).await;
    world.workers[0].running = None;
    assert!(matches!(world.load(&keys(1, 10)).await, Err(Error::Worker { transient: true, .. })));
    rows(&world.coordinator, "RESET insert_new.distribute").await;
    assert_eq!(world.load(&keys(1, 10)).await.unwrap().inserted, 10);
    assert_eq!(rows(&world.coordinator, &format!("SELECT count(*) FROM {T}")).await, ["10"]);
}
