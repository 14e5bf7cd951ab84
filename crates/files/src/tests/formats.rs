//! The rules that hold for every format.

use arrow::array::RecordBatch;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use super::expect;

const EXTENSIONS: [&str; 5] = ["csv", "jsonl", "parquet", "arrow", "arrows"];

pub async fn rows(sql: &str) -> RecordBatch {
    let batches = SessionContext::new().sql(sql).await.unwrap().collect().await.unwrap();
    arrow::compute::concat_batches(&batches[0].schema(), &batches).unwrap()
}

pub fn encode(rows: &RecordBatch, extension: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    match extension {
        "csv" => arrow::csv::Writer::new(&mut bytes).write(rows).unwrap(),
        "jsonl" => arrow::json::LineDelimitedWriter::new(&mut bytes).write(rows).unwrap(),
        "parquet" => {
            let mut writer = ArrowWriter::try_new(&mut bytes, rows.schema(), None).unwrap();
            writer.write(rows).unwrap();
            writer.close().unwrap();
        }
        "arrow" => {
            let mut writer = FileWriter::try_new(&mut bytes, &rows.schema()).unwrap();
            writer.write(rows).and_then(|()| writer.finish()).unwrap();
        }
        _ => {
            let mut writer = StreamWriter::try_new(&mut bytes, &rows.schema()).unwrap();
            writer.write(rows).and_then(|()| writer.finish()).unwrap();
        }
    }
    bytes
}

/// Each file is the rows of a query, or else that text. `EXT` and `READ` stand for the extension and the function.
async fn in_every_format(files: &[(&str, &str)], sql: &str, expected: &str) {
    for extension in EXTENSIONS {
        let function = format!("read_{}", extension.replace("jsonl", "json").replace("arrows", "arrow"));
        let spelt = |text: &str| text.replace("EXT", extension).replace("READ", &function);
        let mut written = Vec::new();
        for (name, content) in files {
            let bytes = if content.starts_with("SELECT") {
                encode(&rows(content).await, extension)
            } else {
                content.bytes().collect_vec()
            };
            written.push((spelt(name), bytes));
        }
        expect(&written, &spelt(sql), &spelt(expected)).await;
    }
}

const LOAD: &str =
    "INSERT NEW INTO '{}/t' KEYS (id) SELECT * FROM '{}/in/';; SELECT * FROM '{}/t' ORDER BY id";

#[tokio::test]
async fn a_key_that_one_file_lacks_is_an_error() {
    let files = [("in/1.EXT", "SELECT 1 AS id, 10 AS fee"), ("in/2.EXT", "SELECT 20 AS fee")];
    in_every_format(&files, LOAD, "!2.EXT..no column id, which is a key").await;
    in_every_format(&files, &LOAD.replacen('*', "id + 1 AS id", 1), "!2.EXT..no column id, which is a key")
        .await;
    in_every_format(&files, &LOAD.replacen('*', "coalesce(id, fee) AS id", 1), "id BIGINT | 1 | 20").await;
}

