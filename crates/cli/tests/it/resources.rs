//! `--memory-limit`, the spill disk, and limits on address space and open files.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch, StringArray};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::support::{COMMAND, Finished, Process, Sandbox, load, outcome};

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

/// Runs `sql` under a `ulimit` such as `-n 64`.
fn run_capped(sandbox: &Sandbox, cap: &str, memory: &str, sql: &str) -> Finished {
    let mut shell = sandbox.program("sh");
    shell.args(["-c", &format!("ulimit {cap} && exec \"$@\""), "sh", COMMAND]);
    Process::start(shell.args([
        "--format",
        "ndjson",
        "--allow-destructive",
        "--memory-limit",
        memory,
        "-c",
        sql,
    ]))
    .finish()
}

#[test]
fn wide_rows_in_one_row_group_load_and_are_rewritten_within_a_smaller_limit() {
    let sandbox = Sandbox::new();
    let bodies = StringArray::from_iter_values((1..=2000).map(|id| format!("{id:020}").repeat(1000)));
    let ids = Int64Array::from_iter_values(1..=2000);
    let rows =
        RecordBatch::try_from_iter([("id", Arc::new(ids) as _), ("body", Arc::new(bodies) as _)]).unwrap();
    // Without a page index, as PyArrow writes.
    let properties = WriterProperties::builder()
        .set_compression(Compression::UNCOMPRESSED)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    let file = File::create(sandbox.path("in.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();

    let sql = "INSERT NEW INTO './t' KEYS (id) SELECT * FROM 'in.parquet';
               INSERT NEW INTO './p' KEYS (id) PARTITIONED BY (p) SELECT *, id % 3 AS p FROM './t';
               DELETE FROM './t' WHERE id = 2000;
               SELECT count(*) AS n FROM './t' WHERE body = repeat(lpad(id::TEXT, 20, '0'), 1000)";
    let run = sandbox.run(&["--format", "ndjson", "--allow-destructive", "--memory-limit", "32M", "-c", sql]);
    let rows = run.succeeded().rows();
    assert_eq!(rows[..2], [outcome(2000, 0, 0), outcome(2000, 0, 0)]);
    assert_eq!(rows[3]["n"], 1999);
}

#[test]
#[cfg(target_os = "linux")]
fn a_load_runs_in_two_gibibytes_of_address_space() {
    let sandbox = Sandbox::new();
    let sql = "INSERT NEW INTO './t' KEYS (id) PARTITIONED BY (p) \
               SELECT value AS id, value % 200 AS p FROM generate_series(1, 2000)";
    let run = run_capped(&sandbox, "-v 2097152", "256M", &format!("{sql}; {sql}"));
    assert_eq!(run.succeeded().rows(), [outcome(2000, 0, 0), outcome(0, 2000, 0)]);
}

#[test]
fn few_open_files_are_enough_and_too_few_are_named() {
    let sandbox = Sandbox::new();
    let copies = (1..=80)
        .map(|id| format!("COPY (SELECT {id} AS id) TO 'in/{id}.parquet'; {};", load("'./t'", id, id)));
    sandbox.query(&String::from_iter(copies));
    let sql = "INSERT NEW INTO './t' KEYS (id) SELECT * FROM 'in/*.parquet'";
    assert_eq!(
        run_capped(
            &sandbox,
            "-n 64",
            "1G",
            &format!("SET datafusion.execution.target_partitions = 2; {sql}")
        )
        .succeeded()
        .rows(),
        [outcome(0, 80, 79)]
    );

    let runs = Vec::from_iter((10..20).map(|files| run_capped(&sandbox, &format!("-n {files}"), "1G", sql)));
    assert!(runs.iter().any(|run| run.stderr.contains("ulimit -n")), "{runs:?}");
    for run in runs.iter().filter(|run| run.status != Some(0)) {
        assert!(
            run.stderr.to_lowercase().contains("too many open files") && !run.stderr.contains("damaged"),
            "{run:?}"
        );
    }
}
