//! What users write stays text: in paths, in predicates, in the log's JSON and in output.

use serde_json::json;

use crate::support::{Sandbox, load, outcome};

const ODD: [&str; 9] = [
    "..",
    "../../out",
    "a/b",
    "%2e%2e%2fx",
    "x' OR '1'='1",
    "\"},{\"a\":\"",
    "`; --",
    "\\u0041\\",
    "\x1b[2J\n\r\t",
];

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn name(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

#[test]
fn odd_values_are_keys_and_partitions_inside_the_table() {
    let sandbox = Sandbox::new();
    let rows = ODD.map(|text| format!("({0}, {0})", literal(text))).join(", ");
    let sql =
        format!("INSERT NEW INTO './a/b/t' (id, part) KEYS (id, part) PARTITIONED BY (part) VALUES {rows}");
    assert_eq!(sandbox.query(&format!("{sql}; {sql}")), [outcome(9, 0, 0), outcome(0, 9, 0)]);
    for text in ODD {
        let found = sandbox.query(&format!("SELECT * FROM './a/b/t' WHERE part = {}", literal(text)));
        assert_eq!(found, [json!({"id": text, "part": text})]);
    }
    let files = sandbox.files("");
    assert!(files.iter().all(|file| file.starts_with("a/b/t/") && file.split('/').count() == 5), "{files:?}");

    let delete = format!("DELETE FROM './a/b/t' WHERE id = {}", literal(ODD[4]));
    sandbox.run(&["--allow-destructive", "-c", &delete]).succeeded();
    assert_eq!(sandbox.query("SELECT count(*) AS n FROM './a/b/t'"), [json!({"n": 8})]);
}

#[test]
fn odd_names_of_columns_survive_the_log_and_stay_inside_the_table() {
    for text in ODD {
        let (sandbox, column) = (Sandbox::new(), name(text));
        for (table, clause) in [("plain", String::new()), ("parted", format!("PARTITIONED BY ({column})"))] {
            let sql =
                format!("INSERT NEW INTO './a/b/{table}' KEYS ({column}) {clause} SELECT 1 {column}, 2 n");
            let rows = sandbox.query(&format!("{sql}; {sql}; SELECT * FROM './a/b/{table}'"));
            assert_eq!(rows, [outcome(1, 0, 0), outcome(0, 1, 0), json!({text: 1, "n": 2})]);
        }
        assert!(sandbox.files("").iter().all(|file| file.starts_with("a/b/p")), "{:?}", sandbox.files(""));
    }
}

#[test]
fn a_name_is_one_folder_of_the_warehouse() {
    for as_url in [false, true] {
        let sandbox = Sandbox::new();
        let warehouse =
            format!("{}{}", if as_url { "file://" } else { "" }, sandbox.path("a/lake").display());
        for table in ["%2e%2e", "%2e%2e%2fout", "it's \"x\"", "a?b#c"] {
            let sql = format!("{0}; {0}", load(&name(table), 1, 2));
            let run = sandbox.run(&["--format", "ndjson", "--warehouse", &warehouse, "-c", &sql]);
            assert_eq!(run.succeeded().rows(), [outcome(2, 0, 0), outcome(0, 2, 0)]);
            assert!(
                sandbox.path("a/lake").join(table).join("_delta_log").is_dir(),
                "{:?}",
                sandbox.files("")
            );
        }
        assert!(sandbox.files("").iter().all(|file| file.starts_with("a/lake/")));
    }
}

#[test]
fn a_name_with_dots_is_a_path_and_never_climbs_out_of_the_warehouse() {
    let sandbox = Sandbox::new();
    sandbox.run(&["--warehouse", "a/b/lake", "-c", &load("\"tmp/../t\"", 1, 2)]).succeeded();
    sandbox.assert_keys("'./t'", 2);
    sandbox.run(&["--warehouse", "a/b/lake", "-c", &load("\"t/..\"", 1, 2)]).failed(1, &["error: "]);
    assert!(!sandbox.path("a").exists());
}

#[test]
fn a_pipe_gets_csv_as_it_is_but_a_table_and_an_error_spell_control_characters_out() {
    let sandbox = Sandbox::new();
    let run = |format, sql| sandbox.run(&["--format", format, "-c", sql]);
    assert_eq!(run("csv", "SELECT '\x1b[2J' AS a").succeeded().stdout, "a\n\x1b[2J\n");
    assert!(run("table", "SELECT '\x1b[2J' AS a").succeeded().stdout.contains("| \\u001b[2J |"));
    assert!(!run("csv", "SELECT '\x1b[2J'::INT").failed(1, &["\\u001b[2J"]).stderr.contains('\x1b'));
}
