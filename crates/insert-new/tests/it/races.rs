//! A rival changes the table's rows while a statement runs. Each test is one interleaving.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::object_store::ObjectStoreExt;
use datafusion::prelude::{SessionContext, col, lit};
use deltalake::operations::vacuum::VacuumMode;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep};

use super::store::{Call, Fault, HookedStore, Verb};
use super::world::{TABLE, World, commit, load, load_with, read_of_data, register, text_of, upload};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, Rule};

async fn vacuum(world: &World) {
    let vacuum = world.delta_rs().await.vacuum().with_retention_period(chrono::Duration::milliseconds(-10));
    vacuum.with_enforce_retention_duration(false).with_mode(VacuumMode::Full).await.unwrap();
}

#[tokio::test]
async fn a_rival_on_other_keys_costs_no_rewrite() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| drop(w.run(&load(&[9], "rival")).await));
    let outcome = writer.run(&load(&[3, 4], "us")).await.unwrap();
    assert_eq!((outcome.inserted, outcome.version, writer.count(upload())), (2, Some(2), 1));
    assert_eq!(world.rows().await, "1:old 2:old 3:us 4:us 9:rival");
}

#[tokio::test]
async fn a_loser_drops_the_keys_it_lost_and_counts_what_landed() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| drop(w.run(&load(&[3], "rival")).await));
    let outcome = writer.run(&load(&[2, 3, 3, 4, 4], "us")).await.unwrap();
    assert_eq!((outcome.inserted, outcome.skipped, outcome.duplicates), (2, 3, 1));
    assert_eq!(world.rows().await, "1:old 2:old 3:rival 4:us 4:us");
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_loser_of_every_key_makes_no_commit() {
    let world = World::with_table().await;
    let outcome = world
        .writer()
        .before(commit(1), async |w| w.append(&[3, 4]).await)
        .run(&load(&[3, 4], "us"))
        .await
        .unwrap();
    assert_eq!(
        (outcome.inserted, outcome.skipped, outcome.committed, outcome.version),
        (0, 2, false, Some(1))
    );
    world.assert_tidy().await;
}

#[tokio::test]
async fn only_staged_files_with_lost_keys_are_rewritten() {
    let world = World::default();
    let partitioned =
        |rows| format!("INSERT NEW INTO '{TABLE}' (id, p) KEYS (id) PARTITIONED BY (p) VALUES {rows}");
    world.run(&partitioned("(1, 'a')")).await;
    let rival = partitioned("(2, 'c')");
    let writer = world.writer().before(commit(1), async move |w| drop(w.run(&rival).await));
    writer.run(&partitioned("(2, 'a'), (3, 'a'), (4, 'b')")).await.unwrap();
    assert_eq!([writer.count((Verb::Put, "p=a".into())), writer.count((Verb::Put, "p=b".into()))], [2, 1]);
    assert_eq!(world.rows().await, "1:a 2:c 3:a 4:b");
}

#[tokio::test]
async fn the_query_runs_once_however_often_the_commit_is_tried() {
    let world = World::with_table().await;
    let writer = world
        .writer()
        .before(commit(1), async |w| w.append(&[3]).await)
        .before(commit(2), async |w| w.append(&[4]).await);
    let calls = Arc::new(AtomicI64::new(0));
    let counter = Arc::clone(&calls);
    let tick =
        move |_: &[ColumnarValue]| Ok(ScalarValue::from(counter.fetch_add(1, Ordering::SeqCst)).into());
    writer.context.register_udf(create_udf(
        "tick",
        vec![],
        DataType::Int64,
        Volatility::Volatile,
        Arc::new(tick),
    ));
    writer
        .run(&format!("INSERT NEW INTO '{TABLE}' KEYS (id) SELECT value AS id, tick() FROM range(3, 6)"))
        .await
        .unwrap();
    assert_eq!(
        (calls.load(Ordering::SeqCst), world.rows().await.as_str()),
        (1, "1:old 2:old 3:rival 4:rival 5:0")
    );
}

