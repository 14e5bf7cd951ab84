//! The formats, and what goes to standard output and to standard error.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{COMMAND, Sandbox, load, outcome};

const TWO_ROWS: &str = r#"SELECT * FROM (VALUES (1, 'a,"b"'), (2, NULL)) AS t (id, note)"#;
const FORMATS: [&str; 5] = ["table", "csv", "spreadsheet", "json", "ndjson"];
const NO_ROWS: &str = "SELECT 1 AS id WHERE false";

#[track_caller]
fn printed(format: &str, sql: &str) -> String {
    let run = Sandbox::new().run(&["--format", format, "-c", sql]);
    assert_eq!(run.succeeded().stderr, "");
    run.stdout
}

#[test]
fn the_table_is_the_default() {
    let expected = r#"+----+-------+
| id | note  |
+----+-------+
| 1  | a,"b" |
| 2  | NULL  |
+----+-------+
"#;
    assert_eq!(printed("table", TWO_ROWS), expected);
    assert_eq!(Sandbox::new().run(&["-c", TWO_ROWS]).succeeded().stdout, expected);
}

#[test]
fn csv_quotes_what_it_must() {
    assert_eq!(printed("csv", TWO_ROWS), "id,note\n1,\"a,\"\"b\"\"\"\n2,\n");
    assert_eq!(printed("csv", "SELECT [1, 2] AS list"), "list\n\"[1, 2]\"\n");
}

#[test]
fn text_for_a_spreadsheet_stays_text_and_numbers_stay_numbers() {
    let sql = "SELECT '=1+1' AS \"=h\", '+a' b, '-b' c, '@é' d, chr(9) || 'x' e, chr(13) || 'y' f, 'a=b' g, \
               -5 i, -0.5 j, '-inf'::DOUBLE k, arrow_cast('=d', 'Dictionary(Int8, Utf8)') l, NULL::TEXT m; SELECT 1 AS n";
    assert_eq!(
        printed("spreadsheet", sql),
        "\u{feff}'=h,b,c,d,e,f,g,i,j,k,l,m\n'=1+1,'+a,'-b,'@é,'\tx,\"'\ry\",a=b,-5,-0.5,'-inf,'=d,\nn\n1\n"
    );
    assert!(printed("csv", sql).starts_with("=h,b,c,d,e,f,g,i,j,k,l,m\n=1+1,+a,-b,@é,\tx,"));
}

#[test]
fn every_format_takes_values_that_arrow_cannot_spell() {
    let moment = r#"arrow_cast(9223372036854775807, 'Timestamp(Microsecond, Some("UTC"))')"#;
    let sql = format!(
        "SELECT {moment} a, [{moment}] b, arrow_cast(2147483647::INT, 'Date32') c, \
         arrow_cast(-1, 'Time64(Microsecond)') d, MAP {{1: 'x'}} e, '{{\"k\": 1}}' -> 'k' f"
    );
    let row: Value = serde_json::from_str(&printed("ndjson", &sql)).unwrap();
    let last = "9223372036854775807";
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|name| row[name].clone()),
        [json!(last), json!([last]), json!("2147483647"), json!("-1"), json!("{1: x}")]
    );
    let at_the_edge = r#"SELECT arrow_cast(8210266876799, 'Timestamp(Second, Some("+14:00"))') a"#;
    assert_eq!(printed("csv", at_the_edge), "a\n8210266876799\n");
    assert!(printed("csv", &sql).contains(&format!("{last},[{last}],2147483647,-1,{{1: x}},")));
    assert!(printed("table", &sql).contains(&format!("| {last} | [{last}] | 2147483647 | -1 |")));
}

#[test]
fn json_is_one_array_that_spells_out_nulls() {
    let expected = r#"[{"id":1,"note":"a,\"b\""},{"id":2,"note":null}]"#;
    assert_eq!(printed("json", TWO_ROWS), format!("{expected}\n"));
}

