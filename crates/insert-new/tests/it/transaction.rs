//! Every statement that writes ends in one of four ways, and says truly which: committed, nothing
//! to do, failed with nothing changed, or unknown.

use datafusion::object_store::ObjectStoreExt;
use datafusion::prelude::SessionContext;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, NoticeKind};
use serde_json::{Value, json};

use crate::store::{Fault, Verb};
use crate::world::{Moment, TABLE, World, commit, load, text_of, upload};

fn insert(id: i64) -> String {
    format!("INSERT INTO '{TABLE}' VALUES ({id}, 'us')")
}

fn alter() -> String {
    format!("ALTER TABLE '{TABLE}' SET TBLPROPERTIES ('owner' = 'us')")
}

fn listing() -> Moment {
    (Verb::List, "_delta_log".into())
}

async fn entry(world: &World, version: u64) -> Vec<Value> {
    let bytes = world.store.get(&commit(version).1.into()).await.unwrap().bytes().await.unwrap();
    serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::unwrap).collect()
}

async fn put_entry(world: &World, version: u64, actions: &[Value]) {
    let text: String = actions.iter().map(|action| format!("{action}\n")).collect();
    world.store.put(&commit(version).1.into(), text.into()).await.unwrap();
}

#[tokio::test]
async fn a_plain_insert_whose_outcome_is_unknown_says_so_and_invites_no_rerun() {
    let world = World::with_table().await;
    let writer = world.writer().set("commit_timeout", "0s").await;
    let writer = writer.fault(commit(1), Fault::LoseReply).fault((Verb::Get, commit(1).1), Fault::Fail);
    let error = writer.write(&insert(3)).await.unwrap_err();
    assert!(matches!(error, Error::OutcomeUnknown { version: 1, rerun_is_safe: false, .. }), "{error}");
    assert!(!error.is_transient() && error.to_string().contains("DESCRIBE HISTORY"), "{error}");
    assert_eq!(world.rows().await, "1:old 2:old 3:us");
}

#[tokio::test]
async fn a_statement_that_is_cancelled_during_its_commit_reports_the_commit() {
    let overwrite = format!("INSERT OVERWRITE '{TABLE}' VALUES (3, 'us')");
    let delete = format!("DELETE FROM '{TABLE}' WHERE id = 1");
    let update = format!("UPDATE '{TABLE}' SET writer = 'us'");
    for sql in [load(&[3], "us"), insert(3), overwrite, alter(), delete, update] {
        let world = World::with_table().await;
        let (writer, cancelled) = world.writer().cancel_before(commit(1));
        let run = writer.context.run_sql(&sql).cancel_on(cancelled);
        let results = run.execute().await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(
            results.write_outcome().map(|outcome| (outcome.committed, outcome.version)),
            Some((true, Some(1)))
        );
        results.into_batches().await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert!(!entry(&world, 1).await.is_empty());
    }
}

