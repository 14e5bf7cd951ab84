//! Queries of many shapes must give workers the rows that they give locally.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::world::{T, World, rows};

const SETUP: [&str; 11] = [
    "CREATE EXTERNAL TABLE sorted STORED AS PARQUET LOCATION 'mem://lake/sorted.parquet'",
    "CREATE EXTERNAL TABLE lines STORED AS JSON LOCATION 'mem://lake/j/'",
    "CREATE EXTERNAL TABLE quoted STORED AS CSV LOCATION 'mem://lake/quoted.csv' OPTIONS (format.newlines_in_values true)",
    "CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION 'mem://lake/p/'",
    "CREATE EXTERNAL TABLE one STORED AS PARQUET LOCATION 'mem://lake/one.parquet'",
    "CREATE EXTERNAL TABLE hive STORED AS PARQUET PARTITIONED BY (g) LOCATION 'mem://lake/hive/'",
    "CREATE EXTERNAL TABLE packed STORED AS CSV LOCATION 'mem://lake/packed.csv.gz' OPTIONS (format.compression 'gzip')",
    "CREATE EXTERNAL TABLE d STORED AS DELTA LOCATION 'mem://lake/d'",
    "CREATE VIEW c AS SELECT * FROM 'mem://lake/c'",
    "CREATE VIEW j AS SELECT * FROM read_json('mem://lake/j', file_column => 'file')",
    "CREATE TABLE m AS SELECT value AS g, 'g' || value AS name FROM generate_series(0, 5)",
];

async fn world(workers: usize, settings: &[&str]) -> World {
    let world = World::new(workers).await;
    let series = |first, last| {
        format!("SELECT value AS id, value % 7 AS g, 'n' || value AS s FROM generate_series({first}, {last})")
    };
    let groups = "OPTIONS (format.max_row_group_size 100)";
    let mut writes = vec![
        format!("COPY ({} ORDER BY g, id) TO 'mem://lake/sorted.parquet' {groups}", series(1, 20_000)),
        format!(
            "COPY (SELECT id, repeat(s || chr(10), 9) AS s FROM ({})) TO 'mem://lake/quoted.csv'",
            series(1, 1000)
        ),
        format!("COPY ({}) TO 'mem://lake/one.parquet' {groups}", series(1, 1000)),
        format!("COPY ({}) TO 'mem://lake/hive/' STORED AS PARQUET PARTITIONED BY (g)", series(1, 1000)),
        format!(
            "COPY ({}) TO 'mem://lake/packed.csv.gz' STORED AS CSV OPTIONS (format.compression 'gzip')",
            series(1, 1000)
        ),
    ];
    for file in 0..3 {
        let part = series(file * 1000 + 1, file * 1000 + 1000);
        writes.extend([
            format!("COPY ({part}) TO 'mem://lake/p/{file}.parquet' {groups}"),
            format!("COPY ({part}) TO 'mem://lake/c/day={file}/0.csv'"),
            format!("COPY (SELECT id, named_struct('g', g, 'all', [s]) AS o FROM ({part})) TO 'mem://lake/j/{file}.json'"),
            format!("INSERT NEW INTO 'mem://lake/d' KEYS (id) PARTITIONED BY (s2) SELECT *, 'p' || (g % 2) AS s2 FROM ({part})"),
        ]);
    }
    for sql in writes {
        rows(&world.alone, &sql).await;
    }
    for session in [&world.alone, &world.coordinator] {
        for name in ["own_function", "upper"] {
            let constant =
                Arc::new(|_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::from("ours"))));
            session.register_udf(create_udf(
                name,
                vec![DataType::Utf8View],
                DataType::Utf8,
                Volatility::Immutable,
                constant,
            ));
        }
        for sql in settings.iter().chain(&SETUP) {
            rows(session, sql).await;
        }
    }
    world
}

