//! Batches that are large enough to be spread, beside a local run of the same statements.

use datafusion_insert_new::prelude::*;
use itertools::Itertools;

use super::world::{MANY, T, World, rows, try_rows};

/// Four Parquet files of scattered keys, which repeat with a few values.
async fn write_batch(world: &World, folder: &str, first: u64, rows_each: u64) {
    for file in 0..4 {
        let (from, to) = (first + file * rows_each, first + (file + 1) * rows_each - 1);
        let copy = format!(
            "COPY (SELECT nullif(value * 7919 % 300007 / 2, 77) AS id, value % 3 AS v, value AS seq, \
                   CASE WHEN value % 997 = 0 THEN 'x' ELSE '1' END AS n FROM generate_series({from}, {to})) \
             TO 'mem://lake/{folder}/{file}.parquet'"
        );
        rows(&world.alone, &copy).await;
    }
}

/// What a statement gives, and a digest of the tables that it leaves.
async fn effects(
    world: &World,
    session: &datafusion::prelude::SessionContext,
    name: &str,
    clauses: &str,
) -> Vec<String> {
    let (table, quarantine) = (format!("'mem://lake/{name}'"), format!("'mem://lake/{name}-rejected'"));
    let seed = "SELECT value * 5 AS id, value % 3 AS v, 0 AS seq, 1 AS n FROM generate_series(0, 5000)";
    rows(&world.alone, &format!("INSERT NEW INTO {table} KEYS (id) {seed}")).await;
    let load = format!("INSERT NEW INTO {table} KEYS (id) {}", clauses.replace("$q", &quarantine));
    let mut effects = try_rows(session, &load).await.unwrap_or_else(|error| vec![error.to_string()]);
    let stored = format!("SELECT count(*), count(id), bit_xor(id * 1000003 + seq * 7 + v) FROM {table}");
    effects.extend(rows(&world.alone, &stored).await);
    let rejected =
        format!("SELECT reason, count(*), min(row), max(occurrence) FROM {quarantine} GROUP BY 1 ORDER BY 1");
    effects.extend(try_rows(&world.alone, &rejected).await.unwrap_or_default());
    effects
}

