//! Typing, pasting, history and leaving.

use std::fs;

use crate::support::{PROMPT, Sandbox, Terminal, load};

const CSV: &str = "--format csv";
const UP: &str = "\x1b[A";
const CTRL_D: &str = "\x04";
const CTRL_R: &str = "\x12";

fn paste(text: &str) -> String {
    format!("\x1b[200~{text}\x1b[201~")
}

#[test]
fn a_statement_spans_lines_and_an_error_does_not_end_the_shell() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, CSV);
    assert!(terminal.text().contains("\\? for the commands"));
    assert!(terminal.enter("SELECT * FROM nowhere;").starts_with("error: "));
    assert!(terminal.enter("\\i absent.sql").starts_with("error: cannot read absent.sql"));
    assert_eq!(terminal.enter("INSERT NEW INTO './t' KEYS (id)"), "");
    assert_eq!(terminal.line().trim(), "...>");
    assert!(terminal.enter("\\d").starts_with("First end the statement"));
    assert!(terminal.enter("SELECT 1 AS id;").ends_with("1,0,0,0,0"));
    assert_eq!(terminal.line(), PROMPT);
    terminal.submit("\\q\r");
    assert_eq!(terminal.status(), 0);
    sandbox.assert_keys("'./t'", 1);
}

#[test]
fn a_paste_runs_each_statement_and_keeps_its_tabs() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, CSV);
    let script = "SELECT 1 AS a; -- One.\r\\format ndjson\rSELECT\r\t'x\ty' AS b;\rSELECT 3";
    assert_eq!(terminal.enter(&paste(script)), "a\n1\n{\"b\":\"x\\ty\"}");
    assert_eq!(terminal.enter("AS c;"), "{\"c\":3}");
}

#[test]
fn a_paste_without_brackets_loses_no_line() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, CSV);
    terminal.press("SELECT 1111 * 2 AS a;\rSELECT\r1111 * 3 AS b;\rSELECT 1111 * 4 AS c;\r");
    terminal.until_shown("4444");
    assert!(terminal.text().contains("2222") && terminal.text().contains("3333"), "{}", terminal.text());
}

#[test]
fn what_ctrl_c_drops_can_be_recalled() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, CSV);
    terminal.enter("SELECT 1111");
    terminal.discard();
    assert_eq!(terminal.enter(&format!("{UP} * 2 AS n;")), "n\n2222");
}

#[test]
fn a_paste_stops_at_its_first_error_and_says_so() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, CSV);
    let answer = terminal.enter(&paste(&format!("SELECT oops;\r{};\rSELECT 1;", load("'./t'", 1, 3))));
    assert!(answer.ends_with("Skipped 2 statements after it."), "{answer}");
    assert!(!sandbox.path("t").exists());
}

#[test]
fn the_next_shell_recalls_and_searches_whole_statements() {
    let sandbox = Sandbox::new();
    let mut first = Terminal::open(&sandbox, CSV);
    for line in ["SELECT 'needle' AS found;", "SELECT 1111", "* 7 AS n;"] {
        first.enter(line);
    }
    first.signal("KILL");
    first.status();

    let mut terminal = Terminal::open(&sandbox, CSV);
    assert_eq!(terminal.enter(UP), "n\n7777");
    assert_eq!(terminal.enter(&format!("{CTRL_R}need")), "found\nneedle");
}

#[test]
fn the_history_and_the_error_keep_no_secret() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, CSV);
    terminal.enter("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION './t' OPTIONS (");
    let answer = terminal.enter("aws_secret_access_key 'hunter2hunter2' oops);");
    assert!(answer.starts_with("error: ") && !answer.contains("hunter2"), "{answer}");
    terminal.enter("SELECT 1111 * 7 AS n;");

    let history = fs::read_to_string(sandbox.path(".local/share/insert-new/history")).unwrap();
    assert!(history.contains("SELECT 1111 * 7") && !history.contains("hunter2"), "{history}");
}

#[test]
fn leaving_does_not_run_an_unfinished_statement() {
    for keys in [CTRL_D, "\\q\r"] {
        let sandbox = Sandbox::new();
        let mut terminal = Terminal::open(&sandbox, CSV);
        terminal.enter(&load("'./t'", 1, 3));
        terminal.submit(keys);
        assert_eq!(terminal.status(), 0);
        assert!(terminal.text().contains("was not run"));
        assert!(!sandbox.path("t").exists());
    }
}

#[test]
fn redirected_output_holds_only_results() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "--format csv > results.csv");
    terminal.enter("\\timing");
    assert!(terminal.enter(&format!("{};", load("'./t'", 1, 3))).starts_with("Created"));
    let results = fs::read_to_string(sandbox.path("results.csv")).unwrap();
    assert_eq!(results, "inserted,skipped,quarantined,duplicates,version\n3,0,0,0,0\n");
}
