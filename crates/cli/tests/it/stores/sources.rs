//! A store as the source.

use super::Store;
use crate::support::{load, outcome};

on_each_store!(
    a_delta_table_is_read_by_url,
    files_are_copied_to_and_read_by_url,
    a_folder_of_files_is_read_by_url,
    a_pattern_is_read_by_url,
    a_missing_file_exits_1,
);

fn a_delta_table_is_read_by_url(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    sandbox.sql(&load(&table, 1, 10)).succeeded();
    let copy =
        |source: &str| sandbox.query(&format!("INSERT NEW INTO './t' KEYS (id) SELECT * FROM {source}"));
    assert_eq!(copy(&table), [outcome(10, 0, 0)]);
    assert_eq!(copy(&format!("delta.`{}`", table.trim_matches('\''))), [outcome(0, 10, 0)]);
    sandbox.assert_keys("'./t'", 10);
}

fn files_are_copied_to_and_read_by_url(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    for (version, format) in (0..).zip(["parquet", "csv", "json"]) {
        let (file, last) = (store.url(&format!("feed.{format}")), 10 * (version + 1));
        sandbox
            .sql(&format!("COPY (SELECT value AS id FROM generate_series(1, {last})) TO {file}"))
            .succeeded();
        let loaded = sandbox.query(&format!("INSERT NEW INTO {table} KEYS (id) SELECT * FROM {file}"));
        assert_eq!(loaded, [outcome(10, last - 10, version)], "{format}");
    }
    sandbox.assert_keys(&table, 30);
}

fn a_folder_of_files_is_read_by_url(store: Store) {
    let sandbox = store.sandbox();
    for id in 1..=2 {
        let file = store.url(&format!("feed/{id}.parquet"));
        sandbox.sql(&format!("COPY (SELECT {id} AS id) TO {file}")).succeeded();
    }
    sandbox.assert_keys(&store.url("feed/"), 2);
    sandbox.assert_keys(&store.url("feed"), 2);
}

fn a_pattern_is_read_by_url(store: Store) {
    let sandbox = store.sandbox();
    for (id, name) in [(1, "a.csv"), (2, "day=1/b.csv"), (3, "old/c.csv")] {
        let file = store.url(&format!("feed/{name}"));
        sandbox.sql(&format!("COPY (SELECT {id} AS id) TO {file}")).succeeded();
    }
    sandbox.assert_keys(&store.url("feed/*.csv"), 2);
    sandbox.assert_keys(&store.url("feed/**/*.csv"), 3);
}

fn a_missing_file_exits_1(store: Store) {
    store.sandbox().sql(&format!("SELECT * FROM {}", store.url("absent.csv"))).failed(1, &["absent.csv"]);
}
