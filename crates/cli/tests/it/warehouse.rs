//! `--warehouse`.

use serde_json::json;

use crate::support::{Sandbox, load, outcome};

#[test]
fn an_unknown_name_is_a_folder_of_the_warehouse() {
    let sandbox = Sandbox::new();
    let run = |sql: &str| sandbox.run(&["--format", "ndjson", "--warehouse", "lake", "-c", sql]);
    assert_eq!(run(&load("trips", 1, 3)).succeeded().rows(), [outcome(3, 0, 0)]);
    assert_eq!(run("SELECT count(*) AS n FROM trips").succeeded().rows(), [json!({"n": 3})]);
    sandbox.assert_keys("'./lake/trips'", 3);
}

#[test]
fn a_path_or_a_registered_name_comes_before_the_warehouse() {
    let sandbox = Sandbox::new();
    let register = "CREATE EXTERNAL TABLE trips STORED AS DELTA LOCATION './t'";
    let sql = format!("{}; {register}; {}", load("'./t'", 1, 2), load("trips", 3, 4));
    sandbox.run(&["--warehouse", "lake", "-c", &sql]).succeeded();
    sandbox.assert_keys("'./t'", 4);
    assert!(!sandbox.path("lake").exists());
}

#[test]
fn without_a_warehouse_an_unknown_name_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("trips", 1, 3)).failed(1, &["trips", "--warehouse"]);
    assert!(!sandbox.path("trips").exists());
}
