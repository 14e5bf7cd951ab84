//! The ways of giving statements: `-c`, `-f` and standard input.

use serde_json::json;

use crate::support::{Sandbox, load, outcome};

#[test]
fn commands_and_files_run_in_the_order_given() {
    let sandbox = Sandbox::new();
    sandbox.write("a.sql", "SELECT 1 AS n;\n-- A comment; not a statement.\nSELECT 2 AS n;\n");
    sandbox.write("b.sql", "SELECT 5 AS n");
    let (middle, last) = ("SELECT 3 AS n; SELECT 4 AS n", "SELECT 6 AS n;");
    let run = sandbox.run(&["--format", "ndjson", "-f", "a.sql", "-c", middle, "-f", "b.sql", "-c", last]);
    assert_eq!(run.succeeded().rows(), [1, 2, 3, 4, 5, 6].map(|n| json!({"n": n})));
}

#[test]
fn commands_and_files_share_one_session() {
    let sandbox = Sandbox::new();
    sandbox.write("load.sql", "INSERT NEW INTO './t' KEYS (id) SELECT * FROM batch");
    let run =
        sandbox.run(&["--format", "ndjson", "-c", "CREATE VIEW batch AS SELECT 1 AS id", "-f", "load.sql"]);
    assert_eq!(run.succeeded().rows(), [outcome(1, 0, 0)]);
}

#[test]
fn a_command_may_start_with_a_comment() {
    assert_eq!(Sandbox::new().query("-- Not a flag.\nSELECT ';' AS a"), [json!({"a": ";"})]);
}

#[test]
fn standard_input_runs_as_it_arrives() {
    let sandbox = Sandbox::new();
    let mut shell = sandbox.start(&["--format", "csv"]);
    shell.send(format!("{};\n", load("'./t'", 1, 2)));
    shell.expect("2,0,0,0,0\n");

    // Another process sees that commit, and the open shell sees the other's.
    assert_eq!(sandbox.query(&load("'./t'", 1, 3)), [outcome(1, 2, 1)]);
    shell.send("SELECT count(*) AS stored\n");
    shell.send("FROM './t';\n");
    shell.expect("stored\n3\n");

    shell.send("SELECT 'no semicolon' AS last");
    assert!(shell.finish().succeeded().stdout.ends_with("last\nno semicolon\n"));
}

#[test]
fn empty_input_succeeds_without_a_banner_or_a_prompt() {
    let run = Sandbox::new().run(&[]);
    assert_eq!([&run.succeeded().stdout, &run.stderr], ["", ""]);
}

#[test]
fn a_file_stops_at_its_first_error_and_keeps_earlier_commits() {
    let sandbox = Sandbox::new();
    let script = format!("{};\n\nSELECT * FROM nowhere;\n{};\n", load("'./t'", 1, 2), load("'./t'", 3, 4));
    sandbox.write("load.sql", &script);
    let run = sandbox.run(&["--format", "ndjson", "-f", "load.sql", "-c", &load("'./t'", 5, 6)]);
    assert_eq!(run.failed(1, &["load.sql, line 3", "nowhere"]).rows(), [outcome(2, 0, 0)]);
    sandbox.assert_keys("'./t'", 2);
}

#[test]
fn standard_input_stops_at_its_first_error_without_waiting_for_more() {
    let sandbox = Sandbox::new();
    let mut shell = sandbox.start(&["--format", "ndjson"]);
    shell.send("SELECT 1 AS n;\nSELECT * FROM nowhere;\nSELECT 2 AS n;\n");
    assert_eq!(shell.wait().failed(1, &["nowhere"]).rows(), [json!({"n": 1})]);
}

#[test]
fn a_missing_file_runs_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run(&["-c", &load("'./t'", 1, 2), "-f", "absent.sql"]).failed(2, &["absent.sql"]);
    assert!(!sandbox.path("t").exists());
}
