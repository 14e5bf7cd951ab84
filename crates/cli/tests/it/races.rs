//! Processes that load overlapping keys at once.

use crate::support::{Process, Sandbox, load, outcome};

/// Sixteen writers load 1,000 keys each into `table`, half of them shared with each neighbour.
/// `present` of those keys are stored beforehand.
pub fn race(sandbox: &Sandbox, table: &str, present: u64) {
    const WRITERS: u64 = 16;
    const KEYS: u64 = 500 * (WRITERS + 1);
    if present > 0 {
        assert_eq!(sandbox.query(&load(table, 1, present)), [outcome(present, 0, 0)]);
    }

    // All are up before any loads, or the first would be done before the last had started.
    let mut writers: Vec<Process> = (0..WRITERS).map(|_| sandbox.start(&["--format", "ndjson"])).collect();
    for writer in &mut writers {
        writer.send("SELECT 1 AS ready;\n");
        writer.expect("ready");
    }
    for (first, writer) in (1..).step_by(500).zip(&mut writers) {
        writer.send(format!("{};\n", load(table, first, first + 999)));
    }

    let (mut inserted, mut versions, mut creators) = (0, Vec::new(), 0);
    for run in writers.into_iter().map(Process::finish) {
        let result = &run.succeeded().rows()[1];
        let count = |column: &str| result[column].as_u64().unwrap();
        assert_eq!(count("inserted") + count("skipped"), 1000, "{result}");
        inserted += count("inserted");
        versions.extend((count("inserted") > 0).then(|| count("version")));
        creators += run.stderr.matches("Created").count();
    }
    assert_eq!(present + inserted, KEYS);
    assert_eq!(creators, usize::from(present == 0));
    versions.sort();
    assert_eq!(versions, Vec::from_iter((u64::from(present > 0)..).take(versions.len())));
    sandbox.assert_keys(table, KEYS);
}

/// Losers rewrite their files, and must remove the ones that they gave up.
fn assert_no_stray_files(sandbox: &Sandbox) {
    let (log, data): (Vec<_>, Vec<_>) =
        sandbox.files("t").into_iter().partition(|file| file.starts_with("_delta_log/"));
    assert!(log.iter().all(|file| file.ends_with(".json")), "{log:?}");
    let read = |file: &String| std::fs::read_to_string(sandbox.path("t").join(file)).unwrap();
    let entries: String = log.iter().map(read).collect();
    assert_eq!(Vec::from_iter(data.iter().filter(|file| !entries.contains(*file))), [""; 0]);
}

#[test]
fn sixteen_first_runs_all_succeed_and_store_each_key_once() {
    let sandbox = Sandbox::new();
    race(&sandbox, "'./t'", 0);
    assert_no_stray_files(&sandbox);
}

#[test]
fn sixteen_writers_to_an_existing_table_all_succeed_and_store_each_key_once() {
    let sandbox = Sandbox::new();
    race(&sandbox, "'./t'", 100);
    assert_no_stray_files(&sandbox);
}