#[tokio::test]
async fn a_delete_of_other_keys_changes_nothing_for_us() {
    let world = World::with_table().await;
    let delete = async |w: World| {
        drop(w.delta_rs().await.delete().with_predicate(col("id").eq(lit(1))).await.unwrap())
    };
    assert_eq!(world.writer().before(commit(1), delete).run(&load(&[2, 3], "us")).await.unwrap().inserted, 1);
    assert_eq!(world.rows().await, "2:old 3:us");
}

#[tokio::test]
async fn an_update_that_makes_one_of_our_keys_wins_it() {
    let world = World::with_table().await;
    let update = async |w: World| {
        drop(w.delta_rs().await.update().with_update("id", col("id") + lit(1)).await.unwrap())
    };
    assert_eq!(world.writer().before(commit(1), update).run(&load(&[3, 4], "us")).await.unwrap().inserted, 1);
    assert_eq!(world.rows().await, "2:old 3:old 4:us");
}

#[tokio::test]
async fn a_merge_that_inserts_one_of_our_keys_wins_it() {
    let world = World::with_table().await;
    let merge = async |w: World| {
        let source = SessionContext::new().read_batches(w.batch(&[3], "rival").await).unwrap();
        let merge =
            w.delta_rs().await.merge(source, "t.id = s.id").with_source_alias("s").with_target_alias("t");
        merge
            .when_not_matched_insert(|row| row.set("id", "s.id").set("writer", "s.writer"))
            .unwrap()
            .await
            .unwrap();
    };
    assert_eq!(world.writer().before(commit(1), merge).run(&load(&[3, 4], "us")).await.unwrap().inserted, 1);
    assert_eq!(world.rows().await, "1:old 2:old 3:rival 4:us");
}

#[tokio::test]
async fn compaction_does_not_hide_a_rivals_key() {
    let world = World::with_table().await;
    let append_and_compact = async |w: World| {
        w.append(&[3]).await;
        assert_eq!(w.delta_rs().await.optimize().await.unwrap().1.num_files_removed, 2);
    };
    assert_eq!(
        world
            .writer()
            .before(commit(1), append_and_compact)
            .run(&load(&[3, 4], "us"))
            .await
            .unwrap()
            .inserted,
        1
    );
    assert_eq!(world.rows().await, "1:old 2:old 3:rival 4:us");
}

#[tokio::test]
async fn a_restore_that_revives_one_of_our_keys_wins_it() {
    let world = World::with_table().await;
    world.delta_rs().await.delete().await.unwrap();
    let restore =
        async |w: World| drop(w.delta_rs().await.restore().with_version_to_restore(0).await.unwrap());
    assert_eq!(
        world.writer().before(commit(2), restore).run(&load(&[2, 3], "us")).await.unwrap().inserted,
        1
    );
    assert_eq!(world.rows().await, "1:old 2:old 3:us");
}

#[tokio::test]
async fn a_file_compacted_and_vacuumed_while_we_read_it_is_found_in_its_successor() {
    let world = World::with_table().await;
    world.append(&[3]).await;
    let compact_and_vacuum = async |w: World| {
        w.delta_rs().await.optimize().await.unwrap();
        vacuum(&w).await;
    };
    let outcome =
        world.writer().before(read_of_data(), compact_and_vacuum).run(&load(&[2, 3, 4], "us")).await.unwrap();
    assert_eq!((outcome.inserted, world.rows().await.as_str()), (1, "1:old 2:old 3:rival 4:us"));
}

#[tokio::test]
async fn a_staged_file_taken_by_a_vacuum_is_written_again() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| vacuum(&w).await);
    writer.run(&load(&[3], "us")).await.unwrap();
    assert_eq!((writer.count(upload()), world.rows().await.as_str()), (2, "1:old 2:old 3:us"));
}

