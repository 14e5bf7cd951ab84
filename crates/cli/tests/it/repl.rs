//! The interactive shell, on a pseudo-terminal from util-linux's `script`.

use std::fs;

use crate::support::{COMMAND, Finished, Process, Sandbox, load};

const PROMPT: &str = "insert-new> ";
const CONTINUATION: &str = "...> ";
const HISTORY: &str = ".local/share/insert-new/history";
const UP: &str = "\x1b[A";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

/// Typed text is echoed, so the tests wait for results that their statements do not spell.
struct Terminal(Process);

impl Terminal {
    fn open(sandbox: &Sandbox, arguments: &str) -> Self {
        let mut script = sandbox.program("script");
        script.envs([("TERM", "xterm"), ("SHELL", "/bin/sh"), ("COMMAND", COMMAND)]);
        let command = format!("stty cols 200 rows 50; exec \"$COMMAND\" --format csv {arguments}");
        let mut process =
            Process::start(script.args(["--quiet", "--return", "--command", &command, "/dev/null"]));
        process.expect(PROMPT);
        Self(process)
    }

    /// Types `keys`, and waits for each of `answers` in turn.
    #[track_caller]
    fn press(&mut self, keys: &str, answers: &[&str]) {
        self.0.send(keys);
        for answer in answers {
            self.0.expect(answer);
        }
    }

    #[track_caller]
    fn enter(&mut self, line: &str, answers: &[&str]) {
        self.press(&format!("{line}\r"), answers);
    }

    #[track_caller]
    fn leave(mut self, keys: &str) -> Finished {
        self.0.send(keys);
        self.0.wait()
    }
}

#[test]
#[ignore = "needs util-linux's script; run scripts/test-stores.sh"]
fn a_statement_spans_lines_and_an_error_does_not_end_the_shell() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "");
    terminal.enter("SELECT * FROM nowhere;", &["error: ", PROMPT]);
    terminal.enter("INSERT NEW INTO './t' KEYS (id)", &[CONTINUATION]);
    terminal.enter("SELECT 1 AS id;", &["Created the Delta table", "1,0,0,0,0", PROMPT]);
    terminal.leave("\\q\r").succeeded();
    sandbox.assert_keys("'./t'", 1);
}

#[test]
#[ignore = "needs util-linux's script; run scripts/test-stores.sh"]
fn the_next_shell_recalls_a_whole_statement() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "");
    terminal.enter("SELECT 1111", &[CONTINUATION]);
    terminal.enter("* 7 AS n;", &["7777", PROMPT]);
    terminal.leave(CTRL_D).succeeded();

    let mut terminal = Terminal::open(&sandbox, "");
    terminal.press(UP, &["SELECT 1111"]);
    terminal.enter("", &["7777", PROMPT]);
    terminal.leave(CTRL_D).succeeded();
}

#[test]
#[ignore = "needs util-linux's script; run scripts/test-stores.sh"]
fn the_history_keeps_no_secret() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "");
    terminal.enter("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION './t' OPTIONS (", &[CONTINUATION]);
    terminal.enter("aws_secret_access_key 'hunter2hunter2');", &["error: ", PROMPT]);
    terminal.enter("SELECT 1111 * 7 AS n;", &["7777", PROMPT]);
    terminal.leave(CTRL_D).succeeded();

    let history = fs::read_to_string(sandbox.path(HISTORY)).unwrap();
    assert!(history.contains("SELECT 1111 * 7") && !history.contains("hunter2"), "{history}");
}

#[test]
#[ignore = "needs util-linux's script; run scripts/test-stores.sh"]
fn ctrl_c_drops_what_was_typed_or_cancels_what_runs() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "--memory-limit 8M");
    terminal.enter("SELECT 'open", &[CONTINUATION]);
    terminal.press(CTRL_C, &[PROMPT]);

    terminal.enter(&format!("{};", load("'./t'", 1, 1_000_000_000)), &[]);
    terminal.0.run_until("a spill file", |_| !sandbox.files("tmp").is_empty());
    terminal.press(CTRL_C, &["committed nothing", PROMPT]);

    terminal.enter(&format!("{};", load("'./t'", 1, 3)), &["3,0,0,0,0", PROMPT]);
    terminal.leave(CTRL_D).succeeded();
}

#[test]
#[ignore = "needs util-linux's script; run scripts/test-stores.sh"]
fn leaving_does_not_run_an_unfinished_statement() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "");
    terminal.enter(&load("'./t'", 1, 3), &[CONTINUATION]);
    assert!(terminal.leave(CTRL_D).succeeded().stdout.contains("was not run"));
    assert!(!sandbox.path("t").exists());
}

#[test]
#[ignore = "needs util-linux's script; run scripts/test-stores.sh"]
fn redirected_output_holds_only_results() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "> results.csv");
    terminal.enter(&format!("{};", load("'./t'", 1, 3)), &["Created", PROMPT]);
    terminal.leave(CTRL_D).succeeded();
    let results = fs::read_to_string(sandbox.path("results.csv")).unwrap();
    assert_eq!(results, "inserted,skipped,quarantined,duplicates,version\n3,0,0,0,0\n");
}
