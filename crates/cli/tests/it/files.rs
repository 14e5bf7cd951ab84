//! What the command adds to the file readers: standard input, and their warnings.

use serde_json::json;

use crate::support::{Sandbox, outcome};

const LOAD: &str = "INSERT NEW INTO './t' KEYS (id) SELECT * FROM";

#[test]
fn standard_input_is_a_source_for_every_statement() {
    for (text, path) in
        [("id;fare\n007;1,5\n7;2\n", "-"), ("[{\"id\":\"007\",\"fare\":1.5},{\"id\":\"7\"}]", "/dev/stdin")]
    {
        let (sandbox, load) = (Sandbox::new(), format!("{LOAD} '{path}'"));
        let mut process = sandbox.start(&["--format", "ndjson", "-c", &load, "-c", &load]);
        process.send(text);
        assert_eq!(process.finish().succeeded().rows(), [outcome(2, 0, 0), outcome(0, 2, 0)]);
        assert_eq!(sandbox.query("SELECT fare FROM './t' WHERE id = '007'"), [json!({ "fare": 1.5 })]);
    }
}

#[test]
fn standard_input_may_hold_parquet_or_arrow() {
    for name in ["a.parquet", "a.arrow"] {
        let sandbox = Sandbox::new();
        sandbox.sql(&format!("COPY (SELECT value AS id FROM range(50000)) TO '{name}'")).succeeded();
        let mut process = sandbox.start(&["--format", "ndjson", "-c", &format!("{LOAD} '-'")]);
        process.send(std::fs::read(sandbox.path(name)).unwrap());
        assert_eq!(process.finish().succeeded().rows(), [outcome(50_000, 0, 0)]);
    }
}

#[test]
fn standard_input_is_no_source_while_it_holds_the_statements() {
    let sandbox = Sandbox::new();
    let mut process = sandbox.start(&[]);
    process.send("SELECT * FROM '-';\nSELECT 1;\n");
    process.finish().failed(1, &["standard input", "-c or -f"]);
}

#[test]
fn guessed_types_are_shown_once_they_make_columns() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,fare\n007,1.5\n");
    sandbox.write("b.csv", "id,fare,day\n8,2,2026-03-01\n");
    let said = |sql: &str| sandbox.sql(sql).succeeded().stderr.clone();
    let created = said(&format!("{LOAD} 'a.csv'"));
    assert!(created.contains(": id STRING, fare DOUBLE.") && created.contains("types =>"), "{created}");
    assert_eq!(said(&format!("{LOAD} 'a.csv'")), "");
    let evolved = said("INSERT NEW WITH SCHEMA EVOLUTION INTO './t' KEYS (id) SELECT * FROM 'b.csv'");
    assert!(evolved.contains(": day DATE."), "{evolved}");
    let copied = said("CREATE TABLE './u' USING DELTA AS SELECT * FROM read_csv('a.csv', types => 'id INT')");
    assert!(copied.contains(": fare DOUBLE."), "{copied}");
}

#[test]
fn what_was_assumed_is_a_warning_until_an_option_confirms_it() {
    let sandbox = Sandbox::new();
    let cases: [(&[u8], &str); 5] = [
        (b"Trips\n\nid,n\n1,2\n", "skip => 2"),
        (b"id,city\n1,K\xf6ln\n", "encoding => 'windows-1252'"),
        (b"id,city\n1,Oslo \n", "trim => false"),
        (b"name,age\nAnn,?\nBob,3\n", "odd_rows => 'keep'"),
        (b"shop,n\nA,1\nB,2\nC,4\nZusammen,7\n", "skip_last => 1"),
    ];
    for (bytes, option) in cases {
        std::fs::write(sandbox.path("f.csv"), bytes).unwrap();
        let assumed = sandbox.sql("SELECT * FROM 'f.csv'");
        assert!(assumed.succeeded().stderr.contains(option), "{}", assumed.stderr);
        assert_eq!(sandbox.sql(&format!("SELECT * FROM read_csv('f.csv', {option})")).succeeded().stderr, "");
    }
}
