//! What is particular to S3: its variables, and the failures that it reports as 400 Bad Request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::proxy::{ClosedPort, Relay, proxy};
use super::{Cloud, Store};
use crate::support::{load, outcome};

#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn variables_without_the_prefix_configure_nothing() {
    let store = Store::new(Cloud::S3);
    let closed = ClosedPort::new();
    let mut sandbox = store.sandbox();
    let elsewhere = format!("http://{}", closed.address);
    for (name, value) in [
        ("TOKEN", "of-another-program"),
        ("TIMEOUT", "soon"),
        ("ENDPOINT", &elsewhere),
        ("PROXY_URL", &elsewhere),
    ] {
        sandbox.environment.insert(name.to_owned(), value.to_owned());
    }
    assert_eq!(sandbox.query(&load(&store.url("t"), 1, 3)), [outcome(3, 0, 0)]);
}

#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn a_request_that_timed_out_is_sent_again() {
    let store = Store::new(Cloud::S3);
    let requests = AtomicUsize::new(0);
    let flaky = proxy(&store.address, move |request| {
        let times_out =
            request.starts_with("PUT") && requests.fetch_add(1, Ordering::SeqCst).is_multiple_of(2);
        if times_out { Relay::Refusing("RequestTimeout") } else { Relay::Faithfully }
    });
    assert_eq!(store.at(&flaky).sandbox().query(&load(&store.url("t"), 1, 3)), [outcome(3, 0, 0)]);
    store.sandbox().assert_keys(&store.url("t"), 3);
}

/// The credentials come from a process, which gives an expired token the first time that it runs.
#[test]
#[ignore = "needs a server; run scripts/test-stores.sh"]
fn an_expired_token_is_renewed() {
    let store = Store::new(Cloud::S3);
    let refusals = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&refusals);
    let strict = proxy(&store.address, move |request| match request.contains("stale-token") {
        true => {
            counted.fetch_add(1, Ordering::SeqCst);
            Relay::Refusing("ExpiredToken")
        }
        false => Relay::Faithfully,
    });
    let mut sandbox = store.at(&strict).sandbox();
    let given = sandbox.environment.clone();
    sandbox.environment.retain(|name, _| !name.contains("ACCESS_KEY"));
    sandbox.environment.insert("AWS_CONFIG_FILE".into(), "config".into());
    sandbox.environment.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
    sandbox.write("config", "[default]\ncredential_process = sh credentials.sh\n");
    let keys =
        format!(r#""Version": 1, "AccessKeyId": "tester", "SecretAccessKey": "{}""#, store.credential.1);
    let script = format!(
        r#"if [ -e asked ]; then echo '{{{keys}}}'; else : >asked; echo '{{{keys}, "SessionToken": "stale-token"}}'; fi"#
    );
    sandbox.write("credentials.sh", &script);
    assert_eq!(sandbox.query(&load(&store.url("t"), 1, 3)), [outcome(3, 0, 0)]);
    assert!(refusals.load(Ordering::SeqCst) > 0);

    sandbox.environment = given;
    sandbox.environment.insert("AWS_SESSION_TOKEN".into(), "stale-token".into());
    sandbox.sql(&load(&store.url("t"), 1, 3)).failed(1, &["expired"]);
}