#[tokio::test]
async fn columns_go_by_name_in_any_order_and_letter_case() {
    let files = [
        ("in/1.EXT", "SELECT 1 AS id, 10 AS fee"),
        ("in/2.EXT", r#"SELECT 20 AS "Fee", 2 AS "ID""#),
        ("in/3.EXT", "SELECT 3 AS id"),
    ];
    in_every_format(&files, LOAD, "id BIGINT, fee BIGINT | 1, 10 | 2, 20 | 3, ∅").await;
}

#[tokio::test]
async fn types_that_drift_are_united() {
    let files = [
        ("in/1.EXT", "SELECT 1::int AS id, 2 AS fee, DATE '2026-03-01' AS at, 7 AS code"),
        (
            "in/2.EXT",
            "SELECT 1099511627776 AS id, 2.5 AS fee, TIMESTAMP '2026-03-02 10:00:00' AS at, 'x' AS code",
        ),
    ];
    let expected = "id BIGINT, fee DOUBLE, at TIMESTAMP, code STRING | 1, 2.0, 2026-03-01T00:00:00, 7 \
                    | 1099511627776, 2.5, 2026-03-02T10:00:00, x";
    in_every_format(&files, LOAD, expected).await;
}

#[tokio::test]
async fn the_target_types_a_column_on_which_the_files_differ() {
    let files = [("in/1.EXT", "SELECT 9007199254740993 AS id"), ("in/2.EXT", "SELECT 2.0 AS id")];
    let sql = format!("INSERT NEW INTO '{{}}/t' (id) KEYS (id) VALUES (1);; {LOAD}");
    in_every_format(&files, &sql, "id BIGINT | 1 | 2 | 9007199254740993").await;
}

#[tokio::test]
async fn a_folder_name_is_decoded_before_it_is_filtered() {
    let files = [
        ("in/team=R%26D/a.EXT", "SELECT 1 AS id"),
        ("in/team=other/a.EXT", "SELECT 2 AS id"),
        ("in/team=__HIVE_DEFAULT_PARTITION__/a.EXT", "SELECT 3 AS id"),
    ];
    let sql = "SELECT * FROM '{}/in/' WHERE team = 'R&D' OR team IS NULL ORDER BY id";
    in_every_format(&files, sql, "id BIGINT, team STRING | 1, R&D | 3, ∅").await;
}

#[tokio::test]
async fn a_folder_column_may_be_in_the_files_too() {
    let files =
        [("in/year=2025/a.EXT", "SELECT 1 AS id, 2025 AS year"), ("in/year=2026/a.EXT", "SELECT 2 AS id")];
    in_every_format(&files, LOAD, "id BIGINT, year BIGINT | 1, 2025 | 2, 2026").await;
}

#[tokio::test]
async fn patterns_reach_subfolders_and_pass_over_hidden_files() {
    let files = [("in/2026/a.EXT", "SELECT 1 AS id"), ("in/2026/._a.EXT", "x"), ("in/_temporary/b.EXT", "x")];
    for source in ["'{}/in/*/*.EXT'", "READ('{}/in/2026/*')", "'{}/in/2026'"] {
        in_every_format(&files, &format!("SELECT * FROM {source}"), "id BIGINT | 1").await;
    }
}

#[tokio::test]
async fn a_file_without_an_extension_is_known_by_its_content() {
    let files = [("in/20260301_0001_abc", "SELECT 1 AS id"), ("in/export.0002", "SELECT 2 AS id")];
    in_every_format(&files, LOAD, "id BIGINT | 1 | 2").await;
}

#[tokio::test]
async fn a_broken_file_is_named() {
    let files = [("in/1.EXT", "SELECT 1 AS id"), ("in/2.EXT", "<html>\nToo many requests\n</html>")];
    in_every_format(&files, LOAD, "!in/2.EXT").await;
}

#[tokio::test]
async fn an_empty_file_adds_nothing() {
    in_every_format(&[("in/1.EXT", ""), ("in/2.EXT", "SELECT 1 AS id")], LOAD, "id BIGINT | 1").await;
}

#[tokio::test]
async fn options_add_the_file_and_declare_types() {
    let files = [("a.EXT", "SELECT 1 AS id")];
    let sql = "SELECT * FROM READ('{}/a.EXT', file_column => 'file', types => 'id DECIMAL(4, 1)')";
    in_every_format(&files, sql, "id DECIMAL(4, 1), file STRING | 1.0, /a.EXT").await;
    in_every_format(&files, "SELECT * FROM READ('{}/a.EXT', colour => 1)", "!READ has no option colour")
        .await;
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_named_or_set_aside_whole() {
    let files = [("a.EXT", "SELECT * FROM (VALUES ('1', 'ash'), ('x', 'birch')) v (id, name)")];
    let query = "SELECT id FROM READ('{}/a.EXT', types => 'id INT')";
    in_every_format(&files, query, "!a.EXT..column id takes only values that fit INT: 'x'").await;
    let sql = format!(
        "INSERT NEW INTO '{{}}/t' KEYS (id) OPTIONS (invalid_rows = 'quarantine', quarantine_table = '{{}}/q') {query};; \
         SELECT (SELECT count(*) FROM '{{}}/t') AS kept, \"row\" FROM '{{}}/q'"
    );
    in_every_format(&files, &sql, r#"kept BIGINT, row STRING | 1, {"id":"x","name":"birch"}"#).await;
}

#[tokio::test]
async fn an_unquoted_name_finds_a_mixed_case_column() {
    let files = [("a.EXT", r#"SELECT 7 AS "OrderId""#)];
    in_every_format(&files, "SELECT OrderId + 1 AS n FROM '{}/a.EXT' WHERE orderid = 7", "n BIGINT | 8")
        .await;
}

#[tokio::test]
async fn a_load_keeps_the_order_of_the_files() {
    let files = (0..40).map(|n| (format!("in/{n:02}.EXT"), format!("SELECT {n} AS id"))).collect_vec();
    let files = files.iter().map(|(name, rows)| (name.as_str(), rows.as_str())).collect_vec();
    in_every_format(
        &files,
        LOAD.trim_end_matches(" ORDER BY id"),
        &format!("id BIGINT | {}", (0..40).join(" | ")),
    )
    .await;
}
