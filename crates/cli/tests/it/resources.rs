//! `--memory-limit` and the spill disk.

use crate::support::{Finished, Sandbox, outcome};

/// About 10 MB, so it spills under a limit of 8M.
const LOAD: &str = "INSERT NEW INTO './t' KEYS (id) \
                    SELECT value AS id, md5(value::text) AS hash FROM generate_series(1, 200000)";

fn load_within(sandbox: &Sandbox, limit: &str, settings: &str) -> Finished {
    sandbox.run(&["--format", "ndjson", "--memory-limit", limit, "-c", settings, "-c", LOAD])
}

#[track_caller]
fn assert_nothing_left(sandbox: &Sandbox) {
    assert_eq!([sandbox.files("t"), sandbox.files("tmp")].concat(), [""; 0]);
}

#[test]
fn a_batch_beyond_the_limit_loads_and_removes_its_spill_files() {
    let sandbox = Sandbox::new();
    assert_eq!(load_within(&sandbox, "8M", "").succeeded().rows(), [outcome(200_000, 0, 0)]);
    assert_eq!(load_within(&sandbox, "8M", "").succeeded().rows(), [outcome(0, 200_000, 0)]);
    assert_eq!(sandbox.files("tmp"), [""; 0]);
}

#[test]
fn a_limit_too_small_to_work_in_names_the_flag() {
    let sandbox = Sandbox::new();
    load_within(&sandbox, "1K", "").failed(1, &["out of memory", "--memory-limit"]);
    assert_nothing_left(&sandbox);
}

#[test]
fn a_full_spill_disk_names_the_settings() {
    let sandbox = Sandbox::new();
    let run = load_within(&sandbox, "8M", "SET datafusion.runtime.max_temp_directory_size = '100K'");
    run.failed(1, &["cannot spill", "datafusion.runtime.max_temp_directory_size", "--memory-limit"]);
    assert_nothing_left(&sandbox);
}

#[test]
fn a_missing_spill_folder_names_the_settings() {
    let sandbox = Sandbox::new();
    std::fs::remove_dir(sandbox.path("tmp")).unwrap();
    load_within(&sandbox, "8M", "").failed(1, &["cannot spill", "TMPDIR"]);
    assert_nothing_left(&sandbox);
}
