//! A store as the target.

use serde_json::json;

use super::Store;
use crate::races::race;
use crate::support::{load, outcome};

on_each_store!(
    a_load_creates_the_table_and_a_rerun_adds_nothing,
    the_warehouse_can_be_a_url,
    odd_partition_values_come_back_unchanged,
    a_checkpoint_is_written_and_read,
    a_large_file_is_uploaded_in_parts,
    a_folder_of_other_files_is_refused,
    an_index_is_built_read_in_ranges_kept_up_and_dropped,
    sixteen_first_runs_all_succeed_and_store_each_key_once,
    sixteen_writers_to_an_existing_table_all_succeed_and_store_each_key_once,
);

fn a_load_creates_the_table_and_a_rerun_adds_nothing(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    let first = sandbox.sql(&load(&table, 1, 10));
    assert_eq!(first.succeeded().rows(), [outcome(10, 0, 0)]);
    assert_eq!(first.stderr, format!("Created the Delta table {}\n", table.trim_matches('\'')));

    assert_eq!(sandbox.query(&load(&table, 1, 10)), [outcome(0, 10, 0)]);
    assert_eq!(sandbox.query(&load(&table, 6, 20)), [outcome(10, 5, 1)]);
    sandbox.assert_keys(&table, 20);
}

fn the_warehouse_can_be_a_url(store: Store) {
    let sandbox = store.sandbox();
    sandbox.run(&["--warehouse", store.url("w").trim_matches('\''), "-c", &load("trips", 1, 3)]).succeeded();
    sandbox.assert_keys(&store.url("w/trips"), 3);
}

fn odd_partition_values_come_back_unchanged(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    let long = "long".repeat(100);
    let texts =
        ["a b", "a+b", "a/b", "a%2Fb", "100%", "x=y&z", "?#", "it's", "a\\b", "..", "Zürich 東京", &long];
    let rows = Vec::from_iter(texts.map(Some).into_iter().chain([None]).enumerate());
    let values = rows.iter().map(|(id, text)| match text {
        Some(text) => format!("({id}, '{}')", text.replace('\'', "''")),
        None => format!("({id}, NULL)"),
    });
    let sql = format!(
        "INSERT NEW INTO {table} (id, place) KEYS (id, place) PARTITIONED BY (place) VALUES {}",
        Vec::from_iter(values).join(", ")
    );

    assert_eq!(sandbox.query(&sql), [outcome(13, 0, 0)]);
    assert_eq!(sandbox.query(&sql), [outcome(0, 13, 0)]);
    let expected = Vec::from_iter(rows.iter().map(|(id, text)| json!({"id": id, "place": text})));
    assert_eq!(sandbox.query(&format!("SELECT id, place FROM {table} ORDER BY id")), expected);
}

fn a_checkpoint_is_written_and_read(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    let loads = sandbox.sql(&Vec::from_iter((1..=102).map(|id| load(&table, id, id))).join(";"));
    assert!(!loads.succeeded().stderr.contains("warning"), "{loads:?}");

    let checkpoint = store.url(&format!("t/_delta_log/{:020}.checkpoint.parquet", 100));
    let files = sandbox.query(&format!("SELECT count(\"add\") AS files FROM {checkpoint}"));
    assert_eq!(files, [json!({"files": 101})]);
    assert_eq!(sandbox.query(&load(&table, 1, 103)), [outcome(1, 102, 102)]);
    sandbox.assert_keys(&table, 103);
}

fn a_large_file_is_uploaded_in_parts(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    // Hashes do not compress, so this makes 19 MB: three parts.
    let rows = "SELECT value AS id, sha512(value::text) AS hash FROM generate_series(1, 260000)";
    assert_eq!(sandbox.query(&format!("INSERT NEW INTO {table} KEYS (id) {rows}")), [outcome(260_000, 0, 0)]);

    let entry = store.url(&format!("t/_delta_log/{:020}.json", 0));
    let largest = sandbox.query(&format!("SELECT max(\"add\"['size']) AS size FROM {entry}"));
    assert!(largest[0]["size"].as_u64().unwrap() > 16 << 20, "{largest:?}");
    let intact = sandbox.query(&format!("SELECT count(*) AS n FROM {table} WHERE hash = sha512(id::text)"));
    assert_eq!(intact, [json!({"n": 260_000})]);
}

fn a_folder_of_other_files_is_refused(store: Store) {
    let sandbox = store.sandbox();
    sandbox.sql(&format!("COPY (SELECT 1 AS id) TO {}", store.url("t/old.parquet"))).succeeded();
    sandbox.sql(&load(&store.url("t"), 1, 3)).failed(1, &["old.parquet", "not a Delta table"]);
}

fn an_index_is_built_read_in_ranges_kept_up_and_dropped(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    let load = |start: u64, end: u64| {
        format!(
            "INSERT NEW INTO {table} KEYS (id) SELECT value * 618034 % 10000019 AS id FROM range({start}, {end})"
        )
    };
    // Enough for the piece to be uploaded in parts.
    assert_eq!(sandbox.query(&load(0, 1_300_000)), [outcome(1_300_000, 0, 0)]);
    let created = sandbox.query(&format!("CREATE INDEX ON {table} (id)"));
    assert!(created[0]["bytes"].as_u64().unwrap() > 8 << 20, "{created:?}");

    let loaded = sandbox.sql(&load(1_299_990, 1_300_010));
    assert_eq!((loaded.succeeded().rows(), loaded.stderr.as_str()), (vec![outcome(10, 10, 1)], ""));
    let plan = sandbox.query(&format!("EXPLAIN ANALYZE {}", load(1_300_005, 1_300_015)))[0].to_string();
    for metric in ["files_read=1,", "index_files_covered=2,", "index_hits=5,", "rows_written=5"] {
        assert!(plan.contains(metric), "{metric} is not in {plan}");
    }
    sandbox.sql(&format!("DROP INDEX ON {table} (id)")).succeeded();
    assert_no_stray_files(&store);
}

fn sixteen_first_runs_all_succeed_and_store_each_key_once(store: Store) {
    race(&store.sandbox(), &store.url("t"), 0);
    assert_no_stray_files(&store);
}

fn sixteen_writers_to_an_existing_table_all_succeed_and_store_each_key_once(store: Store) {
    race(&store.sandbox(), &store.url("t"), 100);
    assert_no_stray_files(&store);
}

/// Each small commit adds one file. Probes, markers and the files that losers gave up must be gone.
#[track_caller]
fn assert_no_stray_files(store: &Store) {
    let files = store.files();
    let count = |ending| files.iter().filter(|file| file.ends_with(ending)).count();
    let commits = count(".json");
    assert!(commits > 0 && count(".parquet") == commits && files.len() == 2 * commits, "{files:#?}");
}
