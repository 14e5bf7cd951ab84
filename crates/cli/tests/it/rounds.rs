//! `--every`, over a folder and over a pipe, and `--errors json`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Process, Sandbox, load, outcome};

const FOLDER: &str = "INSERT NEW INTO './t' KEYS (id) SELECT * FROM new_files('in/')";
const PIPE: &str = "INSERT NEW INTO './t' KEYS (id) SELECT * FROM '-'";

fn every(sandbox: &Sandbox, interval: &str, sql: &str) -> Process {
    sandbox.start(&["--format", "ndjson", "--every", interval, "-c", sql])
}

fn land(sandbox: &Sandbox, name: &str, text: &str) {
    sandbox.write("in/.partial", text);
    fs::rename(sandbox.path("in/.partial"), sandbox.path("in").join(name)).unwrap();
}

#[test]
fn idle_rounds_print_nothing_and_sigterm_ends_with_143() {
    let sandbox = Sandbox::new();
    land(&sandbox, "a.csv", "id\n1\n");
    let mut process = every(&sandbox, "10ms", &format!("{FOLDER}; SELECT 'round' AS mark"));
    (0..3).for_each(|_| process.expect("round"));
    land(&sandbox, "b.csv", "id\n1\n2\n");
    process.expect("\"version\":1");
    (0..3).for_each(|_| process.expect("round"));
    process.signal("TERM");
    let finished = process.wait();
    let loads = Vec::from_iter(finished.rows().into_iter().filter(|row| row.get("mark").is_none()));
    assert_eq!((finished.status, loads), (Some(143), vec![outcome(1, 0, 0), outcome(1, 1, 1)]));
}

#[test]
fn a_lasting_failure_ends_the_process() {
    let sandbox = Sandbox::new();
    land(&sandbox, "a.csv", "id\n1\n");
    let mut process = every(&sandbox, "10ms", FOLDER);
    process.expect("inserted");
    land(&sandbox, "b.csv", "id\n2\nthree\n");
    let finished = process.wait();
    assert!(finished.status == Some(1) && finished.stderr.contains("b.csv"), "{}", finished.stderr);
}

