//! The embedded API, as a caller sees it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::object_store::ObjectStoreExt;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SQLOptions, SessionContext, col, lit};

use super::world::{TABLE, World, commit, load, register, text_of};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{
    Concurrency, Conflicts, Duplicates, EmptySource, Error, InvalidRows, NullKeys, Rule, SchemaEvolution,
};

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::SeqCst);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn installing_keeps_the_sessions_planner_tables_and_stores() {
    let (world, planner) = (World::default(), Arc::new(CountingPlanner::default()));
    let state =
        SessionStateBuilder::new().with_default_features().with_query_planner(planner.clone()).build();
    let context = SessionContext::new_with_state(state);
    register(&context, world.store.clone());
    context.register_batch("batch", world.batch(&[1], "us").await.remove(0)).unwrap();
    let id = context.session_id();
    let context = context.with_insert_new().with_insert_new();
    context
        .run_sql(format!("INSERT NEW INTO '{TABLE}' KEYS (id) SELECT * FROM batch"))
        .outcome()
        .await
        .unwrap();
    assert_eq!((planner.0.load(Ordering::SeqCst), context.state().session_id()), (1, id.as_str()));
    assert_eq!(world.rows().await, "1:us");
}

#[tokio::test]
async fn without_the_extension_nothing_runs() {
    let context = SessionContext::new();
    assert!(context.sql(&load(&[1], "us")).await.is_err());
    let error = context.run_sql(load(&[1], "us")).await.unwrap_err();
    assert!(error.to_string().contains("with_insert_new"), "{error}");
}

#[tokio::test]
async fn planning_writes_nothing_and_execution_sees_the_latest_version() {
    let world = World::default();
    let frame = world.writer().context.run_sql(load(&[1, 2], "us")).await.unwrap();
    frame.clone().create_physical_plan().await.unwrap();
    assert_eq!(world.paths().await, Vec::<String>::new());
    world.run(&load(&[1], "rival")).await;
    assert_eq!(text_of(&frame.clone().collect().await.unwrap()), "1:1:0:0:1");
    assert_eq!(text_of(&frame.collect().await.unwrap()), "0:2:0:0:1");
}

#[tokio::test]
async fn options_that_forbid_dml_refuse_the_statement() {
    let world = World::default();
    for prefix in ["", "EXPLAIN ANALYZE "] {
        let run = world.writer().context.run_sql(prefix.to_owned() + &load(&[1], "us"));
        let error = run.options(SQLOptions::new().with_allow_dml(false)).execute().await.unwrap_err();
        assert!(error.to_string().contains("DML not supported"), "{error}");
    }
    assert_eq!(world.paths().await, Vec::<String>::new());
}

#[tokio::test]
async fn outcome_does_not_run_another_kind_of_statement() {
    let context = SessionContext::new().with_insert_new();
    assert!(matches!(
        context.run_sql("CREATE TABLE t (id INT)").outcome().await,
        Err(Error::InvalidStatement { .. })
    ));
    assert!(!context.table_exist("t").unwrap());
}

#[tokio::test]
async fn parameters_keep_their_types_and_stay_values() {
    let world = World::default();
    let context = world.writer().context;
    let by_position =
        vec![ScalarValue::from(TABLE), 7_i32.into(), "o'ak'); --".into(), ScalarValue::Date32(Some(1))];
    let sql = "INSERT NEW INTO $1 (id, name, day) KEYS (id) VALUES ($2, $3, $4) RETURNING arrow_typeof(id), id + $2, name, day";
    let rows =
        context.run_sql(sql).params(by_position).execute().await.unwrap().into_batches().await.unwrap();
    assert_eq!(text_of(&rows), "Int32:14:o'ak'); --:1970-01-02");

    let by_name = HashMap::from([("t", ScalarValue::from(TABLE)), ("n", 9_i64.into()), ("skip", "2".into())]);
    let sql = "INSERT NEW INTO $t KEYS (id) SELECT value AS id, $n FROM range($n) WHERE value > $skip LIMIT $skip + 1";
    assert_eq!(context.run_sql(sql).params(by_name).outcome().await.unwrap().inserted, 3);
    assert_eq!(world.rows().await, "3:9: 4:9: 5:9: 7:o'ak'); --:1970-01-02");
}

