//! Exit statuses, and errors that say where and why.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use crate::support::{COMMAND, Finished, Process, Sandbox, load};

#[test]
fn wrong_usage_exits_2_and_runs_nothing() {
    let cases: [(&[&str], &str); 7] = [
        (&["--frobnicate"], "--frobnicate"),
        (&["--format", "xml"], "ndjson"),
        (&["--memory-limit", "lots"], "512M"),
        (&["--param", "day"], "NAME=VALUE"),
        (&["--param", "a=1", "--param", "a=2"], "twice"),
        (&["--allow-destructive=everything"], "vacuum"),
        (&["-f", "tmp"], "cannot read tmp"),
    ];
    let sandbox = Sandbox::new();
    for (arguments, hint) in cases {
        let run = sandbox.run(&[&["-c", "SELECT 1"], arguments].concat());
        assert_eq!(run.failed(2, &[hint]).stdout, "");
    }
}

#[test]
fn help_and_version_go_to_standard_output() {
    let sandbox = Sandbox::new();
    assert!(sandbox.run(&["--help"]).succeeded().stdout.contains("Exit status"));
    assert!(sandbox.run(&["--version"]).succeeded().stdout.starts_with("insert-new "));
}

#[test]
fn bash_completes_flags_and_their_values() {
    let sandbox = Sandbox::new();
    sandbox.write("complete.bash", &sandbox.run(&["--completions", "bash"]).succeeded().stdout);
    let ask = r#". ./complete.bash; read -r -a spec < <(complete -p insert-new); COMP_WORDS=(insert-new "$@");
        COMP_CWORD=$#; "${spec[-2]}" insert-new "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (words, expected) in [(&["--ware"][..], "--warehouse\n"), (&["--format", "nd"], "ndjson\n")] {
        let bash = Process::start(sandbox.program("bash").args(["-c", ask, "bash"]).args(words)).finish();
        assert_eq!(bash.succeeded().stdout, expected);
    }
    assert!(sandbox.run(&["--completions", "zsh"]).succeeded().stdout.starts_with("#compdef insert-new"));
}

#[test]
fn a_query_that_fails_half_way_exits_1_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./t'", 1, 2)).succeeded();
    let before = sandbox.files("t");
    let query = "SELECT value + 1 / (value - 30000) AS id FROM generate_series(1, 50000)";
    sandbox.sql(&format!("INSERT NEW INTO './t' KEYS (id) {query}")).failed(1, &["zero"]);
    assert_eq!(sandbox.files("t"), before);
}

#[test]
fn a_syntax_error_shows_its_place_in_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("load.sql", "-- Daily.\nSELECT 1;\n\nINSERT NEW INTO './t'\n  KEYS id SELECT 1;\n");
    let run = sandbox.run(&["-f", "load.sql"]);
    let expected = [
        "error: load.sql: syntax error at line 5, column 8: expected (, found id",
        "    KEYS id SELECT 1",
        "         ^",
    ];
    assert_eq!(Vec::from_iter(run.failed(1, &[]).stderr.lines()), expected);
}

#[test]
fn a_syntax_error_counts_characters_from_the_start_of_the_line() {
    let run = Sandbox::new().sql("SELECT 'é'; INSERT NEW INTO t KEYS id SELECT 1");
    run.failed(1, &["line 1, column 36"]);
}

#[test]
fn an_open_quote_or_comment_is_a_syntax_error() {
    let sandbox = Sandbox::new();
    sandbox.sql("SELECT 1;\nSELECT 'open; SELECT 2;").failed(1, &["syntax error at line 2, column 8"]);
    sandbox.sql("SELECT 1;\n/* open; SELECT 2;").failed(1, &["syntax error at line 2"]);
}

#[test]
fn a_syntax_error_does_not_echo_a_secret() {
    let options = "OPTIONS (aws_secret_access_key 'hunter2hunter2' aws_region 'eu-north-1')";
    let run =
        Sandbox::new().sql(&format!("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION './t' {options}"));
    assert!(!run.failed(1, &["syntax error"]).stderr.contains("hunter2"), "{run:?}");
}

#[test]
fn a_syntax_error_does_not_quote_a_secret_as_the_token_found() {
    let options = "OPTIONS (aws_region aws_secret_access_key 'hunter2hunter2')";
    let run =
        Sandbox::new().sql(&format!("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION './t' {options}"));
    assert!(!run.failed(1, &["syntax error"]).stderr.contains("hunter2"), "{run:?}");
}

#[test]
fn a_read_only_folder_exits_1_and_names_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./lake/old'", 1, 2)).succeeded();
    let before = sandbox.files("lake");
    let chmod =
        |mode| assert!(sandbox.program("chmod").args(["-R", mode, "lake"]).status().unwrap().success());

    chmod("a=rX");
    let writes = ["'./lake/old'", "'./lake/new'"].map(|table| run_unprivileged(&sandbox, &load(table, 1, 3)));
    let rerun = run_unprivileged(&sandbox, &load("'./lake/old'", 1, 2));
    chmod("u+w");

    for write in writes {
        write.failed(1, &["lake", "Permission denied", "permissions"]);
    }
    // It has nothing to add, so it has no need to write.
    rerun.succeeded();
    assert_eq!(sandbox.files("lake"), before);
}

/// Permissions do not bind root, so root runs the command as nobody.
fn run_unprivileged(sandbox: &Sandbox, sql: &str) -> Finished {
    const NOBODY: u32 = 65534;
    if fs::metadata(sandbox.path("")).unwrap().uid() != 0 {
        return sandbox.sql(sql);
    }
    // The build folder may be closed to others. `cp`, since a file that this process had open for
    // writing could be inherited by another test's child, and then cannot be executed.
    let reachable = sandbox.path("insert-new");
    if !reachable.exists() && fs::hard_link(COMMAND, &reachable).is_err() {
        assert!(sandbox.program("cp").arg(COMMAND).arg(&reachable).status().unwrap().success());
    }
    fs::set_permissions(sandbox.path(""), Permissions::from_mode(0o755)).unwrap();
    Process::start(sandbox.program(reachable).uid(NOBODY).gid(NOBODY).args(["-c", sql])).finish()
}