async fn assert_alike(world: &World, cases: &[(&str, &str)]) {
    for (case, (clauses, expected)) in cases.iter().enumerate() {
        let local = effects(world, &world.alone, &format!("local{case}"), clauses).await;
        assert!(local.join("\n").contains(expected), "{clauses}: {local:?}");
        assert_eq!(
            effects(world, &world.coordinator, &format!("spread{case}"), clauses).await,
            local,
            "{clauses}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_policy_gives_what_it_gives_locally() {
    let world = World::new(3).await;
    write_batch(&world, "batch", 0, 5_000).await;
    let from = |options: &str, columns: &str| {
        format!("{options} SELECT {columns} FROM 'mem://lake/batch' ORDER BY seq")
    };
    let valid = "id % 9000 AS id, v, seq";
    assert_alike(
        &world,
        &[
            (&from("", valid), " 0 "),
            (&from("SEQUENCE BY (seq) OPTIONS (duplicates = 'first')", valid), " 0 "),
            (&from("SEQUENCE BY (seq) OPTIONS (duplicates = 'last')", valid), " 0 "),
            (&from("OPTIONS (duplicates = 'reject')", valid), "a new key repeats"),
            (&from("OPTIONS (duplicates = 'distinct', ignore_columns = 'seq')", valid), "with other values"),
            (&from("OPTIONS (conflicts = 'reject', ignore_columns = 'seq')", valid), "is stored as"),
            (
                &from(
                    "OPTIONS (conflicts = 'quarantine', ignore_columns = 'seq', quarantine_table = $q)",
                    valid,
                ),
                "conflict:",
            ),
            (
                &from("OPTIONS (null_keys = 'reject')", "nullif(id % 9000, 12) AS id, v, seq, n"),
                "rows rejected",
            ),
            (&from("OPTIONS (invalid_rows = 'quarantine', quarantine_table = $q)", "*"), "\"n\":\"x\""),
            (&(from("OPTIONS (dry_run = true)", valid)), " 0 "),
            (&(from("", valid) + " RETURNING seq, id"), "19999"),
        ],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_that_spill_give_the_same_and_write_their_own_files() {
    let world = World::with_memory(2, 12 << 20).await;
    write_batch(&world, "batch", 0, 100_000).await;
    let clauses = "SEQUENCE BY (seq) OPTIONS (duplicates = 'last', conflicts = 'quarantine', ignore_columns = 'seq', \
                   quarantine_table = $q) SELECT id, v, seq FROM 'mem://lake/batch'";
    assert_alike(&world, &[(clauses, "conflict:")]).await;
    assert_eq!(world.files("spread0").await.iter().filter(|file| file.ends_with(".parquet")).count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn unreadable_rows_of_files_on_different_workers_are_counted_as_copies() {
    let world = World::new(2).await;
    for file in 0..4 {
        world.put(&format!("texts/{file}.csv"), format!("id,v\n{file}1,1\nmany,2\n{file}2,3\n")).await;
    }
    let source = "SELECT a.* FROM 'mem://lake/texts' a WHERE a.v IN (SELECT v FROM 'mem://lake/texts')";
    let clauses = format!("OPTIONS (invalid_rows = 'quarantine', quarantine_table = $q) {source}");
    assert_alike(&world, &[(&clauses, "} 4")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn four_workers_divide_the_reading_the_keys_and_the_writing() {
    let world = World::new(4).await;
    write_batch(&world, "stored", 0, 20_000).await;
    rows(&world.alone, &format!("INSERT NEW INTO {T} KEYS (id) SELECT * FROM 'mem://lake/stored'")).await;
    for file in 0..4 {
        let ids = (0..MANY / 2).map(|row| (row * 4 + file) * 7919 % 1_000_003).join("\n");
        world.put(&format!("batch/{file}.csv"), format!("id\n{ids}")).await;
    }
    let load = format!("INSERT NEW INTO {T} KEYS (id) SELECT * FROM 'mem://lake/batch'");
    let measured =
        world.measure(&load, ["rows_read", "batch_rows", "keys_read", "rows_written", "bytes_written"]).await;
    assert_eq!(measured[2].iter().sum::<usize>(), 80_000, "each stored key is read once");
    for by_worker in measured {
        let all: usize = by_worker.iter().sum();
        assert!(all > 0 && by_worker.iter().all(|&part| part * 100 <= all * 35), "{by_worker:?}");
    }
    assert!(world.coordinator_view.read.lock().iter().all(|path| path.contains("_delta_log")));
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_use_the_index_and_keep_it_complete() {
    let world = World::new(2).await;
    let load = |first: u64, last: u64| {
        format!(
            "INSERT NEW INTO {T} KEYS (id) SELECT value * 7919 % 1000003 AS id FROM generate_series({first}, {last})"
        )
    };
    rows(&world.alone, &load(1, 50_000)).await;
    assert!(world.load(&load(50_001, 50_100)).await.unwrap().index_would_help);
    world.alone.create_index("mem://lake/t", ["id"]).await.unwrap();
    for (first, last, stored) in
        [(50_091, 50_200, 10), (50_181, 50_200 + MANY, 20), (1, 30, 30), (100_001, 100_040, 40)]
    {
        let [keys_read, written] = world.measure(&load(first, last), ["keys_read", "rows_written"]).await;
        assert!((stored..stored + 200).contains(&keys_read.iter().sum::<usize>()), "{keys_read:?}");
        assert_eq!(written.iter().sum::<usize>() + stored, (last - first + 1) as usize);
        let status = world.alone.indexes("mem://lake/t").await.unwrap().remove(0);
        assert_eq!(status.files_covered, status.files);
    }
    assert!(world.coordinator_view.read.lock().iter().all(|path| path.contains("_delta_log")));
}

#[tokio::test(flavor = "multi_thread")]
async fn wide_rows_and_a_large_quarantine_stay_within_the_workers_memory() {
    let world = World::with_memory(2, 24 << 20).await;
    let wide = (0..3000).map(|id| format!("{id},{}\n", "wide ".repeat(2500))).join("");
    world.put("wide/a.csv", format!("id,text\n{wide}")).await;
    let load = "INSERT NEW INTO 'mem://lake/w' KEYS (id) SELECT * FROM 'mem://lake/wide' RETURNING id";
    assert!(rows(&world.coordinator, load).await.into_iter().eq((0..3000).map(|id| id.to_string())));

    let options =
        "OPTIONS (null_keys = 'reject', invalid_rows = 'quarantine', quarantine_table = 'mem://lake/q')";
    let query = "SELECT value AS id, nullif(value % 2, 0) AS odd FROM generate_series(1, 400000)";
    let outcome = world.load(&format!("INSERT NEW INTO {T} KEYS (id, odd) {options} {query}")).await.unwrap();
    assert_eq!((outcome.inserted, outcome.quarantined), (200_000, 200_000));
}
