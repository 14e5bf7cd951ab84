//! Statements that take a while: the progress bar, Ctrl-C and SIGTERM.

use crate::support::{Sandbox, Terminal, load};

const CTRL_C: &str = "\x03";

#[test]
fn ctrl_c_drops_what_was_typed_or_cancels_what_runs_and_keeps_the_session() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "--format csv --memory-limit 8M");
    terminal.enter("CREATE VIEW kept AS SELECT 1 AS id;");
    terminal.enter("SELECT 'open");
    terminal.discard();

    terminal.submit(&format!("{};\r", load("'./t'", 1, 1_000_000_000)));
    terminal.until("a spill file", |_| !sandbox.files("tmp").is_empty());
    terminal.until_shown("░");
    terminal.press(CTRL_C);
    assert_eq!(terminal.answer(), "Cancelled; the statement committed nothing.");
    assert_eq!(sandbox.files("t"), [""; 0]);
    // An aborted task lets go of its spill file when it next yields, which may be after the prompt.
    terminal.until("the spill files to go", |_| sandbox.files("tmp").is_empty());

    assert!(terminal.enter("INSERT NEW INTO './t' KEYS (id) SELECT * FROM kept;").ends_with("1,0,0,0,0"));
}

#[test]
fn ctrl_c_after_the_commit_names_the_version() {
    let sandbox = Sandbox::new();
    assert!(sandbox.program("mkfifo").arg("pipe").status().unwrap().success());
    // The rows are far more than the pipe holds, so the statement cannot end until they are read.
    let mut terminal = Terminal::start(&sandbox, "--format csv > pipe");
    let mut pipe = std::fs::File::open(sandbox.path("pipe")).unwrap();
    terminal.answer();
    terminal.submit(&format!("{} RETURNING id, repeat('x', 4000);\r", load("'./t'", 1, 50_000)));
    terminal.until_shown("Created the Delta table");
    terminal.press(CTRL_C);
    // The bar may erase the echo from the screen.
    terminal.until("the echo", |terminal| terminal.bytes().contains("^C"));
    std::thread::spawn(move || std::io::copy(&mut pipe, &mut std::io::sink()));
    assert!(terminal.answer().ends_with("Interrupted after the statement committed version 0."));
    sandbox.assert_keys("'./t'", 50_000);
}

#[test]
fn a_slow_statement_shows_progress_on_a_terminal_only_and_erases_it() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./t'", 1, 10)).succeeded();
    // It starts first, so it has run for longer by the time that the other shows a bar.
    let piped = sandbox.start_held(&load("'./t'", 11, 20));
    let mut terminal = Terminal::open(&sandbox, "--format csv");
    terminal.submit(&format!("{};\r", load("'./t'", 21, 1020)));
    terminal.until("a bar", |terminal| {
        terminal.text().contains('█') && terminal.text().contains("1,000 rows read")
    });
    sandbox.release();

    assert!(terminal.answer().starts_with("inserted,"));
    assert!(!terminal.text().contains(['█', '░']));
    assert_eq!(piped.wait().succeeded().stderr, "");
}

#[test]
fn sigterm_cleans_up_a_running_statement_and_ends_the_shell() {
    let sandbox = Sandbox::new();
    sandbox.hold();
    let mut terminal = Terminal::open(&sandbox, "");
    terminal.submit(&format!("{};\r", load("'./t'", 1, 20)));
    terminal.until("a staged file", |_| sandbox.data_files() > 0);
    terminal.signal("TERM");
    assert_eq!(terminal.status(), 143);
    assert!(terminal.text().contains("committed nothing"));
    sandbox.release();
    assert_eq!(sandbox.files("t"), [""; 0]);
}

#[test]
fn sigterm_at_the_prompt_restores_the_terminal_and_leaves_no_spill_folder() {
    let sandbox = Sandbox::new();
    let folders = || std::fs::read_dir(sandbox.path("tmp")).unwrap().count();
    let mut terminal = Terminal::open(&sandbox, "--memory-limit 8M");
    terminal.enter("INSERT NEW INTO './t' KEYS (id) SELECT value id, repeat('x', 100) x FROM range(100000);");
    assert!(!terminal.is_cooked() && terminal.screen().bracketed_paste() && folders() == 1);
    terminal.signal("TERM");
    assert_eq!(terminal.status(), 143);
    assert!(terminal.is_cooked() && !terminal.screen().bracketed_paste());
    assert_eq!(folders(), 0);
}