#[tokio::test]
async fn a_staged_file_older_than_the_retention_is_checked_even_if_no_vacuum_was_logged() {
    let world = World::with_table().await;
    world.set_property("delta.deletedFileRetentionDuration", "interval 0 seconds").await;
    let known = world.paths().await;
    let unlogged_vacuum =
        async move |w: World| w.remove(|path| !known.iter().any(|known| known == path)).await;
    let writer = world
        .writer()
        .before(upload(), async |_| ())
        .before((Verb::List, "_delta_log".into()), unlogged_vacuum);
    writer.run(&load(&[3], "us")).await.unwrap();
    assert_eq!((writer.count(upload()), world.rows().await.as_str()), (2, "1:old 2:old 3:us"));
}

#[tokio::test]
async fn a_losing_first_run_joins_the_winners_table() {
    let world = World::default();
    let writer =
        world.writer().before(commit(0), async |w| assert!(w.run(&load(&[1], "rival")).await.created));
    let outcome = writer.run(&load(&[1, 2], "us")).await.unwrap();
    assert_eq!((outcome.created, outcome.inserted, world.rows().await.as_str()), (false, 1, "1:rival 2:us"));
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_first_run_that_commits_while_we_look_at_its_folder_is_not_taken_for_foreign_files() {
    let world = World::default();
    let writer =
        world.writer().before((Verb::Head, "t".into()), async |w| drop(w.run(&load(&[1], "rival")).await));
    assert_eq!(writer.run(&load(&[1, 2], "us")).await.unwrap().inserted, 1);
}

#[tokio::test]
async fn a_key_lost_to_a_rival_is_judged_again_for_conflicts() {
    let world = World::with_table().await;
    let strict = "OPTIONS (conflicts = 'reject')";
    let same = world.writer().before(commit(1), async |w| w.append(&[3]).await);
    assert_eq!(same.run(&load_with(strict, &[3, 4], "rival")).await.unwrap().inserted, 1);

    let other = world.writer().before(commit(3), async |w| w.append(&[5]).await);
    let Err(Error::Rejected(rejection)) = other.run(&load_with(strict, &[5, 6], "us")).await else {
        panic!()
    };
    assert_eq!(
        (rejection.rule, rejection.examples[0].stored[0].value.as_str()),
        (Rule::Conflicts, "'rival'")
    );
    world.assert_tidy().await;
}

#[tokio::test]
async fn dropped_repeats_of_a_lost_key_reach_the_quarantine() {
    let world = World::with_table().await;
    let policy =
        "OPTIONS (duplicates = 'any', conflicts = 'quarantine', quarantine_table = 'memory://lake/bad')";
    let writer = world.writer().before(commit(1), async |w| w.append(&[3]).await);
    let outcome = writer.run(&load_with(policy, &[1, 3, 3, 4], "us")).await.unwrap();
    assert_eq!((outcome.inserted, outcome.skipped, outcome.quarantined, outcome.duplicates), (1, 0, 3, 0));
    assert_eq!(world.number("SELECT count(*) FROM 'memory://lake/bad'").await, 3);
}

#[tokio::test]
async fn returning_leaves_out_the_rows_that_were_lost() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| w.append(&[3]).await);
    let results = writer.context.run_sql(load(&[2, 3, 4], "us") + " RETURNING id").execute().await.unwrap();
    assert_eq!(text_of(&results.into_batches().await.unwrap()), "4");
}

#[tokio::test]
async fn concurrency_reject_fails_when_anyone_commits_first() {
    let world = World::with_table().await;
    let strict = load_with("OPTIONS (concurrency = 'reject')", &[3], "us");
    for (moment, id) in [(upload(), 8), (commit(2), 9)] {
        let error = world
            .writer()
            .before(moment, async move |w| w.append(&[id]).await)
            .run(&strict)
            .await
            .unwrap_err();
        assert!(matches!(error, Error::LostRace { .. }) && error.is_transient(), "{error}");
    }
    world.assert_tidy().await;
}

