//! Statements that are very long or very deep.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::{COMMAND, Finished, Sandbox, outcome};

fn run_file(sandbox: &Sandbox, sql: &str) -> Finished {
    sandbox.write("big.sql", sql);
    sandbox.run(&["--format", "ndjson", "--allow-destructive", "-f", "big.sql"])
}

#[test]
fn a_values_list_of_a_hundred_thousand_rows_loads() {
    let sandbox = Sandbox::new();
    let rows = Vec::from_iter((1..=100_000).map(|id| format!("({id}, 'row {id}')"))).join(",\n");
    let run = run_file(&sandbox, &format!("INSERT NEW INTO './t' (id, note) KEYS (id) VALUES {rows}"));
    assert_eq!(run.succeeded().rows(), [outcome(100_000, 0, 0)]);
    sandbox.assert_keys("'./t'", 100_000);
}

#[test]
fn the_command_takes_deeper_statements_than_the_library_does_by_default() {
    let sandbox = Sandbox::new();
    let nested = |depth| format!("SELECT {}1{} AS n", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(run_file(&sandbox, &nested(256)).succeeded().rows(), [json!({"n": 1})]);
    run_file(&sandbox, &nested(257)).failed(1, &["limit of 256 levels"]);

    let chain = |length| format!("true{}", " OR true".repeat(length));
    assert_eq!(
        run_file(&sandbox, &format!("SELECT {} AS n", chain(600))).succeeded().rows(),
        [json!({"n": true})]
    );
    for start in ["SELECT", "DELETE FROM './t' WHERE", "ALTER TABLE './t' ADD CONSTRAINT c CHECK ("] {
        run_file(&sandbox, &format!("{start} {}", chain(100_000)))
            .failed(1, &["limit of 5000 operators", "IN (...)"]);
    }
}

#[test]
fn an_endless_statement_on_standard_input_is_refused() {
    let sandbox = Sandbox::new();
    for piece in ["x".repeat(1000), "x".repeat(1000) + "\n"] {
        let mut child =
            sandbox.program(COMMAND).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let written = (0..100_000).take_while(|_| input.write_all(piece.as_bytes()).is_ok()).count();
        drop(input);
        let ended = child.wait_with_output().unwrap();
        assert!(written < 40_000 && ended.status.code() == Some(1), "{written}: {ended:?}");
        assert!(String::from_utf8_lossy(&ended.stderr).contains("limit of 32 MiB"));
    }
}

#[test]
fn a_file_that_is_not_text_runs_nothing() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("a.sql"), b"SELECT 1;\nSELECT '\xff';").unwrap();
    assert_eq!(sandbox.run(&["-f", "a.sql"]).failed(2, &["a.sql", "UTF-8"]).stdout, "");
}