#[tokio::test]
async fn a_plain_insert_that_is_cancelled_before_its_commit_has_cleaned_up_when_it_returns() {
    let world = World::with_table().await;
    let (writer, cancelled) = world.writer().cancel_before(upload());
    let run = writer.context.run_sql(insert(3)).cancel_on(cancelled);
    assert!(matches!(run.execute().await, Err(Error::Cancelled)));
    assert_eq!(writer.count((Verb::Delete, "part-".into())), 1);
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_cancelled_vacuum_starts_no_more_deletions_and_says_so() {
    let world = World::with_table().await;
    world.set_property("delta.deletedFileRetentionDuration", "interval 0 seconds").await;
    world.writer().write(&format!("DELETE FROM '{TABLE}'")).await.unwrap();
    // A file counts as old only after the millisecond in which it was removed.
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;

    let (writer, cancelled) = world.writer().cancel_before(commit(3));
    let vacuum = format!("VACUUM '{TABLE}'");
    let results = writer.context.run_sql(&vacuum).cancel_on(cancelled).execute().await.unwrap();
    assert_eq!(results.write_outcome().unwrap().counts["files_removed"], 0);
    assert_eq!(entry(&world, 4).await[0]["commitInfo"]["operationParameters"]["status"], "FAILED");
    assert_eq!(world.writer().write(&vacuum).await.unwrap().counts["files_removed"], 1);
}

#[tokio::test]
async fn a_commit_without_files_stands_after_a_rivals_checkpoint() {
    let empty = format!("INSERT OVERWRITE '{TABLE}' SELECT 1, 'us' WHERE false");
    for (sql, rival_commits, cleans) in
        [(alter(), false, false), (alter(), true, false), (alter(), true, true), (empty, true, false)]
    {
        let world = World::with_table().await;
        let writer = world.writer().before(commit(1), async |_| ()).before(listing(), async move |world| {
            if rival_commits {
                world.append(&[7]).await;
            }
            if cleans { world.clean_up_log().await } else { world.checkpoint().await }
        });
        let outcome = writer.write(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!((outcome.committed, outcome.version), (true, Some(1)));
    }
}

#[tokio::test]
async fn a_commit_without_files_in_a_slot_that_clean_up_freed_is_not_reported_as_committed() {
    let world = World::with_table().await;
    // Clean-up has taken entry 1, and has not got to entry 0 yet.
    let writer = world.writer().before(commit(1), async |world| {
        world.append(&[7]).await;
        world.append(&[8]).await;
        world.checkpoint().await;
        world.remove(|path| path == commit(1).1).await;
    });
    assert!(matches!(writer.write(&alter()).await, Err(Error::OutcomeUnknown { .. })));
}

#[tokio::test]
async fn a_rivals_checkpoint_is_no_change_of_properties() {
    let world = World::with_table().await;
    // A checkpoint keeps neither a field that the protocol does not name, nor an explicit null.
    let mut metadata =
        entry(&world, 0).await.into_iter().find(|action| action.get("metaData").is_some()).unwrap();
    metadata["metaData"]["writtenBy"] = "another engine".into();
    metadata["metaData"]["description"] = Value::Null;
    put_entry(&world, 1, &[metadata]).await;
    let writer = world.writer().before(upload(), async |world| {
        world.append(&[7]).await;
        world.checkpoint().await;
    });
    assert_eq!(writer.write(&insert(3)).await.unwrap().version, Some(3));
    assert!(entry(&world, 3).await.iter().all(|action| action.get("metaData").is_none()));
}

#[tokio::test]
async fn a_listing_that_wrongly_comes_back_empty_takes_no_commit_back() {
    for sql in [load(&[3], "us"), insert(3)] {
        let world = World::with_table().await;
        let writer = world.writer().before(commit(1), async |_| ());
        let writer = writer.fault(listing(), Fault::ListNothing).fault(listing(), Fault::ListNothing);
        assert_eq!(writer.write(&sql).await.unwrap().version, Some(1));
        assert_eq!(world.rows().await, "1:old 2:old 3:us");
    }

    let world = World::default();
    let writer = world.writer().before(commit(0), async |_| ());
    let writer = writer.fault(listing(), Fault::ListNothing).fault(listing(), Fault::ListNothing);
    assert!(writer.run(&load(&[1], "us")).await.unwrap().created);
    assert_eq!(world.rows().await, "1:us");
}

#[tokio::test]
async fn listings_that_stay_empty_leave_the_outcome_unknown_and_the_commit_whole() {
    let world = World::with_table().await;
    let writer = world.writer().set("commit_timeout", "0s").await;
    let writer = writer.before(commit(1), async |_| ()).fault(listing(), Fault::ListNothing);
    assert!(matches!(writer.run(&load(&[3], "us")).await, Err(Error::OutcomeUnknown { .. })));
    assert_eq!(world.rows().await, "1:old 2:old 3:us");
}

#[tokio::test]
async fn an_append_and_an_overwrite_go_on_after_a_rival() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |world| world.append(&[7]).await);
    assert_eq!(writer.write(&insert(3)).await.unwrap().version, Some(2));

    let writer = world.writer().before(commit(3), async |world| world.append(&[8]).await);
    let outcome = writer.write(&format!("INSERT OVERWRITE '{TABLE}' VALUES (4, 'us')")).await.unwrap();
    assert_eq!(outcome.version, Some(4));
    assert_eq!(world.rows().await, "4:us");
    let before = world.query(&format!("SELECT id FROM '{TABLE}' VERSION AS OF 3 ORDER BY 1")).await;
    assert_eq!(text_of(&before), "1 2 3 7 8");
}

