//! Starting, draining and killing the server.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto};

use super::{lines, rows, trees, warehouse};
use crate::support::server::{Client, JSON_LINES, Reply, SERVER_TOKEN, request};
use crate::support::{Sandbox, wait_until};

const ROWS_PER_REQUEST: u64 = 5;

/// Consecutive requests share no key, but each is sent to two servers.
fn batch(number: u64) -> String {
    lines(number * ROWS_PER_REQUEST + 1..=(number + 1) * ROWS_PER_REQUEST)
}

#[test]
fn after_a_kill_under_load_every_acknowledged_row_is_stored_once() {
    let sandbox = warehouse("id BIGINT PRIMARY KEY", "'delta.autoOptimize.autoCompact' = 'true'");
    let acknowledged = Mutex::new(BTreeSet::new());
    let inserted = AtomicU64::new(0);
    let mut sent = 0;
    for round in 0..3 {
        let servers = [(); 2].map(|()| (sandbox.serve(&["--allow-destructive"]), AtomicU64::new(sent)));
        let send_until_killed = |client: &Client, next: &AtomicU64| loop {
            let number = next.fetch_add(1, Relaxed);
            let reply = client.try_send(&request("t", &[JSON_LINES], batch(number).as_bytes()));
            let Some(reply) = reply.ok().filter(|reply| reply.text.ends_with('\n')) else { break };
            inserted.fetch_add(reply.counts()[0], Relaxed);
            acknowledged.lock().unwrap().insert(number);
        };
        thread::scope(|scope| {
            for (server, next) in servers.iter().cycle().take(32) {
                scope.spawn(|| send_until_killed(&server.client, next));
            }
            for (server, _) in &servers {
                let enough = acknowledged.lock().unwrap().len() + 100 + 17 * round;
                wait_until("more replies", || acknowledged.lock().unwrap().len() >= enough);
                server.process.signal("KILL");
            }
        });
        sent = servers.iter().map(|(_, next)| next.load(Relaxed)).max().unwrap();

        let number = format!("CAST(floor((id - 1) / {ROWS_PER_REQUEST}) AS BIGINT)");
        let stored =
            sandbox.query(&format!("SELECT {number} AS number, count(*) AS n FROM './t' GROUP BY 1"));
        assert!(stored.iter().all(|request| request["n"] == ROWS_PER_REQUEST), "{stored:?}");
        let stored = BTreeSet::from_iter(stored.iter().map(|request| request["number"].as_u64().unwrap()));
        assert!(stored.is_superset(&acknowledged.lock().unwrap()));
        assert!(
            inserted.load(Relaxed) <= stored.len() as u64 * ROWS_PER_REQUEST,
            "a row was reported as new twice"
        );
    }

    let server = sandbox.serve(&[]);
    let unacknowledged = (0..sent).filter(|number| !acknowledged.lock().unwrap().contains(number));
    server.client.load(&unacknowledged.map(batch).collect::<String>()).counts();
    sandbox.assert_keys("'./t'", sent * ROWS_PER_REQUEST);
}

#[test]
fn on_sigterm_it_answers_the_requests_that_it_has_and_takes_no_more() {
    let sandbox = trees();
    let server = sandbox.serve(&["--timeout", "10min"]);
    let client = &server.client;
    sandbox.hold();
    let _idle = client.connect().unwrap();
    let mut committing = client.connect().unwrap();
    committing.write_all(&request("t", &[JSON_LINES], lines([1]).as_bytes())).unwrap();
    let mut sending = client.connect().unwrap();
    let whole = request("t", &[JSON_LINES], lines([2]).as_bytes());
    sending.write_all(&whole[..whole.len() - 3]).unwrap();
    wait_until("a staged file", || sandbox.data_files() == 1);
    assert_eq!(client.get("/health").status, 200);

    server.process.signal("TERM");
    wait_until("the port to close", || client.connect().is_err());
    sending.write_all(&whole[whole.len() - 3..]).unwrap();
    sandbox.release();
    assert_eq!(
        [committing, sending].map(|connection| Reply::read(connection).unwrap().counts()),
        [[1, 0]; 2]
    );
    let address = format!("http://{}\n", client.address);
    let ended = server.process.wait();
    assert_eq!((&ended.succeeded().stdout, ended.stderr.as_str()), (&address, ""));
    sandbox.assert_keys("'./t'", 2);
}

#[test]
fn the_rows_of_a_client_that_hangs_up_are_still_committed() {
    let sandbox = trees();
    let server = sandbox.serve(&["--timeout", "10min"]);
    sandbox.hold();
    let mut impatient = server.client.connect().unwrap();
    impatient.write_all(&request("t", &[JSON_LINES], lines([1]).as_bytes())).unwrap();
    wait_until("a staged file", || sandbox.data_files() == 1);
    drop(impatient);
    wait_until("the hang-up", || server.client.get("/metrics").text.contains("insert_new_connections 1\n"));
    sandbox.release();
    assert_eq!(server.client.load(&lines([1])).counts(), [0, 1]);
}

#[test]
fn it_serves_tls() {
    let sandbox = trees();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    sandbox.write("cert.pem", &made.cert.pem());
    sandbox.write("key.pem", &made.signing_key.serialize_pem());
    let mut server = sandbox.serve(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    server.process.expect("https://127.0.0.1:");

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let session =
        ClientConnection::new(Arc::new(config.with_no_client_auth()), "127.0.0.1".try_into().unwrap());
    let mut connection = StreamOwned::new(session.unwrap(), server.client.connect().unwrap());
    connection.write_all(&request("t", &[JSON_LINES], lines([1]).as_bytes())).unwrap();
    assert_eq!(Reply::read(connection).unwrap().counts(), [1, 0]);
    assert!(server.client.try_send(&request("t", &[JSON_LINES], lines([2]).as_bytes())).is_err());
    assert_eq!(rows(&sandbox, "SELECT id FROM './t'"), "1");
}

#[test]
fn wrong_usage_is_refused_before_it_listens() {
    let serve =
        |sandbox: &Sandbox, flags: &[&str]| sandbox.run(&[&["serve", "--warehouse", "."], flags].concat());
    serve(&Sandbox::new(), &[]).failed(2, &[SERVER_TOKEN.0]);
    let sandbox = Sandbox::new().with_server_token();
    sandbox.write("junk.pem", "junk");
    sandbox.run(&["serve"]).failed(2, &["--warehouse"]);
    sandbox.run(&["serve", "--warehouse", "missing"]).failed(2, &["not a folder"]);
    serve(&sandbox, &["--listen", "0.0.0.0:0"]).failed(2, &["--tls-cert", "--no-tls"]);
    serve(&sandbox, &["--listen", "no port"]).failed(2, &["HOST:PORT"]);
    serve(&sandbox, &["--tls-cert", "junk.pem", "--tls-key", "junk.pem"]).failed(2, &["matching pair"]);
    serve(&sandbox, &["--allow-destructive=rows"]).failed(2, &["compaction, vacuum"]);
    let running = sandbox.serve(&[]);
    serve(&sandbox, &["--listen", &running.client.address]).failed(2, &["cannot listen"]);
}
