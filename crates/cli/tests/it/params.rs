//! `--param`.

use serde_json::json;

use crate::support::{Sandbox, outcome};

#[test]
fn a_parameter_takes_its_type_from_where_it_stands() {
    let sql = "SELECT value * $n AS product, $day::date + 1 AS next FROM generate_series(1, 5) \
               WHERE value > $n ORDER BY value LIMIT $n";
    let run =
        Sandbox::new().run(&["--format", "csv", "--param", "n=2", "--param", "day=2024-02-28", "-c", sql]);
    assert_eq!(run.succeeded().stdout, "product,next\n6,2024-02-29\n8,2024-02-29\n");
}

#[test]
fn a_parameter_stands_for_a_source_or_a_target() {
    let sandbox = Sandbox::new();
    sandbox.write("today's feed.csv", "id\n1\n2\n");
    let sql = "INSERT NEW INTO $target KEYS (id) SELECT * FROM $source";
    let (source, target) = ("source=today's feed.csv", "target=./my lake/t");
    let run = sandbox.run(&["--format", "ndjson", "--param", source, "--param", target, "-c", sql]);
    assert_eq!(run.succeeded().rows(), [outcome(2, 0, 0)]);
    sandbox.assert_keys("'./my lake/t'", 2);
}

#[test]
fn a_parameter_never_becomes_sql() {
    let sandbox = Sandbox::new();
    for value in
        ["O'Brien", "x' AS id; SELECT 'y", "1 + 1", "a=b", "$v", "-- x", "\\", "two\nlines", "NULL", ""]
    {
        let sql = "INSERT NEW INTO './t' KEYS (id) SELECT $v AS id RETURNING id";
        let run = sandbox.run(&["--format", "ndjson", "--param", &format!("v={value}"), "-c", sql]);
        assert_eq!(run.succeeded().rows(), [json!({"id": value})]);
    }
}

#[test]
fn a_parameter_in_arithmetic_is_not_an_expression() {
    let run = Sandbox::new().run(&["--param", "n=1 + 1", "-c", "SELECT 2 * $n"]);
    assert_eq!(run.failed(1, &["error: "]).stdout, "");
}

#[test]
fn a_name_inside_quotes_is_left_alone() {
    let run =
        Sandbox::new().run(&["--format", "ndjson", "--param", "v=x", "-c", "SELECT '$v' AS a, $v AS b"]);
    assert_eq!(run.succeeded().rows(), [json!({"a": "$v", "b": "x"})]);
}

#[test]
fn a_missing_parameter_is_named_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.sql("INSERT NEW INTO './t' KEYS (id) SELECT $day AS id").failed(1, &["$day", "--param"]);
    assert!(!sandbox.path("t").exists());
    sandbox.sql("SELECT $day").failed(1, &["$day", "--param"]);
}

#[test]
fn a_prepared_statement_takes_its_values_later() {
    assert_eq!(Sandbox::new().query("PREPARE p (INT) AS SELECT $1 AS n; EXECUTE p (7)"), [json!({"n": 7})]);
}
