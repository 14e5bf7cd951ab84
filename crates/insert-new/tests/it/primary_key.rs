//! The primary key and DEDUPLICATE beside rivals, and under a memory limit. Their results are in `sql-tests/`.

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, Result, Rule, WriteOutcome};

use crate::memory::limited;
use crate::rewrites::{act, files_read, sql};
use crate::world::{World, commit, load, text_of};

const ADD_KEY: &str = "ALTER TABLE T ADD PRIMARY KEY (id)";

/// The table holds 1 and 2, at version 1.
async fn keyed() -> World {
    let world = World::with_table().await;
    act(&world, ADD_KEY).await;
    world
}

#[track_caller]
fn assert_refused_for(result: Result<WriteOutcome>, id: &str) {
    let Err(Error::Rejected(rejection)) = result else { panic!("{result:?}") };
    assert_eq!((rejection.rule, rejection.examples[0].key[0].value.as_str()), (Rule::PrimaryKey, id));
}

#[tokio::test]
async fn a_key_that_a_rival_takes_first_fails_the_statement() {
    for text in [
        "INSERT INTO T VALUES (7, 'new')",
        "UPDATE T SET id = 7 WHERE id = 1",
        "INSERT INTO T REPLACE WHERE writer = 'new' VALUES (7, 'new')",
        "INSERT NEW INTO T KEYS (writer) VALUES (7, 'new')",
    ] {
        let world = keyed().await;
        let writer = world.writer().before(commit(2), async |world| world.append(&[7]).await);
        assert_refused_for(writer.write(&sql(text)).await, "7");
        assert_eq!(world.rows().await, "1:old 2:old 7:rival");
        world.assert_tidy().await;
    }
}

#[tokio::test]
async fn a_rival_with_other_keys_costs_nothing_but_a_retry() {
    let world = keyed().await;
    let writer = world.writer().before(commit(2), async |world| world.append(&[8]).await);
    writer.write(&sql("INSERT INTO T VALUES (7, 'new')")).await.unwrap();
    assert_eq!(world.rows().await, "1:old 2:old 7:new 8:rival");
}

#[tokio::test]
async fn adding_a_key_checks_the_rows_that_arrive_meanwhile() {
    for (arriving, repeated) in [([2, 3], Some("2")), ([3, 3], Some("3")), ([3, 4], None)] {
        let world = World::with_table().await;
        let writer = world.writer().before(commit(1), async move |world| world.append(&arriving).await);
        match (writer.write(&sql(ADD_KEY)).await, repeated) {
            (result, Some(id)) => assert_refused_for(result, id),
            (result, None) => assert_eq!(result.unwrap().version, Some(2)),
        }
    }
}

#[tokio::test]
async fn a_load_obeys_a_key_that_is_added_while_it_runs() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |world| act(&world, ADD_KEY).await);
    assert_eq!(writer.run(&load(&[3, 3], "new")).await.unwrap().inserted, 1);
}

#[tokio::test]
async fn a_check_reads_only_the_files_that_could_hold_its_keys() {
    let world = keyed().await;
    for id in 10..20 {
        world.append(&[id]).await;
    }
    let writer = world.writer();
    writer.write(&sql("INSERT INTO T VALUES (7, 'new')")).await.unwrap();
    assert_eq!(files_read(&writer, 0), 1, "its own file");

    let writer = world.writer();
    writer.run(&load(&[8], "new")).await.unwrap();
    assert_eq!(files_read(&writer, 0), 0, "the anti-join is the check");
}

#[tokio::test]
async fn a_plain_insert_uses_the_index_and_keeps_it_up_to_date() {
    let world = keyed().await;
    world.query(&sql("CREATE INDEX ON T (id)")).await;
    act(&world, "INSERT INTO T VALUES (0, 'new'), (100, 'new')").await;
    let writer = world.writer();
    assert_refused_for(writer.write(&sql("INSERT INTO T VALUES (100, 'again')")).await, "100");
    let start = writer.calls.lock().len();
    writer.write(&sql("INSERT INTO T VALUES (50, 'new')")).await.unwrap();
    assert_eq!(files_read(&writer, start), 1, "its own file");
}

#[tokio::test]
async fn deduplicating_goes_on_beside_a_load() {
    let world = World::with_table().await;
    world.append(&[2, 3]).await;
    let writer =
        world.writer().before(commit(2), async |world| drop(world.run(&load(&[3, 4], "load")).await));
    assert_eq!(writer.write(&sql("DEDUPLICATE T KEYS (id)")).await.unwrap().counts["deleted"], 1);
    assert_eq!(files_read(&writer, 0), 2);
    assert_eq!(world.rows().await, "1:old 2:old 3:rival 4:load");
}

#[tokio::test]
async fn deduplicating_keeps_a_key_whose_first_row_a_rival_deletes() {
    let world = World::with_table().await;
    world.append(&[2, 3]).await;
    let rival = async |world| act(&world, "DELETE FROM T WHERE writer = 'old'").await;
    let outcome =
        world.writer().before(commit(2), rival).write(&sql("DEDUPLICATE T KEYS (id)")).await.unwrap();
    assert!(!outcome.committed);
    assert_eq!(world.rows().await, "2:rival 3:rival");
}

#[tokio::test]
async fn files_from_before_the_log_are_older_than_those_in_it() {
    let world = World::with_table().await;
    world.append(&[9]).await;
    world.clean_up_log().await;
    world.append(&[2]).await;
    world.checkpoint().await;
    act(&world, "DEDUPLICATE T KEYS (id)").await;
    assert_eq!(world.rows().await, "1:old 2:old 9:rival");
}

#[tokio::test(flavor = "multi_thread")]
async fn duplicates_are_found_and_removed_beyond_the_memory_limit() {
    let world = World::default();
    // A tenth of the rows share one key, and the other keys come twice.
    let rows = "SELECT 'a key that is not short ' || CASE WHEN value % 10 = 0 THEN 0 ELSE value % 30000 END AS id, \
                value AS n FROM range(60000)";
    act(&world, &format!("CREATE TABLE T USING DELTA AS {rows}")).await;
    let (context, pool) = limited(&world, RuntimeEnvBuilder::new(), 6 << 20);
    let context = context.with_delta_sql([Destructive::Rows]);
    let run = async |text: &str| {
        Result::<_>::Ok(text_of(&context.run_sql(sql(text)).execute().await?.into_batches().await?))
    };

    let summary = "SELECT count(*), sum(count), max(count) FROM (SHOW DUPLICATES IN T KEYS (id))";
    assert_eq!(run(summary).await.unwrap(), "27001:60000:6000");
    assert!(run(ADD_KEY).await.unwrap_err().to_string().starts_with("32999 rows rejected"));
    assert_eq!(run("DEDUPLICATE T KEYS (id) SEQUENCE BY n DESC").await.unwrap(), "32999:1");
    run(ADD_KEY).await.unwrap();
    assert_eq!(run("SELECT count(*), min(n) FROM T").await.unwrap(), "27001:30001");
    assert_eq!(pool.reserved(), 0);
}