/// Each with how many parts of it stay on the coordinator. Each has a column `id`.
const QUERIES: &[(&str, usize)] = &[
    ("SELECT * FROM p WHERE id % 3 = 0 AND id > 250", 0),
    ("SELECT * FROM one", 0),
    ("SELECT 1 AS id FROM generate_series(1, 3)", 1),
    ("SELECT id FROM one, range(2)", 1),
    ("SELECT count(*) AS id FROM generate_series(1, 3) WHERE random() < 2", 1),
    ("SELECT * FROM hive WHERE g <> '3'", 0),
    ("SELECT * FROM packed", 1),
    ("SELECT * FROM lines", 1),
    ("SELECT * FROM quoted", 0),
    ("SELECT * FROM 'mem://lake/packed.csv.gz'", 0),
    ("SELECT * FROM c", 0),
    ("SELECT * FROM j", 0),
    ("SELECT * FROM d", 0),
    ("SELECT id, s2 FROM d WHERE s2 = 'p1' AND id > 1500", 0),
    ("SELECT * FROM d VERSION AS OF 1 WHERE s2 = 'p0'", 0),
    ("SELECT g AS id, sum(id) AS total, count(DISTINCT s) AS n FROM p GROUP BY g", 0),
    ("SELECT g AS id, sum(id) AS total FROM one GROUP BY g", 0),
    ("SELECT sum(id) AS id, median(g) AS m FROM c", 0),
    ("SELECT DISTINCT g AS id FROM d", 0),
    ("SELECT id, row_number() OVER (ORDER BY id DESC) AS place FROM one", 0),
    ("SELECT id, lag(s) OVER (PARTITION BY g ORDER BY id) AS before FROM p", 0),
    ("SELECT id, count(*) FILTER (WHERE g = 1) OVER (PARTITION BY id % 14) AS n FROM p", 1),
    ("SELECT id, lag(nullif(g, 3)) IGNORE NULLS OVER (ORDER BY id) AS n FROM p", 1),
    ("SELECT id, lag(id) OVER (ORDER BY id) AS a, row_number() OVER (ORDER BY id DESC) AS b FROM one", 1),
    ("SELECT id, sum(id) OVER (PARTITION BY g, id % 5 ORDER BY id) AS n FROM p WHERE g = 1", 0),
    ("SELECT id, sum(id) OVER (PARTITION BY g, s) AS n FROM c WHERE g = 1", 0),
    ("SELECT id, count(*) AS n FROM p WHERE g = 1 GROUP BY g, id", 0),
    ("SELECT id, rank() OVER (PARTITION BY id ORDER BY g) AS n FROM one", 0),
    (
        "SELECT g AS id, array_agg(s ORDER BY id DESC) AS a, first_value(s ORDER BY id) AS b FROM one GROUP BY g",
        0,
    ),
    ("SELECT one.id, p.s FROM one JOIN p USING (id)", 0),
    (
        "SELECT id, sum(id) OVER () AS a, sum(id) OVER (PARTITION BY g) AS b, rank() OVER (PARTITION BY g ORDER BY s DESC) AS c FROM c",
        0,
    ),
    (
        "SELECT one.id, sum(p.g) OVER (PARTITION BY one.id, p.id ORDER BY p.s) AS n FROM one JOIN p USING (id)",
        0,
    ),
    ("SELECT value AS id, sum(value) OVER (PARTITION BY value) AS n FROM generate_series(1, 20000)", 0),
    ("SELECT value AS id, lag(value) OVER (ORDER BY value DESC) AS n FROM generate_series(1, 5)", 1),
    ("SELECT id FROM sorted QUALIFY row_number() OVER (PARTITION BY g ORDER BY id) = 5", 0),
    ("SELECT * FROM p ORDER BY id DESC LIMIT 10 OFFSET 5", 0),
    ("SELECT count(*) AS id FROM (SELECT * FROM c WHERE g > 0 LIMIT 77)", 0),
    ("SELECT sum(1 + 0 * g) AS id FROM (SELECT * FROM one LIMIT 77)", 0),
    ("SELECT p.id, c.s FROM p JOIN c ON p.id = c.id + 7", 0),
    ("SELECT one.id, d.s FROM one LEFT JOIN d ON one.id * 5 = d.id", 0),
    ("SELECT coalesce(one.id, -p.id) AS id, p.s FROM one FULL JOIN p ON one.id * 5 = p.id", 0),
    ("SELECT * FROM p WHERE id NOT IN (SELECT id * 2 FROM one)", 0),
    ("SELECT a.id * 10000 + b.id AS id FROM one a, p b WHERE a.id < 4 AND b.id < a.id * 9", 0),
    ("SELECT id FROM p UNION ALL SELECT -id FROM c", 0),
    ("SELECT id FROM p EXCEPT SELECT id * 2 FROM one", 0),
    ("SELECT id, unnest([g, g + 1]) AS h FROM one", 0),
    ("SELECT id, (SELECT min(s) FROM one) AS least FROM p WHERE id > (SELECT max(id) FROM one)", 0),
    ("SELECT id, to_timestamp(id) AS at, from_unixtime(id * 3600)::DATE AS day FROM one", 0),
    ("SELECT p.id, m.name FROM p JOIN m USING (g)", 1),
    ("SELECT p.id, m.name FROM m RIGHT JOIN p USING (g) WHERE p.id < 50", 1),
    ("SELECT p.id, n FROM p JOIN (SELECT g, count(name) AS n FROM m GROUP BY g) USING (g)", 1),
    ("SELECT id FROM p UNION ALL SELECT -g FROM m", 1),
    ("SELECT id, own_function(s) AS s FROM p", 1),
    ("SELECT id, upper(s) AS s FROM c", 1),
    (
        "WITH RECURSIVE r AS (SELECT 1 AS id UNION ALL SELECT id + 1 FROM r WHERE id < 9) SELECT p.* FROM p JOIN r USING (id)",
        1,
    ),
];

