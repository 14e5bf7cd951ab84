//! Statements at and beyond the limits, on the stacks that Tokio gives by default.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Notify;

use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, Result, StatementLimits};

const ROWS: &str = "(SELECT value AS v FROM generate_series(1, 3))";

fn chain(count: usize, separator: &str, term: impl Fn(usize) -> String) -> String {
    (0..count).map(term).join(separator)
}

fn nest(count: usize, open: &str, core: &str, close: &str) -> String {
    format!("{}{core}{}", open.repeat(count), close.repeat(count))
}

/// What the refusal says, the most that is allowed, and a query of that size.
type Case = (&'static str, usize, fn(usize) -> String);

const CHAINS: [Case; 5] = [
    ("operators", 205, |n| {
        let (filter, others) =
            (chain(n, " OR ", |i| format!("v > {i}")), chain(30, " ", |i| format!("EXCEPT SELECT -{i}")));
        format!("SELECT v FROM {ROWS} WHERE {filter} {others}")
    }),
    ("operators", 380, |n| {
        format!("SELECT v FROM {ROWS} WHERE {}", chain(n, " OR ", |i| format!("v > {i}")))
    }),
    ("operators", 380, |n| {
        format!("SELECT v FROM {ROWS} WHERE {}", chain(n, " AND ", |i| format!("v > -{i}")))
    }),
    ("operators", 380, |n| format!("SELECT {} AS v FROM {ROWS}", chain(n, " + ", |_| "v".into()))),
    ("operators", 190, |n| format!("SELECT v{} AS v FROM {ROWS}", " IS NULL".repeat(n))),
];

const QUERIES: [Case; 4] = [
    ("UNIONs", 1000, |n| chain(n, " UNION ALL ", |i| format!("SELECT {i} AS v"))),
    ("joins", 60, |n| chain(n, " EXCEPT ", |i| format!("SELECT {i} AS v"))),
    ("joins", 58, |n| {
        format!("SELECT v FROM {ROWS} {}", chain(n, " ", |i| format!("JOIN range(2) t{i} ON t{i}.value = v")))
    }),
    ("joins", 55, |n| {
        let steps = chain(n, ", ", |i| format!("c{} AS (SELECT max(v) AS v FROM c{i})", i + 1));
        format!("WITH c0 AS {ROWS}, {steps} SELECT v FROM c{n}")
    }),
];

const NESTS: [Case; 6] = [
    ("levels", 64, |n| format!("SELECT {} AS v", nest(n, "(", "1", ")"))),
    ("levels", 64, |n| format!("SELECT {} AS v FROM {ROWS}", nest(n, "abs(", "v", ")"))),
    ("levels", 64, |n| nest(n, "SELECT v FROM (", "SELECT 1 AS v", ")")),
    ("levels", 64, |n| format!("SELECT NULL::INT{} IS NULL AS v", "[]".repeat(n))),
    ("levels", 64, |n| format!("SELECT NULL::{} IS NULL AS v", nest(n, "STRUCT<a INT, b ", "INT", " >"))),
    ("levels", 64, |n| format!("SELECT arrow_cast(NULL, '{}') IS NULL AS v", nest(n, "List(", "Int8", ")"))),
];

/// Runs `sql` on a worker, as an embedder's request handler would.
fn run(sql: String) -> Result<usize> {
    let config = SessionConfig::new().set_usize("datafusion.sql_parser.recursion_limit", 1000);
    let context = SessionContext::new_with_config(config.with_target_partitions(2)).with_insert_new();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let task = runtime.spawn(async move { context.run_sql(sql).execute().await?.into_batches().await });
    Ok(runtime.block_on(task).unwrap()?.iter().map(|batch| batch.num_rows()).sum())
}

#[track_caller]
fn assert_refused(sql: String, words: &str) {
    match run(sql) {
        Err(Error::InvalidStatement { message, .. }) => {
            assert!(message.contains("the limit of") && message.contains(words), "{message}")
        }
        other => panic!("not refused for its {words}: {other:?}"),
    }
}

fn check(cases: &[Case]) {
    for (words, most, query) in cases {
        let folder = tempfile::tempdir().unwrap();
        let load = format!("INSERT NEW INTO '{}' KEYS (v) {}", folder.path().display(), query(*most));
        assert_eq!(run(load).map_err(|error| (query(2), error.to_string())), Ok(1));
        assert_refused(query(most + 20), words);
        assert_refused(query(5_000), words);
    }
}

#[test]
fn chains_of_operators_run_up_to_the_limit() {
    check(&CHAINS);
}

#[test]
fn chains_of_queries_run_up_to_the_limit() {
    check(&QUERIES);
}

#[test]
fn nests_run_up_to_the_limit() {
    check(&NESTS);
}

#[test]
fn a_chain_cannot_hide_behind_words_that_end_others() {
    for link in [" + CASE WHEN true THEN 1 END", " BETWEEN 1 AND 2", " + f(1, 2)", "::INT", " LIKE 'a'"] {
        assert_refused(format!("SELECT 1{}", link.repeat(1000)), "operators");
    }
    assert_refused(format!("{}SELECT 1", "EXPLAIN ".repeat(1000)), "operators");
    assert_refused(format!("SELECT 1 FROM {}", chain(1000, ", ", |i| format!("t{i}"))), "joins");
    assert_refused(format!("SELECT {}", "(".repeat(100_000)), "levels");
}

#[test]
fn queries_that_double_at_each_step_are_refused() {
    let steps =
        chain(40, ", ", |i| format!("c{} AS (SELECT * FROM c{i} UNION ALL SELECT * FROM c{i})", i + 1));
    assert_refused(format!("WITH c0 AS (SELECT 1), {steps} SELECT * FROM c40"), "reads");
}

#[test]
fn calls_that_double_the_work_at_each_level_are_refused() {
    assert_refused(format!("SELECT {}", nest(40, "CAST(", "1 1", " AS INT)")), "CAST");
    assert_refused(format!("SELECT {}", nest(40, "coalesce(", "1", ", 2)")), "COALESCE");
    assert_refused(format!("SELECT {}", nest(40, "NOT (", "1 1", ")")), "NOT");
    assert_refused(format!("SELECT {}", nest(30, "CASE WHEN true THEN ", "1 1", " END")), "CASE");
    assert_refused(format!("SELECT {}", nest(30, "ARRAY[", "1 1", "]")), "such as");
    assert_refused(
        format!("SELECT {} FROM {ROWS}", nest(24, "(", "v > 1", " BETWEEN false AND true)")),
        "such as",
    );
    assert_eq!(run(format!("SELECT {}", nest(20, "CASE WHEN false THEN 0 ELSE ", "1", " END"))).unwrap(), 1);
    assert_eq!(run(format!("SELECT {}", nest(16, "CAST(", "1", " AS INT)"))).unwrap(), 1);
    assert_eq!(
        run(format!("SELECT {} FROM {ROWS}", nest(20, "coalesce(nullif(v, 1), ", "2", ")"))).unwrap(),
        3
    );
}

#[test]
fn lists_are_no_chains() {
    let whens = chain(600, " ", |i| format!("WHEN v = {i} THEN -{i}"));
    let (columns, values) =
        (chain(600, ", ", |i| format!("v + {i} AS c{i}")), chain(5000, ", ", |i| format!("-{i}")));
    let unused = chain(200, ", ", |i| format!("w{i} AS (SELECT v FROM {ROWS})"));
    let sql =
        format!("WITH {unused} SELECT CASE {whens} END AS c, {columns} FROM w0 WHERE v NOT IN ({values})");
    assert_eq!(run(sql).unwrap(), 3);
}

#[test]
fn a_huge_text_is_refused() {
    assert_refused(format!("SELECT '{}'", "x".repeat(32 << 20)), "32 MiB");
    assert_refused(format!("SELECT 1{}", " ".repeat(9_000_000)), "8 million");
}

#[test]
fn grouping_sets_are_counted_before_they_are_spelt_out() {
    let (columns, cube) =
        (chain(30, ", ", |i| format!("1 AS c{i}")), |n| chain(n, ", ", |i| format!("c{i}")));
    let query = |groups: String| format!("SELECT count(*) FROM (SELECT {columns}) GROUP BY {groups}");
    assert_eq!(run(query(format!("CUBE ({})", cube(5)))).unwrap(), 32);
    assert!(run(query("c0 WITH ROLLUP".into())).unwrap_err().to_string().contains("GROUP BY ROLLUP (...)"));
    assert_refused(query(format!("CUBE ({})", cube(30))), "grouping sets");
    assert_refused(query(chain(30, ", ", |i| format!("ROLLUP (c{i})"))), "grouping sets");
    assert_refused(
        format!("EXPLAIN SELECT ({})", query(format!("c0, CUBE ({})", cube(17)))),
        "grouping sets",
    );
}

#[test]
fn an_embedder_sets_the_limits() {
    let stack = StatementLimits::MAX.thread_stack_bytes();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(stack).build().unwrap();
    let run = |limits, length| {
        let sql = format!("SELECT {} AS v FROM {ROWS}", chain(length, " + ", |_| "v".into()));
        let context = SessionContext::new().with_insert_new().with_statement_limits(limits)?;
        let task = runtime.spawn(async move { context.run_sql(sql).execute().await?.into_batches().await });
        runtime.block_on(task).unwrap().map(drop)
    };
    let mut limits = StatementLimits::default();
    assert!(run(limits, 700).unwrap_err().to_string().contains("limit of 400 operators"));
    run(StatementLimits::MAX, 700).unwrap();
    limits.operators = 20;
    assert!(run(limits, 30).unwrap_err().to_string().contains("limit of 20 operators"));
    limits.operators = 5001;
    assert!(run(limits, 1).unwrap_err().to_string().contains("operators cannot be above 5000"));
}

/// Blocks its thread as a long rule of the optimiser does, until the test lets it go.
#[derive(Debug)]
struct SlowRule {
    entered: Arc<Notify>,
    released: Mutex<mpsc::Receiver<()>>,
}

impl AnalyzerRule for SlowRule {
    fn name(&self) -> &str {
        "slow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> datafusion::error::Result<LogicalPlan> {
        self.entered.notify_one();
        // The timeout only turns a hang into a failure.
        assert_eq!(
            self.released.lock().recv_timeout(Duration::from_secs(120)),
            Err(RecvTimeoutError::Disconnected)
        );
        Ok(plan)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn planning_can_be_cancelled() {
    let (release, released) = mpsc::channel();
    let entered = Arc::new(Notify::new());
    let context = SessionContext::new().with_insert_new();
    context
        .add_analyzer_rule(Arc::new(SlowRule { entered: Arc::clone(&entered), released: released.into() }));
    let run = context.run_sql("SELECT 1").cancel_on(async move { entered.notified().await });
    assert!(matches!(run.execute().await, Err(Error::Cancelled)));
    drop(release);
}

#[test]
fn columns_that_double_at_each_step_are_computed_but_never_spelt_out() {
    let doubled = nest(30, "SELECT v + v AS v FROM (", ROWS, ")");
    assert_eq!(run(format!("SELECT * FROM ({doubled}) ORDER BY v")).unwrap(), 3);
    for outer in ["WHERE v > 0", "ORDER BY v LIMIT 1", "t JOIN range(9) ON value = t.v"] {
        assert_refused(format!("SELECT * FROM ({doubled}) {outer}"), "terms");
    }
    assert_refused(
        format!("SELECT (SELECT max(v) FROM ({doubled} UNION ALL SELECT 1) t WHERE v > 0)"),
        "terms",
    );
    assert_refused(format!("SELECT * FROM range(3) WHERE value IN ({doubled})"), "terms");
    assert_refused(
        format!("SELECT * FROM (SELECT v + 1 AS w FROM ({doubled}) GROUP BY v + 1) WHERE w > 0"),
        "terms",
    );
    assert_refused(format!("SELECT {}", nest(20, "(", "true", " = ANY (SELECT true))")), "terms");
}

#[test]
fn a_type_that_doubles_at_each_step_is_refused() {
    let doubled = |steps| nest(steps, "SELECT struct(v, v) AS v FROM (", ROWS, ")");
    assert_eq!(run(doubled(5)).unwrap(), 3);
    assert_refused(doubled(30), "fields within one column");
}
