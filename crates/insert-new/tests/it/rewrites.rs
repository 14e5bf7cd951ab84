//! DELETE, UPDATE, MERGE and OPTIMIZE beside rivals and faults, and what they read. Their results are in `sql-tests/`.

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;
use itertools::Itertools;

use crate::memory::limited;
use crate::store::{Fault, Verb};
use crate::world::{TABLE, World, Writer, commit, load, read_of_data, upload};

pub fn sql(text: &str) -> String {
    format!("{text} ").replace(" T ", &format!(" '{TABLE}' "))
}

const APPEND_MARK: &str = "UPDATE T SET writer = writer || '!'";

fn upsert(rows: &str) -> String {
    sql(&format!(
        "MERGE INTO T t USING ({rows}) s (id, writer) ON t.id = s.id \
         WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    ))
}

pub async fn act(world: &World, text: &str) {
    world.writer().write(&sql(text)).await.unwrap();
}

/// The data files that were read, from the call at `start` on.
pub fn files_read(writer: &Writer, start: usize) -> usize {
    let calls = writer.calls.lock();
    let reads = calls[start..].iter().filter(|call| call.verb == Verb::Get && call.path.contains("t/part-"));
    reads.unique_by(|call| &call.path).count()
}

#[tokio::test]
async fn an_update_whose_reply_is_lost_applies_once_and_says_so() {
    for fault in [Fault::LoseReply, Fault::LoseToItself] {
        let world = World::with_table().await;
        let outcome = world.writer().fault(commit(1), fault).write(&sql(APPEND_MARK)).await.unwrap();
        assert_eq!((outcome.committed, outcome.version), (true, Some(1)));
        assert_eq!(world.rows().await, "1:old! 2:old!");
    }
}

#[tokio::test]
async fn an_update_in_doubt_invites_no_rerun() {
    let world = World::with_table().await;
    let writer = world.writer().set("commit_timeout", "0s").await;
    let writer = writer.fault(commit(1), Fault::LoseReply).fault((Verb::Get, commit(1).1), Fault::Fail);
    let error = writer.write(&sql(APPEND_MARK)).await.unwrap_err();
    assert!(matches!(error, Error::OutcomeUnknown { version: 1, rerun_is_safe: false, .. }), "{error}");
    assert_eq!(world.rows().await, "1:old! 2:old!");
}

#[tokio::test]
async fn a_refused_upload_leaves_the_table_as_it_was() {
    for text in [APPEND_MARK, "DELETE FROM T WHERE id = 1", "OPTIMIZE T"] {
        let world = World::with_table().await;
        world.append(&[7]).await;
        let error = world.writer().fault(upload(), Fault::Deny).write(&sql(text)).await.unwrap_err();
        assert!(matches!(error, Error::Storage { .. }), "{text}: {error}");
        assert_eq!(world.rows().await, "1:old 2:old 7:rival");
        world.assert_tidy().await;
    }
}

#[tokio::test]
async fn after_a_lost_race_only_the_rivals_files_are_searched() {
    let world = World::with_table().await;
    world.run(&load(&[3, 4], "old")).await;
    let writer = world.writer().before(commit(2), async |world| world.append(&[7, 8]).await);
    let outcome = writer.write(&sql("DELETE FROM T WHERE id % 2 = 1")).await.unwrap();
    assert_eq!((outcome.version, outcome.counts["deleted"]), (Some(3), 3));
    let lost = writer.calls.lock().iter().position(|call| call.verb == Verb::Put && call.path == commit(2).1);
    assert_eq!(files_read(&writer, lost.unwrap()), 1);
    assert_eq!(world.rows().await, "2:old 4:old 8:rival");
}

#[tokio::test]
async fn a_merge_updates_the_key_that_a_rival_inserted_first_and_inserts_the_one_that_it_deleted() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |world| {
        world.append(&[7]).await;
        act(&world, "DELETE FROM T WHERE id = 1").await;
    });
    let counts = writer.write(&upsert("VALUES (1, 'us'), (7, 'us'), (8, 'us')")).await.unwrap().counts;
    assert_eq!((counts["inserted"], counts["updated"]), (2, 1));
    assert_eq!(world.rows().await, "1:us 2:old 7:us 8:us");
}

#[tokio::test]
async fn a_statement_that_queries_its_own_table_starts_over_after_a_rival() {
    for (text, rows) in [
        ("DELETE FROM T WHERE id = (SELECT max(id) FROM T )", "1:old 2:old"),
        ("INSERT OVERWRITE T SELECT id + 10, writer FROM T", "11:old 12:old 17:rival"),
    ] {
        let world = World::with_table().await;
        let writer = world.writer().before(commit(1), async |world| world.append(&[7]).await);
        writer.write(&sql(text)).await.unwrap();
        assert_eq!(world.rows().await, rows);
    }
}

