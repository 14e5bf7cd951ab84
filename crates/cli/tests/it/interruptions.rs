//! Signals, kills and rivals that arrive while a statement runs.

use crate::support::{Sandbox, load, outcome};

const SIGNALS: [(&str, i32); 2] = [("INT", 130), ("TERM", 143)];

#[test]
fn a_signal_removes_staged_files_and_stops_the_script() {
    for (signal, status) in SIGNALS {
        let sandbox = Sandbox::new();
        sandbox.sql(&load("'./t'", 1, 10)).succeeded();
        let before = sandbox.files("t");

        let process = sandbox.start_held(&format!("{}; SELECT 'next'", load("'./t'", 1, 20)));
        process.signal(signal);
        assert_eq!(process.wait().failed(status, &["committed nothing"]).stdout, "");
        sandbox.release();
        assert_eq!(sandbox.files("t"), before);
    }
}

#[test]
fn a_signal_during_a_first_run_leaves_no_file() {
    for (signal, status) in SIGNALS {
        let sandbox = Sandbox::new();
        let process = sandbox.start_held(&load("'./t'", 1, 20));
        process.signal(signal);
        process.wait().failed(status, &["committed nothing"]);
        sandbox.release();
        assert_eq!(sandbox.files("t"), [""; 0]);
    }
}

#[test]
fn a_signal_during_the_query_removes_spill_files() {
    for (signal, status) in SIGNALS {
        let sandbox = Sandbox::new();
        let mut process = sandbox.start(&["--memory-limit", "8M", "-c", &load("'./t'", 1, 1_000_000_000)]);
        process.run_until("a spill file", |_| !sandbox.files("tmp").is_empty());
        process.signal(signal);
        process.wait().failed(status, &["committed nothing"]);
        assert_eq!([sandbox.files("t"), sandbox.files("tmp")].concat(), [""; 0]);
    }
}

#[test]
fn a_signal_ends_a_shell_that_waits_for_input() {
    for (signal, status) in SIGNALS {
        let sandbox = Sandbox::new();
        let mut shell = sandbox.start(&[]);
        shell.send("SELECT 'ready' AS state;\n");
        shell.expect("ready");
        shell.signal(signal);
        shell.wait().failed(status, &[]);
    }
}

#[test]
fn a_rerun_completes_a_killed_first_run() {
    let sandbox = Sandbox::new();
    let process = sandbox.start_held(&load("'./t'", 1, 20));
    process.signal("KILL");
    assert_eq!(process.wait().status, None);
    sandbox.release();

    assert_eq!(sandbox.query(&load("'./t'", 1, 20)), [outcome(20, 0, 0)]);
    sandbox.assert_keys("'./t'", 20);
}

#[test]
fn a_kill_leaves_the_table_as_it_was_and_a_rerun_completes_the_load() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./t'", 1, 10)).succeeded();
    let process = sandbox.start_held(&load("'./t'", 1, 30));
    process.signal("KILL");
    assert_eq!(process.wait().status, None);
    sandbox.release();
    sandbox.assert_keys("'./t'", 10);

    assert_eq!(sandbox.query(&load("'./t'", 1, 30)), [outcome(20, 10, 1)]);
    sandbox.assert_keys("'./t'", 30);
}

#[test]
fn losing_a_race_under_concurrency_reject_exits_3() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./t'", 1, 10)).succeeded();
    let loser =
        sandbox.start_held(&format!("SET insert_new.concurrency = 'reject'; {}", load("'./t'", 11, 30)));
    loser.signal("STOP");
    sandbox.release();
    assert_eq!(sandbox.query(&load("'./t'", 11, 20)), [outcome(10, 0, 1)]);
    loser.signal("CONT");

    loser.wait().failed(3, &["concurrency"]);
    sandbox.assert_keys("'./t'", 20);
}

#[test]
fn sigterm_does_not_wait_for_a_reader_that_has_stopped() {
    use std::io::Read;
    use std::process::Stdio;

    let sandbox = Sandbox::new();
    let mut command = sandbox.program(env!("CARGO_BIN_EXE_insert-new"));
    // One row that is larger than any pipe, so that the first write is the one that sticks.
    command.args(["--format", "ndjson", "-c", "SELECT repeat('x', 5000000) AS x"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert!(
        sandbox.program("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap().success()
    );
    assert_eq!(child.wait().unwrap().code(), Some(143));
}
