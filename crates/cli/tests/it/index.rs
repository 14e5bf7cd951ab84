//! The key index, as the shell shows and suggests it.

use std::time::Duration;

use crate::support::{Sandbox, outcome};

/// Scrambled keys, so that statistics rule out nothing.
fn load(start: u64, end: u64) -> String {
    let key = "value * 618034 % 1000003";
    format!(
        "INSERT NEW INTO './t' KEYS (\"Event Id\") SELECT {key} AS \"Event Id\" FROM range({start}, {end})"
    )
}

fn described(sandbox: &Sandbox) -> Vec<String> {
    let facts = sandbox.query("\\d ./t").into_iter().filter(|fact| fact["property"] == "Index");
    facts.map(|fact| fact["value"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_slow_load_that_read_the_table_suggests_a_statement_that_works() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load(0, 110_000)).succeeded();
    let slowly = |sql: String| {
        let held = sandbox.start_held(&sql);
        std::thread::sleep(Duration::from_millis(500));
        sandbox.release();
        held.finish().succeeded().stderr.clone()
    };
    let notice = slowly(load(200_000, 200_100));
    assert!(notice.starts_with("This load read 110,000 stored keys"), "{notice}");
    sandbox.sql(notice.split_once("run: ").unwrap().1).succeeded();
    assert_eq!(slowly(load(200_050, 200_150)), "");
}

#[test]
fn d_shows_coverage_and_damage_and_a_load_repairs_both_before_it_exits() {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!("{}; CREATE INDEX ON './t' (\"Event Id\")", load(0, 1000))).succeeded();
    sandbox.sql("INSERT INTO './t' VALUES (-1)").succeeded();
    assert_eq!(
        described(&sandbox),
        ["KEYS (Event Id) covers 1 of 2 files, with 1000 rows in 1 piece of 8.1 KB"]
    );

    let piece = sandbox.files("t").into_iter().find(|file| file.ends_with(".piece")).unwrap();
    sandbox.write(&format!("t/{piece}"), "");
    assert!(matches!(&described(&sandbox)[..], [a, b] if a.contains("0 of 2") && b.contains("cut short")));

    let loaded = sandbox.sql(&load(0, 1010));
    assert_eq!(loaded.succeeded().rows(), [outcome(10, 1000, 2)]);
    assert!(loaded.stderr.starts_with("warning: the index piece"), "{loaded:?}");
    assert!(matches!(&described(&sandbox)[..], [only] if only.contains("3 of 3 files")));
    assert_eq!(sandbox.files("t/_insert_new").len(), 3);
}

#[test]
fn help_explains_both_statements() {
    let sandbox = Sandbox::new();
    for topic in ["index", "create index", "DROP INDEX"] {
        assert!(
            sandbox.sql(&format!("\\h {topic}")).succeeded().stdout.contains("DROP INDEX [IF EXISTS] ON")
        );
    }
}
