//! Queries: what they read, which version they see, and that pruning never changes a result.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion_insert_new::prelude::*;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use regex::Regex;

use crate::store::Verb;
use crate::world::{TABLE, World, Writer, load, text_of};

async fn query(writer: &Writer, sql: &str) -> String {
    let results =
        writer.context.run_sql(sql).execute().await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    text_of(&results.into_batches().await.unwrap_or_else(|error| panic!("{sql}: {error}")))
}

/// The result of a query on `t`, and how many data files it opened.
async fn files_read(writer: &Writer, sql: &str) -> (String, usize) {
    writer.calls.lock().clear();
    let result = query(writer, &sql.replace("FROM t", &format!("FROM '{TABLE}'"))).await;
    let calls = writer.calls.lock();
    (result, calls.iter().filter(|call| call.path.contains("part-")).map(|call| &call.path).unique().count())
}

#[tokio::test]
async fn every_kind_of_table_is_pruned_by_partition_statistics_and_limit() {
    let kinds = [
        "'owner' = 'us'",
        "'delta.columnMapping.mode' = 'name'",
        "'delta.columnMapping.mode' = 'id'",
        "'delta.enableTypeWidening' = 'true'",
        "'delta.feature.vacuumProtocolCheck' = 'supported'",
    ];
    for properties in kinds {
        let writer = World::default().writer();
        query(&writer, &format!("CREATE TABLE '{TABLE}' (id BIGINT, day DATE) USING DELTA PARTITIONED BY (day) TBLPROPERTIES ({properties})")).await;
        let rows = "SELECT value, DATE '2026-01-01' + CAST(value / 100 AS INT) FROM range(400)";
        query(&writer, &format!("INSERT INTO '{TABLE}' {rows}")).await;

        let cases = [
            ("SELECT count(*) FROM t", "400", 0),
            ("SELECT count(*) FROM t WHERE date_part('day', day) = 2", "100", 0),
            ("SELECT min(id) FROM t WHERE day >= '2026-01-03'", "200", 2),
            ("SELECT day FROM t WHERE id = 150", "2026-01-02", 1),
            ("SELECT count(*) FROM t WHERE id IN (5, 395) OR id > 1000", "2", 2),
            ("SELECT count(id) FROM (SELECT id FROM t LIMIT 7)", "7", 1),
            ("SELECT max(id) FROM t VERSION AS OF 1 WHERE id < 50", "49", 1),
            ("SELECT day FROM t JOIN (VALUES (250)) v (k) ON id = k", "2026-01-03", 1),
        ];
        for (sql, result, files) in cases {
            assert_eq!(files_read(&writer, sql).await, (result.to_owned(), files), "{sql} with {properties}");
        }
    }
}

#[tokio::test]
async fn a_query_skips_row_groups_and_pages() {
    let world = World::default();
    world.run(&format!("INSERT NEW INTO '{TABLE}' (id) KEYS (id) SELECT * FROM range(600000)")).await;
    let plan =
        query(&world.writer(), &format!("EXPLAIN ANALYZE SELECT * FROM '{TABLE}' WHERE id = 300000")).await;
    let metrics = Regex::new(r"DeltaScanExec.*output_rows=([\d.]+) K.*row_groups_read=(\d+)").unwrap();
    let metrics = metrics.captures(&plan).expect(&plan);
    assert!(metrics[1].parse::<f64>().unwrap() < 30.0 && &metrics[2] == "1", "more than one page: {plan}");
}

#[tokio::test]
async fn a_sessions_later_queries_read_only_the_new_part_of_the_log() {
    let world = World::with_table().await;
    let writer = world.writer();
    let count = format!("SELECT count(*) FROM '{TABLE}'");
    assert_eq!(query(&writer, &count).await, "2");
    world.append(&[3]).await;
    writer.calls.lock().clear();
    assert_eq!(query(&writer, &count).await, "3");
    assert_eq!(writer.calls.lock().iter().map(|call| call.verb).collect_vec(), [Verb::List, Verb::Get]);
}

#[tokio::test]
async fn all_references_to_a_table_in_one_statement_see_one_version() {
    let references = [
        "named".to_owned(),
        "renamed".to_owned(),
        "viewed".to_owned(),
        format!("'{TABLE}'"),
        format!("delta.`{TABLE}/`"),
    ];
    for (through_run_sql, references) in [(true, &references[..]), (false, &references[..3])] {
        let world = World::with_table().await;
        let mut writer = world.writer();
        for name in ["named", "renamed"] {
            query(&writer, &format!("CREATE EXTERNAL TABLE {name} STORED AS DELTA LOCATION '{TABLE}'")).await;
        }
        query(&writer, &format!("CREATE VIEW viewed AS SELECT * FROM '{TABLE}'")).await;
        // A rival commits before each look at the log.
        for id in 10..20 {
            writer = writer.before((Verb::List, "_delta_log".into()), async move |world| {
                drop(world.run(&load(&[id], "rival")).await)
            });
        }
        let sql = references.iter().map(|table| format!("SELECT count(*) FROM {table}")).join(" UNION ALL ");
        let counts = match through_run_sql {
            true => query(&writer, &sql).await,
            false => text_of(&writer.context.sql(&sql).await.unwrap().collect().await.unwrap()),
        };
        assert_eq!(counts, vec!["3"; references.len()].join(" "));
    }
}