#[tokio::test]
async fn a_remove_carries_the_fields_of_an_add_that_was_read_from_a_checkpoint() {
    let world = World::default();
    world.run(&format!("INSERT NEW INTO '{TABLE}' (id, city) KEYS (id) PARTITIONED BY (city) VALUES (1, 'Zürich'), (2, NULL)")).await;
    let mut actions = entry(&world, 0).await;
    for add in actions.iter_mut().filter_map(|action| action.get_mut("add")) {
        add["path"] = add["path"].as_str().unwrap().replace("part-", "p%61rt-").into();
        add["tags"] = json!({ "origin": "test" });
    }
    put_entry(&world, 0, &actions).await;
    world.set_property("owner", "rival").await;
    world.clean_up_log().await;

    world.writer().write(&format!("INSERT OVERWRITE '{TABLE}' VALUES (3, 'Bern')")).await.unwrap();
    let fields = |actions: &[Value], kind: &str| {
        let files = actions.iter().filter_map(|action| action.get(kind));
        let mut fields =
            Vec::from_iter(files.map(|file| {
                ["path", "partitionValues", "size", "tags"].map(|field| file[field].to_string())
            }));
        fields.sort();
        fields
    };
    assert_eq!(fields(&entry(&world, 2).await, "remove"), fields(&actions, "add"));
    assert_eq!(world.rows().await, "3:Bern");
}

#[tokio::test]
async fn every_statement_that_writes_has_an_outcome() {
    let writer = World::default().writer();
    let statements = [
        ("CREATE TABLE T (id BIGINT, writer STRING) USING DELTA", true, 0, ""),
        ("CREATE TABLE IF NOT EXISTS T (id BIGINT) USING DELTA", false, 0, ""),
        ("INSERT INTO T VALUES (1, 'a'), (2, 'b')", true, 1, "inserted=2"),
        ("INSERT INTO T SELECT 1, 'a' WHERE false", false, 1, "inserted=0"),
        (
            "INSERT NEW INTO T KEYS (id) VALUES (2, 'b'), (3, 'c')",
            true,
            2,
            "duplicates=0 inserted=1 quarantined=0 skipped=1",
        ),
        ("ALTER TABLE T SET TBLPROPERTIES ('a' = 'b')", true, 3, ""),
        ("ALTER TABLE T SET TBLPROPERTIES ('a' = 'b')", false, 3, ""),
        ("UPDATE T SET writer = 'z' WHERE id = 1", true, 4, "updated=1"),
        ("DELETE FROM T WHERE id = 9", false, 4, "deleted=0"),
        ("VACUUM T", false, 4, "bytes_removed=0 files_removed=0"),
    ];
    for (sql, committed, version, counts) in statements {
        let sql = format!("{sql} ").replacen(" T ", &format!(" '{TABLE}' "), 1);
        let outcome = writer.write(&sql).await.unwrap();
        let given =
            Vec::from_iter(outcome.counts.iter().map(|(name, count)| format!("{name}={count}"))).join(" ");
        assert_eq!(
            (outcome.table.as_str(), outcome.committed, outcome.version, given.as_str()),
            (TABLE, committed, Some(version), counts),
            "{sql}"
        );
    }
    let query = writer.context.run_sql(format!("SELECT * FROM '{TABLE}'")).execute().await.unwrap();
    assert_eq!(query.write_outcome(), None);
}