#[tokio::test]
async fn the_builder_sets_every_clause_and_option() {
    let world = World::with_table().await;
    let context = world.writer().context;
    let rows = context.sql("VALUES (1, 'x', 0), (3, 'a', 1), (3, 'b', 2), (NULL, 'c', 3)").await.unwrap();
    let insert = || {
        (rows.clone().insert_new(TABLE).columns(["ID", "writer", "seen"]).keys(["id"]))
            .sequence_by([col("seen")])
            .duplicates(Duplicates::Last)
            .conflicts(Conflicts::Quarantine)
            .ignore_columns(["seen"])
            .null_keys(NullKeys::Reject)
            .invalid_rows(InvalidRows::Quarantine)
            .quarantine_table("memory://lake/bad")
            .schema_evolution(SchemaEvolution::Additive)
            .concurrency(Concurrency::Reject)
            .empty_source(EmptySource::Reject)
    };
    let plan = insert().plan().await.unwrap().logical_plan().to_string();
    assert!(plan.contains("concurrency=reject, empty_source=reject"), "{plan}");
    assert!(matches!(insert().partitioned_by(["writer"]).await, Err(Error::InvalidStatement { .. })));
    assert!(!insert().dry_run(true).await.unwrap().committed);

    let results = insert().returning([col("writer"), col("id") * lit(2)]).execute().await.unwrap();
    let outcome = results.outcome().unwrap();
    assert_eq!((outcome.inserted, outcome.skipped, outcome.quarantined, outcome.duplicates), (1, 1, 2, 1));
    assert_eq!(text_of(&results.into_batches().await.unwrap()), "b:6");
}