#[tokio::test]
async fn a_rivals_new_constraint_holds_for_an_update() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |world| {
        act(&world, "ALTER TABLE T ADD CONSTRAINT calm CHECK (writer NOT LIKE '%!')").await;
    });
    let error = writer.write(&sql(APPEND_MARK)).await.unwrap_err();
    assert!(error.to_string().contains("calm"), "{error}");
    assert_eq!(world.rows().await, "1:old 2:old");
    world.assert_tidy().await;
}

#[tokio::test]
async fn an_update_follows_rows_that_are_compacted_and_vacuumed_while_it_reads() {
    let world = World::with_table().await;
    world.append(&[7]).await;
    let old = world.paths().await;
    let writer = world.writer().before(read_of_data(), async move |world| {
        act(&world, "OPTIMIZE T").await;
        world.remove(|path| path.contains("t/part-") && old.iter().any(|old| old == path)).await;
    });
    assert_eq!(writer.write(&sql(APPEND_MARK)).await.unwrap().counts["updated"], 3);
    assert_eq!(world.rows().await, "1:old! 2:old! 7:rival!");
}

#[tokio::test]
async fn optimize_goes_on_after_a_load_and_gives_up_files_that_a_rival_changed() {
    let world = World::with_table().await;
    world.append(&[7]).await;
    let writer = world.writer().before(commit(2), async |world| drop(world.run(&load(&[8], "new")).await));
    assert_eq!(writer.write(&sql("OPTIMIZE T")).await.unwrap().counts["files_removed"], 2);
    assert_eq!(writer.count(upload()), 1);

    let writer =
        world.writer().before(commit(4), async |world| act(&world, "DELETE FROM T WHERE id = 1").await);
    assert!(!writer.write(&sql("OPTIMIZE T")).await.unwrap().committed);
    assert_eq!(world.rows().await, "2:old 7:rival 8:new");
}

#[tokio::test]
async fn a_merge_reads_only_the_files_that_its_keys_or_the_index_choose() {
    let world = World::default();
    for first in 0..5 {
        world.run(&load(&[10 * first, 10 * first + 9], "old")).await;
    }
    let writer = world.writer();
    writer.write(&upsert("VALUES (0, 'us'), (49, 'us')")).await.unwrap();
    assert_eq!(files_read(&writer, 0), 2);

    // Here every file's bounds span the key.
    let world = World::default();
    for first in 0..5 {
        let ids = format!("SELECT value * 5 + {first} AS id, 'old' AS writer FROM range(30000)");
        world.run(&sql(&format!("INSERT NEW INTO T KEYS (id) {ids}"))).await;
    }
    world.query(&sql("CREATE INDEX ON T (id)")).await;
    let writer = world.writer();
    assert_eq!(writer.write(&upsert("VALUES (503, 'us')")).await.unwrap().counts["updated"], 1);
    // The file that has the key, and the new files as the index takes them in.
    assert!(files_read(&writer, 0) <= 3, "{}", files_read(&writer, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_whose_source_exceeds_the_memory_limit_spills() {
    let rows = |range: &str, by: &str| {
        format!("SELECT value AS id, repeat('{by}', 100) || value AS writer FROM range({range})")
    };
    let world = World::default();
    world.run(&sql(&format!("INSERT NEW INTO T KEYS (id) {}", rows("100000", "a")))).await;
    let (context, pool) = limited(&world, RuntimeEnvBuilder::new(), 8 << 20);
    let context = context.with_delta_sql([Destructive::Rows]);
    let results = context.run_sql(upsert(&rows("50000, 150000", "b"))).execute().await.unwrap();
    let counts = &results.write_outcome().unwrap().counts;
    assert_eq!((counts["inserted"], counts["updated"]), (50_000, 50_000));
    assert_eq!(pool.reserved(), 0);
    let summary = "SELECT left(writer, 1), count(*), min(id), max(id) FROM t GROUP BY 1 ORDER BY 1";
    assert_eq!(world.read_twice(summary).await, "a:50000:0:49999 b:100000:50000:149999");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_source_rows_that_would_change_one_row_are_found_in_different_chunks() {
    let world = World::with_table().await;
    let (context, _) = limited(&world, RuntimeEnvBuilder::new(), 8 << 20);
    let merge = sql(
        "MERGE INTO T t USING (SELECT CASE WHEN value IN (10, 99998, 99999) THEN 1 ELSE -value END AS id, \
         value AS n, repeat('x', 100) AS pad FROM range(100000)) s ON t.id = s.id \
         WHEN MATCHED AND n < 99999 THEN UPDATE SET writer = pad",
    );
    let error = context.with_delta_sql([Destructive::Rows]).run_sql(merge).execute().await.err().unwrap();
    assert!(error.to_string().contains("multiple source rows"), "{error}");
}