#[tokio::test]
async fn notices_come_as_values_and_belong_to_their_statement() {
    let world = World::with_table().await;
    let writer = world.writer().fault((Verb::Put, "checkpoint.parquet".into()), Fault::Deny);
    let kinds = async |sql: String| {
        let results = writer.context.run_sql(sql).execute().await.unwrap();
        Vec::from_iter(results.notices().iter().map(|notice| notice.kind))
    };
    let properties = "'delta.enableChangeDataFeed' = 'true', 'delta.checkpointInterval' = '2'";
    assert_eq!(
        kinds(format!("ALTER TABLE '{TABLE}' SET TBLPROPERTIES ({properties})")).await,
        [NoticeKind::Protocol]
    );
    assert_eq!(kinds(load(&[3], "us")).await, [NoticeKind::Checkpoint]);
    assert_eq!(kinds(insert(4)).await, []);
}

#[tokio::test]
async fn a_folders_name_is_taken_as_it_is() {
    let scratch = tempfile::tempdir().unwrap();
    // A new session each time, so that every statement reads the checkpoint.
    let run = async |sql: String| {
        let context = SessionContext::new().with_delta_sql([Destructive::Rows]);
        let results = context.run_sql(&sql).execute().await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(results.notices(), [], "{sql}");
        text_of(&results.into_batches().await.unwrap())
    };
    for (first, name) in (0..).step_by(10).zip(["aA", "a%41", "a\\b", "a[1]", "a b#?", "a@b|c^"]) {
        let folder = scratch.path().join(name);
        let table = format!("'{}'", folder.display());
        run(format!(
            "CREATE TABLE {table} (id INT) USING DELTA TBLPROPERTIES ('delta.checkpointInterval' = '1')"
        ))
        .await;
        for id in [first, first + 1, first + 2, first] {
            run(format!("INSERT NEW INTO {table} KEYS (id) VALUES ({id})")).await;
        }
        run(format!("DELETE FROM {table} WHERE id = {first}")).await;
        assert_eq!(run(format!("SELECT id - {first} FROM {table} ORDER BY 1")).await, "1 2");
        assert!(folder.join(format!("_delta_log/{:020}.checkpoint.parquet", 4)).exists(), "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_of_many_entries_keeps_the_last_action_on_each_file() {
    let world = World::with_table().await;
    let writer = world.writer();
    let run = async |sql: String| writer.write(&sql).await.unwrap().version.unwrap();
    let set =
        |name: &str, value: &str| format!("ALTER TABLE '{TABLE}' SET TBLPROPERTIES ('{name}' = '{value}')");
    run(set("delta.checkpointInterval", "8")).await;
    let restored = run(load(&[3], "back")).await;
    run(format!("DELETE FROM '{TABLE}' WHERE id = 3")).await;
    run(format!("RESTORE TABLE '{TABLE}' TO VERSION AS OF {restored}")).await;
    // An entry too large to be merged with its neighbours.
    run(set("note", &"x".repeat(100_000))).await;
    run(format!("UPDATE '{TABLE}' SET writer = 'changed' WHERE id = 1")).await;
    run(set("note", "last")).await;
    assert_eq!(run(load(&[4], "new")).await, 8);

    world
        .remove(|path| path.starts_with("t/_delta_log/") && path.ends_with(".json") && !path.contains("08."))
        .await;
    assert_eq!(world.rows().await, "1:changed 2:old 3:back 4:new");
    let note = world.query(&format!("SHOW TBLPROPERTIES '{TABLE}' ('note')")).await;
    assert!(text_of(&note).ends_with("last"));
}

#[tokio::test(flavor = "multi_thread")]
async fn deletion_vectors_are_found_under_a_prefix_that_a_store_would_escape() {
    let world = World::default();
    for table in ["'memory://lake/a~b'", "'memory://lake/a*b'"] {
        let properties = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')";
        world
            .query(&format!(
                "CREATE TABLE {table} USING DELTA {properties} AS SELECT value AS id FROM range(4)"
            ))
            .await;
        world.query(&format!("DELETE FROM {table} WHERE id = 2")).await;
        assert_eq!(world.number(&format!("SELECT sum(id) FROM {table}")).await, 4);
    }
}
