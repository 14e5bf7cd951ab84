//! Bodies that are too large, clients that are too slow, and more requests than fit.

use std::io::Write;
use std::sync::mpsc;

use super::{GZIP, PARQUET, file_of, gzip, lines, rows, trees};
use crate::support::server::{JSON_LINES, Reply, head, request};
use crate::support::wait_until;

#[test]
fn the_limit_holds_for_a_body_as_sent_unzipped_and_decoded() {
    let sandbox = trees();
    let server = sandbox.serve(&["--max-request-size", "64K"]);
    let client = &server.client;
    let padded = |size: usize| lines([1]) + &" ".repeat(size - lines([1]).len());
    assert_eq!(client.load(&padded(64 << 10)).counts(), [1, 0]);
    assert_eq!(client.post("t", &[JSON_LINES, GZIP], gzip(padded(64 << 10))).counts(), [0, 1]);

    let error = client.load(&(padded(64 << 10) + " ")).failed(413, "too_large", "--max-request-size");
    assert_eq!(error["limit"], 64 << 10);
    // The client is still sending when the server decides.
    client.load(&" ".repeat(20 << 20)).failed(413, "too_large", "65536");
    client.post("t", &[JSON_LINES, GZIP], gzip(" ".repeat(5 << 20))).failed(413, "too_large", "unzipped");
    let chunked = head("POST /v1/tables/t/rows", &[JSON_LINES, "Transfer-Encoding: chunked"]);
    let chunks = format!("8000\r\n{}\r\n", " ".repeat(0x8000)).repeat(3);
    client.send(format!("{chunked}{chunks}0\r\n\r\n")).failed(413, "too_large", "65536");
    let asking =
        head("POST /v1/tables/t/rows", &[JSON_LINES, "Content-Length: 99999", "Expect: 100-continue"]);
    client.send(asking).failed(413, "too_large", "65536");

    let repetitive = file_of(&sandbox, "SELECT 2 AS id FROM range(1000000)", "twos.parquet");
    client.post("t", &[PARQUET], repetitive).failed(413, "too_large", "decoded");
    assert_eq!(rows(&sandbox, "SELECT id FROM './t'"), "1");
}

#[test]
fn slow_clients_hold_up_no_other() {
    let sandbox = trees();
    // Their bodies are more than the server has room for in memory.
    let server = sandbox.serve(&["--memory-limit", "16M", "--timeout", "10min"]);
    let whole = request("t", &[JSON_LINES], format!("{}{}", lines([1]), " ".repeat(1 << 20)).as_bytes());
    let stall = |sent: usize| {
        let mut connection = server.client.connect().unwrap();
        connection.write_all(&whole[..sent]).unwrap();
        connection
    };
    let mut stalled = Vec::from_iter([0, 30, whole.len() - 1].repeat(20).into_iter().map(stall));
    assert_eq!(server.client.load(&lines([2])).counts(), [1, 0]);
    assert_eq!(rows(&sandbox, "SELECT id FROM './t'"), "2");

    let mut last = stalled.pop().unwrap();
    last.write_all(b" ").unwrap();
    assert_eq!(Reply::read(last).unwrap().counts(), [1, 0]);
}

#[test]
fn a_body_that_never_ends_is_given_up_and_loads_nothing() {
    let sandbox = trees();
    let server = sandbox.serve(&["--timeout", "2s"]);
    let whole = request("t", &[JSON_LINES], lines([1, 2]).as_bytes());
    let first_row = &whole[..whole.len() - lines([2]).len()];
    server.client.connect().unwrap().write_all(first_row).unwrap();
    server.client.send(first_row).failed(408, "slow_body", "2s");
    assert!(server.client.try_send(&whole[..30]).is_err());
    assert_eq!(rows(&sandbox, "SELECT count(*) FROM './t'"), "0");
}

#[test]
fn a_client_that_reads_no_replies_is_dropped() {
    let sandbox = trees();
    let server = sandbox.serve(&["--timeout", "1s"]);
    let mut deaf = server.client.connect().unwrap();
    let requests = head("GET /metrics", &[]).replace("close", "keep-alive").repeat(100);
    while deaf.write_all(requests.as_bytes()).is_ok() {}
    assert_eq!(server.client.get("/health").status, 200);
}

#[test]
fn the_largest_body_leaves_room_for_others() {
    let sandbox = trees();
    sandbox.query("CREATE TABLE './u' (id BIGINT PRIMARY KEY) USING DELTA");
    let server = sandbox.serve(&["--memory-limit", "4M", "--timeout", "10min"]);
    sandbox.hold();
    let mut large = server.client.connect().unwrap();
    large.write_all(&request("t", &[JSON_LINES], (lines([1]) + &" ".repeat(1 << 20)).as_bytes())).unwrap();
    wait_until("a staged file", || sandbox.data_files() == 1);
    assert_eq!(server.client.post("u", &[JSON_LINES], lines([1])).counts(), [1, 0]);
    sandbox.release();
    assert_eq!(Reply::read(large).unwrap().counts(), [1, 0]);
}

#[test]
fn a_full_server_says_so_and_keeps_the_rows_that_it_took() {
    let sandbox = trees();
    let server = sandbox.serve(&["--memory-limit", "4M", "--timeout", "10min"]);
    sandbox.hold();
    let (tell, told) = mpsc::channel();
    std::thread::scope(|scope| {
        for id in 1..=40 {
            let (tell, client) = (tell.clone(), &server.client);
            scope.spawn(move || tell.send((id, client.load(&lines([id])))).unwrap());
        }
        // A quarter of the limit holds 15 requests of 64 KiB and a little.
        let refused = Vec::from_iter(told.iter().take(25));
        sandbox.release();
        told.iter().take(15).for_each(|(_, reply)| assert_eq!(reply.counts(), [1, 0]));
        for (id, reply) in refused {
            reply.failed(503, "full", "again");
            assert_eq!(server.client.load(&lines([id])).counts(), [1, 0]);
        }
    });
    sandbox.assert_keys("'./t'", 40);
}