/// Each column with values at the edges of what statistics keep.
const COLUMNS: [(&str, &str, &[&str]); 9] = [
    ("i", "INT", &["-2147483648", "-1", "0", "7", "2147483647"]),
    ("n", "DECIMAL(30, 2)", &["'-0.01'", "'0.00'", "'9007199254740992.01'", "'9007199254740993.00'"]),
    ("m", "DECIMAL(9, 2)", &["'-0.01'", "'0.10'", "'9999999.99'"]),
    ("f", "DOUBLE", &["'-Infinity'", "'-0.0'", "'0.0'", "'0.1'", "'1e300'", "'NaN'"]),
    ("r", "FLOAT", &["'-1.5'", "'0.1'", "'16777217'", "'NaN'"]),
    (
        "s",
        "STRING",
        &["''", "'a'", "repeat('a', 70) || 'b'", "repeat('a', 70) || 'z'", "'ab'", "'é'", "'🌲'"],
    ),
    ("d", "DATE", &["'1969-12-31'", "'2026-01-01'", "'2026-01-02'"]),
    (
        "at",
        "TIMESTAMP",
        &["'1969-12-31T23:59:59.999999Z'", "'2026-01-01T00:00:00.000001Z'", "'2026-01-01T00:00:00.000999Z'"],
    ),
    ("p", "STRING", &["'x'", "'xy'", "'Zürich'"]),
];

fn value(column: usize, random: &mut StdRng) -> String {
    let (_, data_type, values) = COLUMNS[column];
    let data_type = if data_type == "TIMESTAMP" { "TIMESTAMPTZ" } else { data_type };
    format!("CAST({} AS {data_type})", values.choose(random).unwrap())
}

fn predicate(random: &mut StdRng, depth: usize) -> String {
    let column = random.random_range(0..COLUMNS.len());
    let name = format!("\"{}\"", COLUMNS[column].0);
    match random.random_range(0..if depth == 0 { 8 } else { 12 }) {
        0 => format!("{name} IS {}NULL", ["", "NOT "].choose(random).unwrap()),
        1 => format!(
            "{name} {}IN ({}, {})",
            ["", "NOT "].choose(random).unwrap(),
            value(column, random),
            value(column, random)
        ),
        2 => format!("s LIKE '{}%'", ["a", "aaaa", "é"].choose(random).unwrap()),
        3..8 => format!(
            "{name} {} {}",
            ["=", "<>", "<", "<=", ">", ">="].choose(random).unwrap(),
            value(column, random)
        ),
        8 => format!("NOT ({})", predicate(random, depth - 1)),
        _ => format!(
            "({} {} {})",
            predicate(random, depth - 1),
            ["AND", "OR"].choose(random).unwrap(),
            predicate(random, depth - 1)
        ),
    }
}

#[tokio::test]
async fn pruning_never_changes_a_result() {
    let (world, random) = (World::default(), &mut StdRng::seed_from_u64(14));
    let writer = world.writer();
    query(&writer, "SET TIME ZONE 'UTC'").await;
    let columns = COLUMNS.iter().map(|(name, data_type, _)| format!("\"{name}\" {data_type}")).join(", ");
    query(&writer, &format!("CREATE TABLE '{TABLE}' (id BIGINT, {columns}) USING DELTA PARTITIONED BY (p)"))
        .await;
    for file in 0..12 {
        let mut row = |id| {
            let values = (0..COLUMNS.len())
                .map(|column| if random.random_bool(0.15) { "NULL".into() } else { value(column, random) });
            format!(
                "SELECT {id}, {}",
                values.enumerate().map(|(at, value)| format!("{value} AS c{at}")).join(", ")
            )
        };
        let rows = (0..4).map(|row_number| row(4 * file + row_number)).join(" UNION ALL ");
        query(&writer, &format!("INSERT INTO '{TABLE}' {rows}")).await;
    }
    // The same rows again from delta-rs, whose statistics lose more, with a page for each row.
    let ours = world.query(&format!("SELECT * FROM '{TABLE}'")).await;
    let pages = WriterProperties::builder()
        .set_write_batch_size(1)
        .set_data_page_row_count_limit(1)
        .set_bloom_filter_enabled(true);
    for rows in ours.chunks(4) {
        world
            .delta_rs()
            .await
            .write(rows.to_vec())
            .with_writer_properties(pages.clone().build())
            .await
            .unwrap();
    }
    let all = world.query(&format!("SELECT * FROM '{TABLE}'")).await;
    writer
        .context
        .register_table("unpruned", Arc::new(MemTable::try_new(all[0].schema(), vec![all]).unwrap()))
        .unwrap();

    let (_, all_files) = files_read(&writer, "SELECT id FROM t").await;
    let mut pruned = 0;
    for _ in 0..200 {
        let predicate = predicate(random, 2);
        let (ids, files) =
            files_read(&writer, &format!("SELECT id FROM t WHERE {predicate} ORDER BY 1")).await;
        assert_eq!(
            ids,
            query(&writer, &format!("SELECT id FROM unpruned WHERE {predicate} ORDER BY 1")).await,
            "{predicate}"
        );
        pruned += usize::from(files < all_files);
    }
    assert!(pruned > 100, "only {pruned} of the predicates skipped a file");
}
