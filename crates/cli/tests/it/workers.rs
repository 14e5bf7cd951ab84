//! `insert-new worker` and `--workers`, as processes.

use crate::support::{Sandbox, TOKEN, load, outcome};

#[test]
fn standard_input_is_read_by_the_coordinator_and_loaded_by_workers() {
    let sandbox = Sandbox::new().with_token();
    let workers = [sandbox.start_worker(), sandbox.start_worker()];
    let insert = "INSERT NEW INTO './t' KEYS (id) OPTIONS (invalid_rows = 'quarantine', quarantine_table = './q') \
                  SELECT * FROM '-'";
    sandbox.query(&load("'./t'", 1, 1));
    let mut run = sandbox.start_on(&workers, &format!("EXPLAIN {insert}; {insert}"));
    run.send("id\n1\n2\nmany\n3\n");
    let rows = run.finish().succeeded().rows();
    assert!(rows[1]["plan"].as_str().unwrap().contains("OnCoordinatorExec"), "{rows:?}");
    assert_eq!([&rows[2]["inserted"], &rows[2]["skipped"], &rows[2]["quarantined"]], [2, 1, 1]);
    sandbox.assert_keys("'./t'", 3);
}

#[test]
fn a_load_goes_on_without_a_worker_that_hangs_and_fails_without_any() {
    let sandbox = Sandbox::new().with_token();
    let workers = [sandbox.start_worker(), sandbox.start_worker()];
    let impatient = |sql| format!("SET insert_new.worker_timeout = '4s'; {sql}");
    sandbox.query(&load("'./t'", 1, 5));
    let mut endless = sandbox.start_on(&workers[1..], &impatient(load("'./t'", 1, 1 << 60)));
    endless
        .run_until("the run's marker", |_| sandbox.files("t").iter().any(|file| file.ends_with(".pending")));
    workers[1].process.signal("STOP");
    endless.wait().failed(3, &[&format!("worker {}", workers[1].address), "stopped answering"]);

    let mut piped =
        sandbox.start_on(&workers, &impatient("INSERT NEW INTO './t' KEYS (id) SELECT * FROM '-'".into()));
    piped.send("id\n5\n6\n7\n8\n9\n10\n");
    let piped = piped.finish();
    assert_eq!(piped.succeeded().rows(), [outcome(5, 1, 1)]);
    assert!(piped.stderr.contains(&format!("worker {}", workers[1].address)), "{piped:?}");

    workers[1].process.signal("CONT");
    assert_eq!(
        sandbox.start_on(&workers, &load("'./t'", 1, 20)).wait().succeeded().rows(),
        [outcome(10, 10, 2)]
    );
    sandbox.assert_keys("'./t'", 20);
}

#[test]
fn a_coordinator_that_is_killed_commits_nothing_and_its_workers_serve_the_next() {
    let sandbox = Sandbox::new().with_token();
    let workers = [sandbox.start_worker(), sandbox.start_worker()];
    sandbox.query(&load("'./t'", 1, 10));
    sandbox.hold();
    let mut killed = sandbox.start_on(&workers, &load("'./t'", 1, 20));
    killed.run_until("a staged file", |_| sandbox.data_files() > 1);
    drop(killed);
    sandbox.release();
    assert_eq!(
        sandbox.start_on(&workers, &load("'./t'", 1, 20)).wait().succeeded().rows(),
        [outcome(10, 10, 1)]
    );
    sandbox.assert_keys("'./t'", 20);
}

#[test]
fn the_clean_up_after_a_dead_worker_takes_its_drafts_and_spares_what_was_committed() {
    let sandbox = Sandbox::new().with_token();
    let workers = [sandbox.start_worker(), sandbox.start_worker()];
    let load = |last| {
        format!(
            "INSERT NEW INTO './t' KEYS (id) PARTITIONED BY (p) SELECT value AS id, 'a' AS p FROM generate_series(1, {last})"
        )
    };
    sandbox.query(&load(10));
    std::os::unix::fs::symlink("p=a", sandbox.path("t/latest")).unwrap();
    sandbox.hold();
    let before = sandbox.files("t/p=a");
    let mut run = sandbox.start_on(&workers, &load(20));
    let staged = || {
        sandbox.files("t/p=a").into_iter().find(|file| file.ends_with(".parquet") && !before.contains(file))
    };
    run.run_until("a staged file", |_| staged().is_some());
    let draft = format!("t/p=a/{}#1", staged().unwrap().replace("00000", "00001"));
    sandbox.write(&draft, "half a file");
    // Only the first worker writes so few rows, so the second is not missed until the clean-up.
    workers[1].process.signal("KILL");
    sandbox.release();

    assert_eq!(run.wait().succeeded().rows(), [outcome(10, 10, 1)]);
    sandbox.assert_keys("'./t'", 20);
    assert!(!sandbox.path(&draft).exists());
}

#[test]
fn a_worker_ends_cleanly_on_sigterm_and_prints_only_its_address() {
    let sandbox = Sandbox::new().with_token();
    let worker = sandbox.start_worker();
    assert!(worker.address.strip_prefix("127.0.0.1:").unwrap().parse::<u16>().unwrap() > 0);
    worker.process.signal("TERM");
    let ended = worker.process.wait();
    assert_eq!((ended.succeeded().stdout.trim(), ended.stderr.as_str()), (worker.address.as_str(), ""));
}

#[test]
fn wrong_usage_is_refused_before_anything_runs() {
    let without_token = Sandbox::new();
    without_token.run(&["worker", "--listen", "127.0.0.1:0"]).failed(2, &[TOKEN.0]);
    without_token.run(&["--workers", "127.0.0.1:1", "-c", "SELECT 1"]).failed(2, &[TOKEN.0]);
    let always = format!("SET insert_new.distribute = 'always'; {}", load("'./t'", 1, 2));
    without_token.sql(&always).failed(1, &["no workers", "--workers"]);

    let sandbox = Sandbox::new().with_token();
    sandbox.run(&["worker", "--listen", "0.0.0.0:0"]).failed(2, &["--tls-cert", "--no-tls"]);
    sandbox.run(&["worker", "--tls-cert", "a.pem"]).failed(2, &["--tls-key"]);
    sandbox.run(&["worker", "--tls-cert", "a.pem", "--tls-key", "b.pem"]).failed(2, &["cannot read 'a.pem'"]);
    sandbox.run(&["--workers", "somewhere", "-c", "SELECT 1"]).failed(2, &["HOST:PORT"]);
    sandbox.run(&["--no-tls", "-c", "SELECT 1"]).failed(2, &["--workers"]);
    sandbox.run(&["-c", "SELECT 1", "worker"]).failed(2, &["worker"]);
}