async fn assert_alike(world: &World, queries: impl Iterator<Item = &'static (&'static str, usize)>) {
    for (case, (query, staying)) in queries.enumerate() {
        let load = |name| format!("INSERT NEW INTO 'mem://lake/{name}{case}' KEYS (id) {query}");
        let plan = rows(&world.coordinator, &format!("EXPLAIN {}", load("spread"))).await.join("\n");
        assert!(plan.contains("workers=["), "{plan}");
        assert_eq!(plan.matches("OnCoordinatorExec").count(), *staying, "{query}\n{plan}");
        let mut stored = Vec::new();
        for (session, name) in [(&world.alone, "local"), (&world.coordinator, "spread")] {
            stored.push(
                rows(session, &format!("{} RETURNING *", load(name)))
                    .await
                    .into_iter()
                    .sorted()
                    .collect_vec(),
            );
        }
        assert!(
            !stored[0].is_empty() && stored[0] == stored[1],
            "{query}: {} and {} rows\n{plan}",
            stored[0].len(),
            stored[1].len()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_give_the_same_rows_on_workers() {
    assert_alike(
        &world(3, &["SET TIME ZONE 'Asia/Tokyo'", "SET datafusion.format.null = '∅'"]).await,
        QUERIES.iter(),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_planned_for_one_partition_give_the_same_rows() {
    assert_alike(&world(2, &["SET datafusion.execution.target_partitions = 1"]).await, QUERIES.iter()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_that_shuffle_or_sort_both_sides_give_the_same_rows() {
    let shuffling = [
        "SET datafusion.optimizer.hash_join_single_partition_threshold = 0",
        "SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0",
    ];
    let merging = [
        "SET datafusion.optimizer.prefer_hash_join = false",
        "SET datafusion.optimizer.prefer_existing_sort = true",
    ];
    for settings in [&shuffling[..], &merging[..1], &merging] {
        assert_alike(&world(2, settings).await, QUERIES.iter().filter(|(query, _)| query.contains("JOIN")))
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_of_long_sorted_partitions_does_not_starve() {
    let world = World::new(2).await;
    for file in 0..4 {
        let ids = format!("generate_series({}, {})", file * 30_000 + 1, file * 30_000 + 30_000);
        let wide = "md5(value::VARCHAR) || md5((-value)::VARCHAR) || encode(sha512(value::VARCHAR), 'hex')";
        rows(
            &world.alone,
            &format!("COPY (SELECT value AS id, {wide} AS s FROM {ids}) TO 'mem://lake/p/{file}.parquet'"),
        )
        .await;
    }
    let load =
        format!("INSERT NEW INTO {T} KEYS (id) SELECT * FROM 'mem://lake/p' ORDER BY id + 0 RETURNING id");
    assert!(rows(&world.coordinator, &load).await.into_iter().eq((1..=120_000).map(|id| id.to_string())));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_deepest_statements_that_the_library_admits_give_the_same_rows() {
    let world = world(2, &[]).await;
    let chain = (0..120).map(|id| format!("id + g = {id}")).join(" OR ");
    let nested = (0..40).fold("id".to_owned(), |inner, _| format!("abs({inner})"));
    let stacked = (0..18).fold("one".to_owned(), |inner, _| {
        format!("(SELECT id, max(g) AS g FROM {inner} GROUP BY id LIMIT 5000)")
    });
    for query in [
        format!("SELECT id FROM p WHERE {chain}"),
        format!("SELECT {nested} AS id FROM p"),
        format!("SELECT id FROM {stacked}"),
    ] {
        let load = format!("INSERT NEW INTO {T} KEYS (id) OPTIONS (dry_run = true) {query}");
        assert_eq!(rows(&world.coordinator, &load).await, rows(&world.alone, &load).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_by_a_function_that_workers_lack_runs_locally() {
    let world = world(1, &[]).await;
    let load = format!(
        "INSERT NEW INTO {T} KEYS (id) SEQUENCE BY (own_function(s)) OPTIONS (duplicates = 'first') SELECT * FROM one"
    );
    assert!(!rows(&world.coordinator, &format!("EXPLAIN {load}")).await.join("\n").contains("workers=["));
    assert_eq!(world.load(&load).await.unwrap().inserted, 1000);
}
