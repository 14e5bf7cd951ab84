//! The scripts in `examples/`, each run twice, against what their comments say.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox, outcome};

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples")
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// A copy of the scripts and their data, without any tables that a run by hand has left.
fn checkout() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("examples/data")).unwrap();
    for folder in [".", "data"] {
        let copy = sandbox.path("examples").join(folder);
        for name in names_in(&examples().join(folder)) {
            let file = examples().join(folder).join(&name);
            if file.is_file() {
                fs::copy(file, copy.join(name)).unwrap();
            }
        }
    }
    sandbox
}

fn run(sandbox: &Sandbox, script: &str) -> Finished {
    sandbox.run(&["--format", "ndjson", "-f", &format!("examples/{script}")])
}

/// The rows of two runs, the second of which must write nothing.
#[track_caller]
fn run_twice(script: &str) -> [Vec<Value>; 2] {
    let sandbox = checkout();
    let first = run(&sandbox, script).succeeded().rows();
    let written = sandbox.files("examples/lake");
    let second = run(&sandbox, script);
    assert_eq!(second.succeeded().stderr, "");
    assert_eq!(sandbox.files("examples/lake"), written);
    [first, second.rows()]
}

/// The values of `columns`, in those rows that have the first of them.
fn pick(rows: &[Value], columns: &[&str]) -> Value {
    let rows = rows.iter().filter(|row| row.get(columns[0]).is_some());
    rows.map(|row| Value::from_iter(columns.iter().map(|column| row[column].clone()))).collect()
}

#[test]
fn every_script_has_a_test_here() {
    let mut scripts = names_in(&examples());
    scripts.retain(|name| name.ends_with(".sql"));
    scripts.sort();
    let tested = ["audit_trail", "audit_trail_conflict", "first_seen", "messy_feed", "tour"];
    assert_eq!(scripts, tested.map(|name| format!("{name}.sql")));
}

#[test]
fn tour() {
    let [first, second] = run_twice("tour.sql");
    assert_eq!(first[..3], [outcome(4, 0, 0), outcome(0, 4, 0), outcome(3, 2, 1)]);
    assert_eq!(second[..3], [outcome(0, 4, 1), outcome(0, 4, 1), outcome(0, 5, 1)]);
    assert_eq!(
        pick(&first, &["trip_id", "minutes"]),
        json!([[101, 12], [102, 7], [103, 31], [104, 18], [105, 9], [106, 22], [107, 14]])
    );
    assert_eq!(first[3..], second[3..]);
}

#[test]
fn audit_trail() {
    let [first, second] = run_twice("audit_trail.sql");
    assert_eq!(pick(&first, &["inserted", "skipped", "duplicates"]), json!([[3, 1, 1], [1, 1, 0]]));
    assert_eq!(second[..2], [outcome(0, 4, 1), outcome(0, 2, 1)]);
    assert_eq!(
        pick(&first, &["event_id", "amount"]),
        json!([["e-001", 120.0], ["e-002", 120.0], ["e-003", 15.5], ["e-004", 64.0]])
    );
    assert_eq!(first[2..], second[2..]);
}

#[test]
fn audit_trail_conflict() {
    let sandbox = checkout();
    run(&sandbox, "audit_trail_conflict.sql").failed(1, &["schema_evolution"]);
    assert_eq!(sandbox.files("examples/lake"), [""; 0]);

    run(&sandbox, "audit_trail.sql").succeeded();
    let written = sandbox.files("examples/lake");
    for _ in 0..2 {
        run(&sandbox, "audit_trail_conflict.sql").failed(1, &["e-003", "15.50", "155.00"]);
        assert_eq!(sandbox.files("examples/lake"), written);
    }
}

#[test]
fn first_seen() {
    let [first, second] = run_twice("first_seen.sql");
    // RETURNING promises no order.
    let mut new_devices = Vec::from_iter(first.iter().filter_map(|row| row["new_device"].as_str()));
    new_devices[..2].sort();
    assert_eq!(new_devices, ["meter-a", "meter-b", "meter-c"]);
    assert_eq!(
        pick(&first, &["device", "seen_at", "gateway"]),
        json!([
            ["meter-a", "2026-03-02T06:15:00", "north"],
            ["meter-b", "2026-03-02T09:40:00", "north"],
            ["meter-c", "2026-03-03T08:05:00", "east"],
        ])
    );
    assert_eq!(first[3..], second);
}

#[test]
fn messy_feed() {
    let [first, second] = run_twice("messy_feed.sql");
    let counts = |rows| pick(rows, &["inserted", "skipped", "quarantined"]);
    assert_eq!(counts(&first), json!([[0, 0, 0], [3, 1, 4], [1, 1, 1]]));
    assert_eq!(counts(&second), json!([[0, 0, 0], [0, 4, 4], [0, 2, 1]]));
    assert_eq!(
        pick(&first, &["sensor", "celsius"]),
        json!([["cellar", 11.1], ["cellar", 11.2], ["roof", 3.5], ["roof", 4.1]])
    );
    let quarantined = Vec::from_iter(first.iter().filter_map(|row| row["row"].as_str()));
    assert_eq!(quarantined.len(), 5);
    for mark in ["warm", "yesterday", "\"sensor\":null", "99999", "5.3"] {
        assert!(quarantined.iter().any(|row| row.contains(mark)), "{mark} is not in {quarantined:#?}");
    }
    assert_eq!(first[3..], second[3..]);
}
