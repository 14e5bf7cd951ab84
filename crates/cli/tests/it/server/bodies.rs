//! What a body may be, and what the reply says of it.

use serde_json::json;

use super::{CSV, GZIP, PARQUET, file_of, gzip, lines, rows, trees, warehouse};
use crate::support::server::JSON_LINES;

#[test]
fn every_format_loads_plain_or_gzipped_and_a_resend_adds_nothing() {
    let sandbox = trees();
    let server = sandbox.serve(&[]);
    let bodies = [
        (JSON_LINES, b"{\"id\": 1, \"name\": \"007\"}\n".to_vec()),
        ("Content-Type: Application/JSON; charset=utf-8", br#"[{"NAME": "1.50", "id": "2"}]"#.to_vec()),
        (CSV, b"id,name\r\n3,=1+1\r\n".to_vec()),
        (PARQUET, file_of(&sandbox, "SELECT 4 AS id, 'oak' AS name", "4.parquet")),
        ("Content-Type: application/vnd.apache.arrow.file", file_of(&sandbox, "SELECT 5 AS id", "5.arrow")),
    ];
    for (version, (content_type, body)) in (1..).zip(bodies) {
        let reply = server.client.post("t", &[content_type, GZIP], gzip(&body));
        let told = json!({"inserted": 1, "skipped": 0, "quarantined": 0, "duplicates": 0, "version": version, "warnings": []});
        assert_eq!((reply.status, reply.json()), (200, told));
        assert_eq!(server.client.post("t", &[content_type], body).counts(), [0, 1]);
    }
    let stored = sandbox.query("SELECT name FROM './t' ORDER BY id");
    assert_eq!(
        json!(Vec::from_iter(stored.iter().map(|row| &row["name"]))),
        json!(["007", "1.50", "=1+1", "oak", null])
    );
}

#[test]
fn a_large_body_goes_through_a_temporary_file() {
    let sandbox = trees();
    let server = sandbox.serve(&[]);
    assert_eq!(server.client.load(&lines(1..=100_000)).counts(), [100_000, 0]);
    // Two gzip members, as `cat a.gz b.gz` gives.
    let zipped = [gzip(lines(1..=60_000)), gzip(lines(60_001..=120_000))].concat();
    assert_eq!(server.client.post("t", &[JSON_LINES, GZIP], zipped).counts(), [20_000, 100_000]);
    sandbox.assert_keys("'./t'", 120_000);
}

#[test]
fn a_body_without_rows_succeeds() {
    let sandbox =
        warehouse("id BIGINT PRIMARY KEY, name STRING NOT NULL, n BIGINT GENERATED ALWAYS AS IDENTITY", "");
    let server = sandbox.serve(&[]);
    for (content_type, body) in
        [(JSON_LINES, ""), (JSON_LINES, "[]"), (CSV, ""), (CSV, "id,name\n"), (PARQUET, "")]
    {
        assert_eq!(server.client.post("t", &[content_type], body).counts(), [0, 0], "{body}");
    }
}

#[test]
fn a_readers_options_are_query_parameters() {
    let sandbox = warehouse("id BIGINT PRIMARY KEY, day DATE, name STRING", "");
    let server = sandbox.serve(&[]);
    let client = &server.client;
    let ambiguous = "id;day\n1;01/02/2026\n";
    let error = client.post("t", &[CSV], ambiguous).failed(422, "invalid_file", "date_order");
    assert!(error["hint"].as_str().unwrap().contains("query parameter"));
    assert_eq!(client.post("t?date_order=dmy", &[CSV], ambiguous).counts(), [1, 0]);
    let headless = "Content-Type: text/csv; header=absent; charset=\"iso-8859-2\"";
    assert_eq!(client.post("t?names=id%2Cname", &[headless], b"2,\xb3\n").counts(), [1, 0]);
    assert_eq!(rows(&sandbox, "SELECT * FROM './t' ORDER BY id"), "1,2026-02-01, 2,,\u{142}");

    client.post("t?date_ordre=dmy", &[CSV], ambiguous).failed(400, "bad_request", "date_order");
    client.post("t?types=id+INT", &[CSV], ambiguous).failed(400, "bad_request", "'types'");
    client.post("t?delimiter=ab", &[CSV], ambiguous).failed(422, "invalid_statement", "one ASCII character");
    let padded = client.post("t", &[CSV], "id,name\n3, ash\n").json();
    assert!(padded["warnings"][0].as_str().unwrap().contains("spaces"), "{padded}");
}

#[test]
fn a_body_that_cannot_be_read_is_refused_whole() {
    let sandbox = trees();
    let server = sandbox.serve(&[]);
    let client = &server.client;
    let error = client.load("{\"id\": 1}\n{\"id\": \"many\"}\n").failed(422, "invalid_file", "BIGINT");
    assert_eq!(error["line"], 2);
    client.load("{\"id\": 1, \"nmae\": \"ash\"}").failed(422, "invalid_statement", "no column nmae");
    client.load("{\"name\": \"ash\"}").failed(422, "invalid_statement", "id");
    client.load("[{\"id\": 1},").failed(422, "invalid_file", "ends too soon");
    let error = client
        .load("{\"id\": 1, \"name\": \"a\"}\n{\"id\": 1, \"name\": \"b\"}")
        .failed(422, "rejected", "repeats");
    assert_eq!((&error["rule"], &error["examples"][0]["key"]), (&json!("duplicates"), &json!({"id": "1"})));
    client.post("t", &[PARQUET], "id\n1\n").failed(422, "invalid_file", "Parquet");

    let zipped = gzip(lines(1..100));
    client.post("t", &[JSON_LINES], &zipped).failed(422, "invalid_file", "Content-Encoding: gzip");
    client.post("t", &[JSON_LINES, GZIP], gzip(&zipped)).failed(422, "invalid_file", "gzipped once");
    client.post("t", &[JSON_LINES, GZIP], lines(1..100)).failed(400, "bad_request", "gzip");
    for length in 1..zipped.len() {
        client.post("t", &[JSON_LINES, GZIP], &zipped[..length]).failed(400, "bad_request", "gzip");
    }
    client.post("t", &[], "id\n1\n").failed(415, "unsupported_media_type", "text/csv");
    client.post("t", &["Content-Type: text/csv; quote=x"], "id\n1\n").failed(
        415,
        "unsupported_media_type",
        "quote",
    );
    client.post("t", &[CSV, "Content-Encoding: br"], "id\n1\n").failed(415, "unsupported_media_type", "'br'");
    assert_eq!(rows(&sandbox, "SELECT count(*) FROM './t'"), "0");
}