/// A session in which a rival tries to commit just before each of the first `rounds` commits.
fn harried(
    world: &World,
    rounds: i64,
    rival: impl Fn(World, i64) -> BoxFuture<'static, ()> + Send + Sync + 'static,
) -> SessionContext {
    let (shared, round) = (world.clone(), AtomicI64::new(0));
    let hook = move |call: Call| {
        let is_commit = call.verb == Verb::Put && call.path.ends_with(".json");
        let round = is_commit.then(|| round.fetch_add(1, Ordering::SeqCst)).filter(|&round| round < rounds);
        OptionFuture::from(round.map(|round| rival(shared.clone(), round))).map(|_| Fault::None).boxed()
    };
    let context = SessionContext::new().with_insert_new();
    register(
        &context,
        Arc::new(HookedStore {
            inner: world.store.clone(),
            hook: Arc::new(hook),
            witness: Arc::new(|_, _| {}),
        }),
    );
    context
}

#[tokio::test(start_paused = true)]
async fn giving_up_is_bounded_by_time_and_not_by_attempts() {
    let rival = |world: World, round| async move { world.append(&[100 + round]).await }.boxed();
    let world = World::with_table().await;
    let outcome = harried(&world, 25, rival).run_sql(load(&[3], "us")).outcome().await.unwrap();
    assert_eq!(outcome.version, Some(26));

    let impatient = harried(&world, i64::MAX, rival);
    impatient.run_sql("SET insert_new.commit_timeout = '50ms'").await.unwrap();
    let error = impatient.run_sql(load(&[4], "us")).outcome().await.unwrap_err();
    assert!(
        matches!(&error, Error::LostRace { message, .. } if message.contains("commit_timeout")),
        "{error}"
    );
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn the_pause_after_a_lost_race_grows_with_the_time_that_the_attempt_took() {
    let paused_for = async |attempt: Duration| {
        let context = harried(&World::with_table().await, 2, move |world, round| {
            async move {
                world.run(&load(&[100 + round], "rival")).await;
                sleep(attempt).await;
            }
            .boxed()
        });
        let start = Instant::now();
        assert_eq!(context.run_sql(load(&[3], "us")).outcome().await.unwrap().version, Some(3));
        start.elapsed() - 2 * attempt
    };
    let quick = paused_for(Duration::from_millis(1)).await;
    let slow = paused_for(Duration::from_millis(100)).await;
    assert!(slow > 10 * quick, "{slow:?} and {quick:?} on the simulated clock");
}

#[tokio::test(start_paused = true)]
async fn a_slow_writer_gets_through_a_steady_stream_of_small_ones() {
    let world = World::with_table().await;
    let small_loads = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let started = Arc::clone(&small_loads);
    // Each of our commits takes a second of the paused clock, in which a small load starts.
    let context = harried(&world, i64::MAX, move |world, round| {
        started.lock().push(tokio::spawn(async move { world.run(&load(&[100 + round], "small")).await }));
        sleep(Duration::from_secs(1)).boxed()
    });
    let outcome = context.run_sql(load(&[3], "big")).outcome().await.unwrap();
    assert!(outcome.inserted == 1 && outcome.version > Some(3), "{outcome:?}");
    let small_loads = std::mem::take(&mut *small_loads.lock());
    for small in small_loads {
        assert_eq!(small.await.unwrap().inserted, 1);
    }
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn the_turn_of_a_writer_that_died_expires() {
    let world = World::with_table().await;
    let hint = format!(r#"{{"run":"dead","expiresAt":{}}}"#, i64::MAX);
    world.store.put(&"t/_delta_log/_insert_new_turn".into(), hint.into()).await.unwrap();
    assert_eq!(world.run(&load(&[3], "us")).await.inserted, 1);
    world.assert_tidy().await;
}