#[tokio::test]
async fn the_commit_records_its_keys_policy_and_counts() {
    let world = World::with_table().await;
    world.writer().set("duplicates", "any").await.run(&load(&[2, 3, 3], "us")).await.unwrap();
    let entry = world.store.get(&commit(1).1.into()).await.unwrap();
    let bytes = entry.bytes().await.unwrap();
    let actions: Vec<serde_json::Value> =
        serde_json::Deserializer::from_slice(&bytes).into_iter().flatten().collect();
    let [info, add] = [&actions[0]["commitInfo"], &actions[1]["add"]];
    assert_eq!((actions.len(), &info["isBlindAppend"], &info["readVersion"]), (2, &false.into(), &0.into()));
    assert_eq!(info["operationParameters"]["keys"], r#"["id"]"#);
    assert!(info["operationParameters"]["policy"].as_str().unwrap().contains(r#""duplicates":"any""#));
    let metrics = [
        "numSourceRows",
        "numTargetRowsInserted",
        "numTargetFilesAdded",
        "numTargetFilesRemoved",
        "numTargetFilesScanned",
    ];
    assert_eq!(
        metrics.map(|name| info["operationMetrics"][name].as_str().unwrap()),
        ["3", "1", "1", "0", "1"]
    );
    assert_eq!(
        add["stats"],
        r#"{"numRecords":1,"minValues":{"id":3,"writer":"us"},"maxValues":{"id":3,"writer":"us"},"nullCount":{"id":0,"writer":0}}"#
    );
}

#[tokio::test]
async fn errors_carry_their_facts_as_data_also_through_a_frame() {
    let context = World::with_table().await.writer().context;
    let syntax = context.run_sql("INSERT NEW INTO t\n  KEYS id VALUES (1)").await.unwrap_err();
    assert!(matches!(syntax, Error::Syntax { line: 2, column: 8, .. }), "{syntax}");

    let sql = format!(
        "INSERT NEW INTO '{TABLE}' KEYS (id) OPTIONS (conflicts = 'reject') VALUES (1, 'x'), (2, 'y')"
    );
    let error = Error::from(context.run_sql(sql).await.unwrap().collect().await.unwrap_err());
    let Error::Rejected(rejection) = error else { panic!("{error}") };
    let row = &rejection.examples[0];
    assert_eq!((rejection.rule, rejection.rows), (Rule::Conflicts, 2));
    assert_eq!(
        [&row.key[0], &row.stored[0], &row.incoming[0]].map(ToString::to_string),
        ["id = 1", "writer = 'old'", "writer = 'x'"]
    );
}

#[tokio::test]
async fn a_table_registered_by_delta_rs_is_a_target() {
    let world = World::with_table().await;
    let context = world.writer().context;
    context.register_table("trees", world.delta_rs().await.table_provider().await.unwrap()).unwrap();
    assert_eq!(
        context
            .run_sql("INSERT NEW INTO trees KEYS (id) VALUES (2, 'x'), (3, 'us')")
            .outcome()
            .await
            .unwrap()
            .inserted,
        1
    );
}

#[tokio::test]
async fn an_option_can_be_set_by_name_and_an_error_has_a_code() {
    let context = World::with_table().await.writer().context;
    let repeats = || context.sql("SELECT * FROM (VALUES (3, 'a'), (3, 'b')) v (id, writer)");
    let insert = async |name: &str, value: &str| {
        repeats()
            .await
            .unwrap()
            .insert_new(TABLE)
            .keys(["id"])
            .duplicates(Duplicates::Preserve)
            .option(name, value)
            .await
    };
    assert_eq!(insert("Duplicates", "reject").await.unwrap_err().code(), "rejected");
    let misspelt = insert("duplicate", "any").await.unwrap_err();
    assert!(
        misspelt.code() == "invalid_statement" && misspelt.to_string().contains("did you mean duplicates")
    );
    assert_eq!(insert("duplicates", "any").await.unwrap().inserted, 1);
    assert_eq!(context.run_sql("SELEC 1").await.unwrap_err().code(), "syntax");
}

#[tokio::test]
async fn storage_options_are_never_ignored_or_shown() {
    let context = World::with_table().await.writer().context;
    context.run_sql(format!("CREATE EXTERNAL TABLE named STORED AS DELTA LOCATION '{TABLE}'")).await.unwrap();
    for (target, problem) in
        [("./local", "takes no storage options"), ("named", "leave the storage options out")]
    {
        let rows = context.sql("SELECT 1 AS id").await.unwrap();
        let insert =
            rows.insert_new(target).keys(["id"]).storage_options([("aws_secret_access_key", "hunter2")]);
        assert!(!format!("{insert:?}").contains("hunter2"));
        assert!(insert.await.unwrap_err().to_string().contains(problem));
    }
}

#[cfg(feature = "s3")]
#[tokio::test]
async fn storage_options_choose_the_endpoint_and_the_credentials() {
    use std::io::{BufRead, BufReader, Write};

    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    let refusing = std::thread::spawn(move || {
        let (mut client, _) = server.accept().unwrap();
        let request = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let request = request.collect::<String>();
        client.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").unwrap();
        request
    });
    let options = [
        ("aws_endpoint_url", endpoint.as_str()),
        ("aws_allow_http", "true"),
        ("aws_region", "us-east-1"),
        ("aws_access_key_id", "from-the-builder"),
        ("aws_secret_access_key", "not-a-secret"),
    ];
    let rows = SessionContext::new().with_insert_new().sql("SELECT 1 AS id").await.unwrap();
    let error = rows.insert_new("s3://lake/t").keys(["id"]).storage_options(options).await.unwrap_err();
    assert_eq!(error.code(), "storage", "{error}");
    let request = refusing.join().unwrap();
    assert!(
        request.starts_with("GET /lake/t/_delta_log") && request.contains("Credential=from-the-builder/"),
        "{request}"
    );
}

#[tokio::test]
async fn the_anti_join_gives_the_new_rows_when_it_runs_without_the_sink() {
    let world = World::with_table().await;
    let context = world.writer().context;
    let plan = context.run_sql(load(&[2, 3], "us")).await.unwrap().create_physical_plan().await.unwrap();
    let join = Arc::clone(plan.children()[0]);
    let run =
        async |node| text_of(&datafusion::physical_plan::collect(node, context.task_ctx()).await.unwrap());
    assert_eq!(run(Arc::clone(join.children()[1])).await, "1 2");
    assert_eq!(run(join).await, "3:us");
    assert_eq!(world.rows().await, "1:old 2:old");
}