#[test]
fn ndjson_is_one_line_a_row() {
    let expected = [r#"{"id":1,"note":"a,\"b\""}"#, r#"{"id":2,"note":null}"#, ""];
    assert_eq!(printed("ndjson", TWO_ROWS), expected.join("\n"));
}

#[test]
fn json_keeps_nan_and_infinity_as_text() {
    let sql = "SELECT 'NaN'::DOUBLE a, 'inf'::FLOAT b, ['-inf'::DOUBLE, NULL, 0.5] c, 0.1::FLOAT d";
    assert_eq!(
        printed("ndjson", sql).trim(),
        r#"{"a":"NaN","b":"Infinity","c":["-Infinity",null,0.5],"d":0.1}"#
    );
}

#[test]
fn a_table_in_a_pipe_loses_no_row_and_no_character() {
    let sql = "SELECT value, repeat('é', CASE WHEN value = 29999 THEN 70000 ELSE 1 END) FROM range(30000) ORDER BY 1";
    let table = printed("table", sql);
    let numbers = table.lines().filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
    assert!(numbers.eq(0..30_000));
    assert!(table.contains(&format!("| {} |", "é".repeat(70_000))));
}

#[test]
fn every_format_streams_a_result_without_end() {
    for format in FORMATS {
        let sql = "SELECT value FROM generate_series(1, 9000000000000000000)";
        Sandbox::new().start(&["--format", format, "-c", sql]).expect("12345");
    }
}

#[test]
fn inserted_repeats_get_one_line_that_names_the_option() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./t'", 1, 1)).succeeded();
    let said = |options: &str, id: u8| {
        let sql = format!("INSERT NEW INTO './t' KEYS (id) {options} VALUES ({id}), ({id}), ({id})");
        sandbox.sql(&sql).succeeded().stderr.clone()
    };
    let line =
        "2 repeats of a key within the batch; to keep one row a key, add OPTIONS (duplicates = 'any')\n";
    assert_eq!(said("OPTIONS (dry_run = true)", 2), format!("Would insert {line}"));
    assert_eq!(said("", 2), format!("Inserted {line}"));
    assert_eq!([said("", 2), said("OPTIONS (duplicates = 'any')", 3)], ["", ""]);
}

#[test]
fn a_result_without_rows_is_still_well_formed() {
    assert!(printed("table", NO_ROWS).contains("| id |"));
    assert_eq!(["csv", "json", "ndjson"].map(|format| printed(format, NO_ROWS)), ["id\n", "[]\n", ""]);
}

#[test]
fn many_batches_make_one_result() {
    let sql = "SELECT value FROM generate_series(1, 20000)";
    assert_eq!(printed("csv", sql).lines().count(), 20_001);
    assert_eq!(serde_json::from_str::<Vec<Value>>(&printed("json", sql)).unwrap().len(), 20_000);
}

#[test]
fn a_statement_without_a_result_prints_nothing() {
    for format in FORMATS {
        assert_eq!(printed(format, "SET insert_new.duplicates = 'any'; CREATE VIEW v AS SELECT 1"), "");
    }
}

#[test]
fn a_failed_statement_prints_only_to_standard_error() {
    for format in FORMATS {
        let sql = "SELECT 1 / (value - 1) FROM generate_series(1, 3)";
        let run = Sandbox::new().run(&["--format", format, "-c", sql]);
        assert_eq!(run.failed(1, &["error: ", "zero"]).stdout, "");
    }
}

#[test]
fn creating_a_table_is_announced_once_on_standard_error() {
    let sandbox = Sandbox::new();
    let first = sandbox.sql(&load("'./t'", 1, 2));
    assert_eq!(first.succeeded().rows(), [outcome(2, 0, 0)]);
    assert_eq!(first.stderr, format!("Created the Delta table {}\n", sandbox.path("t").display()));

    let later = sandbox.sql(&format!("{0}; {0}", load("'./t'", 1, 3)));
    assert_eq!(later.succeeded().rows(), [outcome(1, 2, 1), outcome(0, 3, 1)]);
    assert_eq!(later.stderr, "");
}

#[test]
fn creating_a_table_is_announced_with_returning_too() {
    let run = Sandbox::new().sql("INSERT NEW INTO './t' KEYS (id) SELECT 7 AS id RETURNING id");
    assert_eq!(run.succeeded().rows(), [json!({"id": 7})]);
    assert!(run.stderr.starts_with("Created the Delta table"), "{run:?}");
}

#[test]
fn a_plan_or_a_dry_run_announces_and_creates_nothing() {
    let sandbox = Sandbox::new();
    let run = sandbox.sql(&format!("EXPLAIN {0}; SET insert_new.dry_run = true; {0}", load("'./t'", 1, 2)));
    assert_eq!(run.succeeded().stderr, "");
    assert!(!sandbox.path("t").exists());
}

#[test]
fn a_reader_that_leaves_early_ends_the_command_quietly() {
    let sandbox = Sandbox::new();
    for format in FORMATS {
        let mut command = sandbox.program(COMMAND);
        command.args(["--format", format, "-c", "SELECT value FROM generate_series(1, 50000)"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let ended = child.wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&ended.stderr);
        assert_eq!((ended.status.code(), &*stderr), (Some(141), ""), "{format}");
    }
}

#[test]
fn json_tells_columns_of_one_name_apart() {
    let rows = Sandbox::new().query("SELECT * FROM (SELECT 1 AS a) x, (SELECT 2 AS a, 3 AS a_1) y");
    assert_eq!(rows, [serde_json::json!({ "a": 1, "a_2": 2, "a_1": 3 })]);
}
