//! What a statement costs on an object store, and how little of a table it reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::object_store::ObjectStoreExt;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use itertools::Itertools;
use regex::Regex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::store::{Call, Fault, Hook, HookedStore};
use super::world::{TABLE, World, Writer, commit, load, read_of_data, register, text_of};
use datafusion_insert_new::prelude::*;

/// The calls of one statement, each as its verb and what it was for.
async fn requests(writer: &Writer, sql: &str) -> String {
    writer.calls.lock().clear();
    writer.run(sql).await.unwrap();
    let kinds =
        Regex::new(r"(probe|pending|parquet|json|piece|receipt|last_checkpoint|delta_log|index)(-\w+)?$");
    let kinds = kinds.unwrap();
    let kind = |path: &str| kinds.captures(path).expect(path)[1].to_owned();
    writer.calls.lock().iter().map(|call| format!("{:?} {}", call.verb, kind(&call.path))).join(", ")
}

fn hooked_session(world: &World, hook: Hook) -> SessionContext {
    let context = SessionContext::new().with_insert_new();
    register(
        &context,
        Arc::new(HookedStore { inner: world.store.clone(), hook, witness: Arc::new(|_, _| {}) }),
    );
    context
}

/// A metric of the node that reads stored keys, or of the join.
async fn metric(world: &World, values: &str, node: &str, name: &str) -> String {
    let sql = format!(
        "EXPLAIN ANALYZE INSERT NEW INTO '{TABLE}' KEYS (id) OPTIONS (dry_run = true) VALUES {values}"
    );
    let plan = text_of(&world.query(&sql).await);
    Regex::new(&format!(r"{node}.*\b{name}=([^,\]]+)")).unwrap().captures(&plan).expect(&plan)[1].to_owned()
}

#[tokio::test]
async fn a_sessions_later_statements_make_seven_requests_and_a_replay_three() {
    let writer = World::with_table().await.writer();
    assert_eq!(
        requests(&writer, &load(&[2, 3], "us")).await,
        "Get last_checkpoint, List delta_log, Get json, List index, Get parquet, Put probe, Put probe, Delete probe, \
         Put parquet, List delta_log, Put json, List delta_log"
    );
    assert_eq!(
        requests(&writer, &load(&[3, 4], "us")).await,
        "List delta_log, List index, Get parquet, Put parquet, List delta_log, Put json, List delta_log"
    );
    assert_eq!(requests(&writer, &load(&[4], "us")).await, "List delta_log, List index, Get parquet");
}

/// Every call takes one second of a simulated clock, so the seconds count the calls that wait for another.
#[tokio::test(start_paused = true)]
async fn a_new_session_loads_in_eight_round_trips_and_replays_in_four() {
    let world = World::with_table().await;
    for round_trips in [8, 4] {
        let hook: Hook = Arc::new(|_| sleep(Duration::from_secs(1)).map(|()| Fault::None).boxed());
        let context = hooked_session(&world, hook);
        let start = Instant::now();
        context.run_sql(load(&[2, 3], "us")).execute().await.unwrap().into_batches().await.unwrap();
        assert_eq!(start.elapsed().as_secs(), round_trips);
    }
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_waits_for_its_turn_on_a_slow_store_asks_about_twice_a_second() {
    let world = World::with_table().await;
    let hint = json!({ "run": "other", "expiresAt": i64::MAX }).to_string();
    world.store.put(&"t/_delta_log/_insert_new_turn".into(), hint.into()).await.unwrap();
    let asked = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&asked);
    let hook = move |call: Call| {
        counter.fetch_add(call.path.ends_with("_insert_new_turn").into(), Ordering::SeqCst);
        sleep(Duration::from_millis(30)).map(|()| Fault::None).boxed()
    };
    let start = Instant::now();
    hooked_session(&world, Arc::new(hook)).run_sql(load(&[3], "us")).outcome().await.unwrap();
    let (asked, seconds) = (asked.load(Ordering::SeqCst), start.elapsed().as_secs());
    assert!((seconds..3 * seconds).contains(&asked), "{asked} requests in {seconds} simulated seconds");
}

