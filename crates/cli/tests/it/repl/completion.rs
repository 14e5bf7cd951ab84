//! The Tab key.

use crate::support::{PROMPT, Sandbox, Terminal};

fn shell(sandbox: &Sandbox) -> Terminal {
    sandbox.write("feeds/it's today.csv", "fare,Pickup Zone\n1,a\n");
    sandbox.write("daily.sql", "SELECT 1;");
    sandbox.sql("INSERT NEW INTO './lake/trips' KEYS (trip_id) SELECT 1 AS trip_id, 2 AS tip").succeeded();
    let mut terminal = Terminal::open(sandbox, "--warehouse lake");
    terminal.enter("CREATE VIEW recent AS SELECT 1 AS rider;");
    terminal
}

/// Each case is what is typed before Tab, and the line up to the cursor after it.
#[track_caller]
fn assert_completes(terminal: &mut Terminal, cases: &[(&str, &str)]) {
    for (typed, expected) in cases {
        terminal.press(&format!("{typed}\t"));
        terminal.until(expected, |terminal| {
            terminal.line().split_once("> ").is_some_and(|(_, line)| line == *expected)
        });
        terminal.discard();
    }
}

#[test]
fn keywords_functions_and_commands() {
    let cases = [
        ("SEL", "SELECT "),
        ("insert new into t ke", "insert new into t keys "),
        ("CREATE IND", "CREATE INDEX "),
        ("SELECT date_tr", "SELECT date_trunc("),
        ("SELECT * FROM read_c", "SELECT * FROM read_csv("),
        ("SELECT * FROM read_csv('f', date_", "SELECT * FROM read_csv('f', date_order => "),
        ("SELECT * FROM read_j", "SELECT * FROM read_json("),
        ("\\ti", "\\timing "),
        ("\\format nd", "\\format ndjson"),
    ];
    assert_completes(&mut Terminal::open(&Sandbox::new(), ""), &cases);
}

#[test]
fn tables_and_paths() {
    let cases = [
        ("SELECT * FROM tr", "SELECT * FROM trips "),
        ("DROP INDEX ON tr", "DROP INDEX ON trips "),
        ("SELECT * FROM rec", "SELECT * FROM recent "),
        ("SELECT * FROM fe", "SELECT * FROM 'feeds/"),
        ("SELECT * FROM 'feeds/", "SELECT * FROM 'feeds/it''s today.csv'"),
        ("INSERT NEW INTO './lake/t", "INSERT NEW INTO './lake/trips'"),
        ("\\d tr", "\\d trips "),
        ("\\i da", "\\i daily.sql"),
    ];
    let sandbox = Sandbox::new();
    assert_completes(&mut shell(&sandbox), &cases);
}

#[test]
fn columns_of_the_tables_that_the_statement_names() {
    const HOME_AND_A_WORD: &str = "\x01\x1bf";
    let cases = [
        ("INSERT NEW INTO trips KEYS (tr", "INSERT NEW INTO trips KEYS (trip_id"),
        ("CREATE INDEX ON trips (tr", "CREATE INDEX ON trips (trip_id"),
        ("SELECT * FROM './lake/trips' WHERE trip", "SELECT * FROM './lake/trips' WHERE trip_id"),
        ("SELECT * FROM 'feeds' WHERE pic", "SELECT * FROM 'feeds' WHERE \"pickup zone\""),
        (&format!("SELECT FROM trips t, recent r{HOME_AND_A_WORD} r."), "SELECT r.rider"),
    ];
    let sandbox = Sandbox::new();
    let mut terminal = shell(&sandbox);
    assert_completes(&mut terminal, &cases);
    terminal.enter("SELECT * FROM recent");
    assert_completes(&mut terminal, &[("WHERE rid", "WHERE rider")]);
}

#[test]
fn options_and_their_values() {
    let cases = [
        ("INSERT NEW INTO t KEYS (a) OPTIONS (dup", "INSERT NEW INTO t KEYS (a) OPTIONS (duplicates = "),
        ("INSERT NEW INTO t OPTIONS (conflicts = q", "INSERT NEW INTO t OPTIONS (conflicts = 'quarantine'"),
        ("SET insert_new.nu", "SET insert_new.null_keys "),
        ("SET insert_new.null_keys = 'r", "SET insert_new.null_keys = 'reject'"),
    ];
    assert_completes(&mut Terminal::open(&Sandbox::new(), ""), &cases);
}

#[test]
fn several_candidates_are_listed() {
    let sandbox = Sandbox::new();
    let mut terminal = shell(&sandbox);
    terminal.press("INSERT NEW INTO trips KEYS (\t");
    terminal.until_shown(&format!("tip      trip_id\n{PROMPT}INSERT NEW INTO trips KEYS (t"));
}