#[test]
fn a_passing_failure_is_retried_with_the_same_records() {
    let sandbox = Sandbox::new();
    sandbox.query(&load("'./t'", 1, 1));
    sandbox.hold();
    let mut process = every(&sandbox, "10ms", &format!("SET insert_new.concurrency = 'reject'; {PIPE}"));
    process.send("id\n2\n");
    process.run_until("a staged file", |_| sandbox.data_files() > 1);
    sandbox.write("t/_delta_log/.entry", r#"{"commitInfo": {}}"#);
    fs::rename(sandbox.path("t/_delta_log/.entry"), sandbox.path("t/_delta_log/00000000000000000001.json"))
        .unwrap();
    sandbox.release();
    process.expect_message("Trying again");
    process.send("3\n");
    assert_eq!(process.finish().status, Some(0));
    sandbox.assert_keys("'./t'", 3);
}

#[test]
fn a_round_takes_whole_records_and_the_end_takes_the_rest() {
    for parts in [
        ["\u{feff}id;note\r\n1;\"a\r\nb\"\r\n2;\"c\r", "\nd\"\r\n", "3;e,f"],
        [
            "{\"id\": 1, \"note\": \"a\\r\\nb\"}\n{\"id\": 2, \"no",
            "te\": \"c\\r\\nd\"}\n",
            "{\"id\": 3, \"note\": \"e,f\"}",
        ],
        [
            "{\"id\": 1,\n \"note\": \"a\\r\\nb\"}\n{\"id\": 2,\n",
            "\"note\": \"c\\r\\nd\"}",
            "{\"id\": 3, \"note\": \"e,f\"}",
        ],
    ] {
        let sandbox = Sandbox::new();
        let mut process = every(&sandbox, "10ms", PIPE);
        for part in &parts[..2] {
            process.send(part);
            process.expect("\"inserted\":1");
        }
        process.send(parts[2]);
        assert_eq!(process.finish().succeeded().rows(), [0, 1, 2].map(|version| outcome(1, 0, version)));
        let notes = ["a\r\nb", "c\r\nd", "e,f"].map(|note| json!({ "note": note }));
        assert_eq!(sandbox.query("SELECT note FROM './t' ORDER BY id"), notes);
    }
}

#[test]
fn a_pipe_without_records_ends_with_0_and_no_table() {
    for text in ["", "\n", "id,name\n", "id,name"] {
        let sandbox = Sandbox::new();
        let mut process = every(&sandbox, "1h", PIPE);
        process.send(text);
        assert_eq!(process.finish().succeeded().stdout, "");
        assert_eq!(sandbox.files("t"), [""; 0]);
    }
}

#[test]
fn a_round_of_only_a_broken_line_is_a_bad_row() {
    let sandbox = Sandbox::new();
    let options = "KEYS (id) OPTIONS (invalid_rows = 'quarantine', quarantine_table = './q')";
    let mut process = every(&sandbox, "10ms", &PIPE.replace("KEYS (id)", options));
    process.send("{\"id\": 1}\n");
    process.expect("\"inserted\":1");
    process.send("{\"id\": \n");
    process.expect("\"quarantined\":1");
    process.send("{\"id\": 2}\n");
    process.finish().succeeded();
    sandbox.assert_keys("'./t'", 2);
}

#[test]
fn a_round_may_lack_the_members_of_an_earlier_one() {
    let sandbox = Sandbox::new();
    let sql = "INSERT NEW INTO './t' KEYS (id)
               OPTIONS (null_keys = 'reject', invalid_rows = 'quarantine', quarantine_table = './q')
               SELECT id, kind AS name FROM '-'";
    let mut process = every(&sandbox, "10ms", sql);
    process.send("{\"id\": 1, \"kind\": \"ash\"}\n");
    process.expect("\"version\":0");
    process.send("{\"kind\": \"elm\"}\n");
    process.expect("\"quarantined\":1");
    process.send("{\"id\": 2}\n");
    process.finish().succeeded();
    sandbox.assert_keys("'./t'", 2);
}

#[test]
fn a_round_ends_at_an_empty_pipe() {
    let sandbox = Sandbox::new();
    sandbox.query("CREATE TABLE './t' (id BIGINT) USING DELTA");
    let sql = "SELECT 'round' AS mark; CREATE OR REPLACE VIEW s AS SELECT * FROM '-'; INSERT INTO './t' SELECT * FROM s";
    let mut process = every(&sandbox, "10ms", sql);
    process.send("id\n1\n");
    process.expect("inserted");
    (0..3).for_each(|_| process.expect("round"));
    process.finish().succeeded();
    sandbox.assert_keys("'./t'", 1);
}

#[test]
fn a_second_pipe_is_refused() {
    let sandbox = Sandbox::new();
    assert!(std::process::Command::new("mkfifo").arg(sandbox.path("other")).status().unwrap().success());
    let process = every(&sandbox, "10ms", &format!("{PIPE} UNION ALL SELECT * FROM 'other'"));
    process.wait().failed(1, &["a process for each"]);
}

#[test]
fn a_full_buffer_starts_a_round_and_sigterm_loads_what_was_read() {
    let sandbox = Sandbox::new();
    let mut process = every(&sandbox, "1h", "INSERT NEW INTO './t' KEYS (id) SELECT id FROM '-'");
    let note = "x".repeat(1 << 20);
    process.send("id,note\n");
    // The last row is too long for the pipe, so all before it have been read once it is sent.
    (1..=40).for_each(|id| process.send(format!("{id},{note}\n")));
    process.send(format!("41,{note}"));
    process.expect("inserted");
    process.signal("TERM");
    assert_eq!(process.wait().status, Some(143));
    sandbox.assert_keys("'./t'", 40);
}

#[test]
fn what_cannot_be_cut_into_rounds_is_refused() {
    let skipping = PIPE.replace("'-'", "read_csv('-', skip_last => 1)");
    for (sql, bytes, word) in [
        (PIPE, &b"[{\"id\": 1},\n"[..], "one object a line"),
        (PIPE, b"\x1f\x8b\x08\x00", "zcat"),
        (&skipping, b"", "every round"),
        (&format!("{PIPE} LIMIT 1"), b"id\n1\n2\n", "every round"),
    ] {
        let sandbox = Sandbox::new();
        let mut process = every(&sandbox, "10ms", sql);
        process.send(bytes);
        process.wait().failed(1, &[word]);
    }
    Sandbox::new().run(&["--every", "1s"]).failed(2, &["--command"]);
}

#[test]
fn errors_and_notices_as_json() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,name\n1,ash\n");
    let sql = "INSERT NEW INTO './t' KEYS (id) SELECT * FROM 'a.csv';
               INSERT NEW INTO './t' KEYS (id) OPTIONS (conflicts = 'reject') VALUES (1, 'elm')";
    let finished = sandbox.run(&["--errors", "json", "-c", sql]);
    let lines: Vec<Value> = finished.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let kinds = Vec::from_iter(lines.iter().map(|line| json!([line["level"], line["code"]])));
    assert_eq!(
        json!(kinds),
        json!([["warning", "guessed_types"], ["notice", "info"], ["error", "rejected"]])
    );
    let facts = ["rule", "rows", "retryable", "status", "examples"].map(|fact| &lines[2][fact]);
    let example = json!({"key": {"id": "1"}, "incoming": {"name": "'elm'"}, "stored": {"name": "'ash'"}});
    assert_eq!(json!(facts), json!(["conflicts", 1, false, 1, [example]]));
}
