//! Settings given as `OPTIONS`, and what becomes of the secrets among them.

use serde_json::json;

use super::proxy::ClosedPort;
use super::store::WRONG_KEY;
use super::{Cloud, Store};
use crate::support::{Sandbox, load, outcome};

on_each_store!(
    options_configure_a_delta_table,
    options_configure_files_and_copy,
    the_first_options_for_a_bucket_serve_its_urls_too,
    each_table_keeps_its_own_options,
    plans_and_the_log_hold_no_secret,
    wrong_credentials_exit_1_and_are_not_shown,
    copy_with_wrong_credentials_names_the_cause,
);

/// An environment that is wrong in every setting that matters, so that only `OPTIONS` can work.
/// An empty one would send a client that ignored them to the real cloud.
fn misconfigured(store: &Store) -> (Sandbox, ClosedPort) {
    let closed = ClosedPort::new();
    (store.at(&closed.address).with_secret(WRONG_KEY).sandbox(), closed)
}

fn options_configure_a_delta_table(store: Store) {
    store.sandbox().sql(&load(&store.url("t"), 1, 10)).succeeded();
    let (sandbox, _closed) = misconfigured(&store);
    let sql = format!("{}; {}; SELECT sum(id) AS total FROM t", store.register("t"), load("t", 6, 20));
    assert_eq!(sandbox.query(&sql), [outcome(10, 5, 1), json!({"total": 210})]);
}

fn options_configure_files_and_copy(store: Store) {
    let (sandbox, _closed) = misconfigured(&store);
    let (file, options) = (store.url("feed.parquet"), store.options());
    sandbox.sql(&format!("COPY (SELECT 7 AS id) TO {file} {options}")).succeeded();
    let sql =
        format!("CREATE EXTERNAL TABLE feed STORED AS PARQUET LOCATION {file} {options}; SELECT * FROM feed");
    assert_eq!(sandbox.query(&sql), [json!({"id": 7})]);
}

fn the_first_options_for_a_bucket_serve_its_urls_too(store: Store) {
    store.sandbox().sql(&load(&store.url("t"), 1, 1)).succeeded();
    let (sandbox, _closed) = misconfigured(&store);
    let sql = format!("{}; {}", store.register("t"), load(&store.url("new"), 1, 3));
    assert_eq!(sandbox.query(&sql), [outcome(3, 0, 0)]);
}

fn each_table_keeps_its_own_options(store: Store) {
    let sandbox = store.sandbox();
    sandbox.sql(&format!("{}; {}", load(&store.url("a"), 1, 1), load(&store.url("b"), 1, 1))).succeeded();
    let sql = [store.register("a"), load("a", 2, 2), store.with_secret(WRONG_KEY).register("b")].join(";");
    assert_eq!(sandbox.sql(&sql).failed(1, &["credentials"]).rows(), [outcome(1, 0, 1)]);
}

fn plans_and_the_log_hold_no_secret(store: Store) {
    let sandbox = store.sandbox();
    sandbox.sql(&load(&store.url("t"), 1, 10)).succeeded();
    let (file, options) = (store.url("feed.csv"), store.options());
    let register_file = format!("CREATE EXTERNAL TABLE feed STORED AS CSV LOCATION {file} {options}");
    let statements = [
        format!("EXPLAIN VERBOSE {}", store.register("t")),
        store.register("t"),
        format!("EXPLAIN VERBOSE {}", load("t", 1, 20)),
        format!("EXPLAIN ANALYZE VERBOSE {}", load("t", 1, 20)),
        "EXPLAIN ANALYZE VERBOSE SELECT * FROM t".into(),
        format!("EXPLAIN ANALYZE VERBOSE COPY t TO {file} {options}"),
        format!("EXPLAIN VERBOSE {register_file}"),
        register_file,
        "SHOW CREATE TABLE t; SHOW CREATE TABLE feed; SELECT * FROM information_schema.views; SHOW ALL"
            .into(),
    ];
    let run = sandbox.sql(&statements.join(";"));
    store.assert_no_secret_in(&run.succeeded().stdout);
    store.assert_no_secret_in(&run.stderr);

    for version in 0..=1 {
        let entry =
            sandbox.sql(&format!("SELECT * FROM {}", store.url(&format!("t/_delta_log/{version:020}.json"))));
        assert!(entry.succeeded().stdout.contains("INSERT NEW"), "{entry:?}");
        store.assert_no_secret_in(&entry.stdout);
    }
}

fn wrong_credentials_exit_1_and_are_not_shown(store: Store) {
    let table = store.url("t");
    store.sandbox().sql(&load(&table, 1, 10)).succeeded();
    assert_refused(&store.with_secret(WRONG_KEY));
    store.sandbox().assert_keys(&table, 10);
}

fn copy_with_wrong_credentials_names_the_cause(store: Store) {
    let wrong = store.with_secret(WRONG_KEY);
    for file in ["feed.parquet", "feed.csv"] {
        let run = wrong.sandbox().sql(&format!("COPY (SELECT 1) TO {}", wrong.url(file)));
        wrong.assert_no_secret_in(&run.failed(1, &["403"]).stderr);
    }
}

fn assert_refused(wrong: &Store) {
    let (table, file) = (wrong.url("t"), wrong.url("feed.csv"));
    for sql in [
        load(&table, 1, 20),
        format!("EXPLAIN {}", load(&table, 1, 20)),
        format!("SELECT * FROM {table}"),
        format!("SELECT * FROM {file}"),
        wrong.register("t"),
    ] {
        let run = wrong.sandbox().sql(&sql);
        wrong.assert_no_secret_in(&run.stderr);
        assert_eq!(run.failed(1, &["check the credentials"]).stdout, "");
    }
}

#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn azure_takes_a_shared_access_signature_and_never_shows_it() {
    let store = Store::azure_with_signature();
    plans_and_the_log_hold_no_secret(store.clone());
    let (terms, _) = store.credential.1.split_once("sig=").unwrap();
    assert_refused(&store.with_secret(&format!("{terms}sig={WRONG_KEY}")));
}

#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn azure_takes_abfss_urls() {
    let store = Store::new(Cloud::Azure);
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    let long_form = table.replace("az://lake", "abfss://lake@tester.dfs.core.windows.net");
    assert_eq!(sandbox.query(&load(&long_form, 1, 3)), [outcome(3, 0, 0)]);
    sandbox.assert_keys(&long_form, 3);
    sandbox.assert_keys(&table, 3);
}