/// Files are pruned some thousands at a time. Those in between do not exist, so reading one would fail.
#[tokio::test]
async fn a_load_finds_its_keys_at_both_ends_of_a_long_list_of_files() {
    let world = World::with_table().await;
    let add = |id: i64| {
        let stats = json!({ "numRecords": 1, "minValues": { "id": id }, "maxValues": { "id": id } });
        json!({ "add": {
            "path": format!("part-{id}.parquet"), "size": 100, "stats": stats.to_string(),
            "partitionValues": {}, "modificationTime": 0, "dataChange": true,
        } })
    };
    world.store.put(&commit(1).1.into(), (100..9100).map(add).join("\n").into()).await.unwrap();
    world.run(&load(&[3], "old")).await;
    let writer = world.writer();
    let outcome = writer.run(&load(&[1, 3, 4, 10_000], "us")).await.unwrap();
    assert_eq!((outcome.inserted, outcome.skipped, writer.count(read_of_data())), (2, 2, 2));
}

#[tokio::test]
async fn an_index_adds_a_read_for_each_piece_and_its_upkeep() {
    let writer = World::with_table().await.writer();
    writer.run(&load(&[9], "us")).await.unwrap();
    writer.context.create_index(TABLE, ["id"]).await.unwrap();
    assert_eq!(
        requests(&writer, &load(&[0, 5, 10], "us")).await,
        "List delta_log, List index, Get piece, Put parquet, List delta_log, Put json, List delta_log, \
         List index, Get parquet, Put piece, Put receipt, Delete receipt, Delete piece"
    );
    assert_eq!(
        requests(&writer, &load(&[1], "us")).await,
        "List delta_log, List index, Get piece, Get parquet, List index"
    );
}

#[tokio::test]
async fn a_session_reads_only_the_log_entries_that_are_new_to_it() {
    let world = World::with_table().await;
    let writer = world.writer();
    for id in 10..15 {
        writer.run(&load(&[id], "us")).await.unwrap();
    }
    world.append(&[20]).await;
    assert_eq!(
        requests(&writer, &load(&[20], "us")).await,
        "List delta_log, Get json, List index, Get parquet"
    );
}

#[tokio::test]
async fn files_are_skipped_by_the_keys_themselves_and_not_by_their_range() {
    let world = World::default();
    let writer = world.writer();
    for start in (0..1000).step_by(100) {
        writer.run(&load(&[start, start + 50, start + 99], "us")).await.unwrap();
    }
    writer.calls.lock().clear();
    assert_eq!(writer.run(&load(&[5, 999, 1000], "us")).await.unwrap().inserted, 2);
    assert_eq!(writer.count(read_of_data()), 2);
}

#[tokio::test]
async fn row_groups_and_pages_are_skipped() {
    let world = World::default();
    world.run(&format!("INSERT NEW INTO '{TABLE}' (id) KEYS (id) SELECT * FROM range(600000)")).await;
    let two_keys = "(5), (599995), (700000)";
    assert_eq!(metric(&world, two_keys, "DeltaScanExec", "row_groups_read").await, "2");
    let rows = metric(&world, two_keys, "DeltaScanExec", "output_rows").await;
    assert!(
        rows.trim_end_matches(" K").parse::<f64>().unwrap() < 50.0,
        "{rows} rows are more than two pages"
    );
}

#[tokio::test]
async fn a_bloom_filter_rules_out_a_file_but_never_a_stored_key() {
    let world = World::default();
    world.run(&format!("INSERT NEW INTO '{TABLE}' KEYS (id) SELECT '' AS id WHERE false")).await;
    let ids: ArrayRef = Arc::new(StringArray::from(vec!["a", "z"]));
    let write = world.delta_rs().await.write([RecordBatch::try_from_iter([("id", ids)]).unwrap()]);
    write
        .with_writer_properties(WriterProperties::builder().set_bloom_filter_enabled(true).build())
        .await
        .unwrap();
    assert_eq!(metric(&world, "('m')", "AntiJoinExec", "files_read").await, "0");
    assert_eq!(metric(&world, "('m'), ('z')", "AntiJoinExec", "output_rows").await, "1");
}

#[tokio::test]
async fn only_conflicts_reads_more_than_the_keys() {
    let world = World::with_table().await;
    for (options, reads_rows) in [("duplicates = 'distinct'", false), ("conflicts = 'reject'", true)] {
        let sql =
            format!("EXPLAIN INSERT NEW INTO '{TABLE}' KEYS (id) OPTIONS ({options}) VALUES (1, 'old')");
        assert_eq!(
            text_of(&world.query(&sql).await).contains("DeltaScanExec: columns=[id, writer]"),
            reads_rows
        );
    }
}
