//! Stores that are down, lose replies, or cannot create atomically.

use std::sync::atomic::{AtomicBool, Ordering};

use super::proxy::{ClosedPort, Relay, proxy};
use super::{Cloud, Store};
use crate::support::{load, outcome};

on_each_store!(
    a_stopped_endpoint_exits_3,
    a_missing_bucket_exits_1,
    a_lost_reply_to_the_commit_gives_the_true_counts,
    an_outage_from_the_commit_on_exits_4_and_a_rerun_is_safe,
);

fn is_commit(request: &str) -> bool {
    request.starts_with("PUT ") && request.contains("_delta_log") && request.contains(".json")
}

fn a_stopped_endpoint_exits_3(store: Store) {
    let closed = ClosedPort::new();
    let run = store.at(&closed.address).sandbox().sql(&load(&store.url("t"), 1, 3));
    store.assert_no_secret_in(&run.failed(3, &[&store.url("t"), "try again"]).stderr);
}

#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn an_outage_does_not_show_the_signature_in_an_azure_url() {
    a_stopped_endpoint_exits_3(Store::azure_with_signature());
}

/// SeaweedFS would make the bucket for a write, so this only reads.
fn a_missing_bucket_exits_1(store: Store) {
    let table = store.url("t").replace("//lake", "//absent");
    store.sandbox().sql(&format!("SELECT * FROM {table}")).failed(1, &["absent", "check the path"]);
}

fn a_lost_reply_to_the_commit_gives_the_true_counts(store: Store) {
    let table = store.url("t");
    store.sandbox().sql(&load(&table, 1, 10)).succeeded();
    let lossy =
        proxy(
            &store.address,
            |request| if is_commit(request) { Relay::LosingTheReply } else { Relay::Faithfully },
        );
    let sql = format!("{}; {}", impatient(&store.at(&lossy)), load("t", 1, 30));
    assert_eq!(store.sandbox().query(&sql), [outcome(20, 10, 1)]);
    store.sandbox().assert_keys(&table, 30);
}

fn an_outage_from_the_commit_on_exits_4_and_a_rerun_is_safe(store: Store) {
    let (sandbox, table) = (store.sandbox(), store.url("t"));
    sandbox.sql(&load(&table, 1, 10)).succeeded();
    let down = AtomicBool::new(false);
    let dying =
        proxy(&store.address, move |request| match down.fetch_or(is_commit(request), Ordering::SeqCst) {
            true => Relay::Never,
            false if is_commit(request) => Relay::LosingTheReply,
            false => Relay::Faithfully,
        });
    let sql =
        [&impatient(&store.at(&dying)), "SET insert_new.commit_timeout = '1s'", &load("t", 1, 30)].join(";");
    let run = sandbox.sql(&sql);
    store.assert_no_secret_in(&run.failed(4, &["unknown", "a rerun is safe"]).stderr);

    assert_eq!(sandbox.query(&load(&table, 1, 30)), [outcome(0, 30, 1)]);
    sandbox.assert_keys(&table, 30);
}

/// Registers `t` without the client's own retries, so that the commit loop meets the fault.
fn impatient(store: &Store) -> String {
    store.register("t").replace("OPTIONS (", "OPTIONS (max_retries '0', ")
}

#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn s3_with_conditional_put_disabled_is_refused() {
    let store = Store::new(Cloud::S3);
    let mut sandbox = store.sandbox();
    sandbox.environment.insert("AWS_CONDITIONAL_PUT".into(), "disabled".into());
    sandbox.sql(&load(&store.url("t"), 1, 3)).failed(1, &["no atomic create", "conditional_put"]);
    assert_eq!(store.files(), [""; 0]);
}

/// Azure has no such setting. Under a shared access signature, headers are not signed and can be dropped.
#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn a_store_that_ignores_conditional_writes_is_refused() {
    let store = Store::azure_with_signature();
    let careless = store.at(&proxy(&store.address, |_| Relay::Unconditionally));
    careless.sandbox().sql(&load(&store.url("t"), 1, 3)).failed(1, &["no atomic create"]);
    assert_eq!(store.files(), [""; 0]);
}
