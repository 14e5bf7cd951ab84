//! Workers that die, and statements that are cancelled.

use std::time::Duration;

use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;
use futures::channel::oneshot;

use super::world::{MANY, T, TOKEN, World, keys, rows};
use crate::WorkerPool;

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

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_dies_in_a_first_load_is_named_and_its_late_file_does_not_block_the_rerun() {
    let mut world = World::new(2).await;
    let writing = world.workers[1].view.hold("PUT", ".parquet");
    let load = tokio::spawn(world.load(&keys(1, MANY)));
    let _held = writing.await.unwrap();
    world.workers[1].running = None;

    let error = load.await.unwrap().unwrap_err();
    assert!(
        matches!(&error, Error::Worker { address, .. } if *address == world.workers[1].address),
        "{error}"
    );
    assert!(error.is_transient());
    let [marker] = &world.files("t").await[..] else { panic!("{:?}", world.files("t").await) };
    let run = marker.split('.').nth(1).unwrap();
    world.put(&format!("t/part-00001-{run}.snappy.parquet"), "late".into()).await;

    world.enlist(WorkerPool::new([&world.workers[0].address], TOKEN)).await;
    assert_eq!(world.load(&keys(1, MANY)).await.unwrap().inserted, MANY);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_dies_while_keys_are_read_leaves_the_table_as_it_was() {
    let mut world = World::new(2).await;
    rows(&world.alone, &keys(1, 1000)).await;
    let reading = world.workers[0].view.hold("GET", ".parquet");
    let load = tokio::spawn(world.load(&keys(1, 2000)));
    let _held = reading.await.unwrap();
    world.workers[0].running = None;

    let error = load.await.unwrap().unwrap_err();
    assert!(
        matches!(&error, Error::Worker { address, .. } if *address == world.workers[0].address),
        "{error}"
    );
    world.assert_keys(1000).await;
    eventually(workers_are_idle(&world)).await;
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
