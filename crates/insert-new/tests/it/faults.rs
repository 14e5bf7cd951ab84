//! The store fails, a reply is lost, the process dies, or the caller walks away.

use std::time::Duration;

use tokio::sync::oneshot;

use super::store::{Fault, Verb};
use super::world::{World, Writer, commit, load, load_with, upload};
use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;

fn read_back(version: u64) -> (Verb, String) {
    (Verb::Get, commit(version).1)
}

/// Starts `sql`, and stops it for good at `moment`. Gives the task, which can be aborted.
async fn frozen(writer: Writer, moment: (Verb, String), sql: String) -> tokio::task::JoinHandle<()> {
    let (reached, arrival) = oneshot::channel();
    let writer = writer.before(moment, async move |_| {
        reached.send(()).unwrap();
        std::future::pending().await
    });
    let task = tokio::spawn(async move { drop(writer.run(&sql).await) });
    arrival.await.unwrap();
    task
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_reports_its_true_counts() {
    for fault in [Fault::LoseReply, Fault::LoseToItself] {
        let world = World::with_table().await;
        let outcome = world.writer().fault(commit(1), fault).run(&load(&[2, 3], "us")).await.unwrap();
        assert_eq!((outcome.inserted, outcome.skipped, outcome.version), (1, 1, Some(1)));
        assert_eq!(world.rows().await, "1:old 2:old 3:us");
    }
}

#[tokio::test]
async fn a_conflict_reported_before_any_entry_exists_is_tried_again() {
    let world = World::with_table().await;
    let outcome = world.writer().fault(commit(1), Fault::EarlyConflict).run(&load(&[3], "us")).await.unwrap();
    assert_eq!((outcome.inserted, outcome.version), (1, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_after_the_read_back_keeps_its_files() {
    let world = World::with_table().await;
    let late = Fault::LandLate(Duration::from_millis(2));
    let writer = world.writer().fault(commit(1), late).fault(commit(1), Fault::Fail);
    assert_eq!(writer.run(&load(&[3], "us")).await.unwrap().version, Some(1));
    assert_eq!((writer.count(upload()), world.rows().await.as_str()), (1, "1:old 2:old 3:us"));
}

#[tokio::test]
async fn a_commit_that_timed_out_and_lost_is_rechecked() {
    let world = World::with_table().await;
    let writer =
        world.writer().fault(commit(1), Fault::Fail).before(read_back(1), async |w| w.append(&[3]).await);
    assert_eq!(writer.run(&load(&[3, 4], "us")).await.unwrap().inserted, 1);
    world.assert_tidy().await;
}

#[tokio::test]
async fn an_outcome_that_cannot_be_learned_is_its_own_error_and_deletes_nothing() {
    for (fault, rerun_inserts) in [(Fault::LoseReply, 0), (Fault::Fail, 1)] {
        let world = World::with_table().await;
        let writer = world
            .writer()
            .set("commit_timeout", "0s")
            .await
            .fault(commit(1), fault)
            .fault(read_back(1), Fault::Fail);
        let error = writer.run(&load(&[3], "us")).await.unwrap_err();
        assert!(
            matches!(error, Error::OutcomeUnknown { version: 1, .. })
                && error.to_string().contains("rerun is safe")
        );
        assert_eq!(writer.count((Verb::Delete, "part-".into())), 0);
        assert_eq!(world.run(&load(&[3], "us")).await.inserted, rerun_inserts);
        assert_eq!(world.rows().await, "1:old 2:old 3:us");
    }
}

#[tokio::test]
async fn failures_before_the_commit_clean_up_and_say_whether_to_try_again() {
    for (moment, fault, is_transient) in [(upload(), Fault::LoseReply, true), (commit(1), Fault::Deny, false)]
    {
        let world = World::with_table().await;
        let error = world.writer().fault(moment, fault).run(&load(&[3], "us")).await.unwrap_err();
        assert!(matches!(error, Error::Storage { transient, .. } if transient == is_transient), "{error}");
        world.assert_tidy().await;
    }
}

#[tokio::test]
async fn a_store_that_ignores_conditions_is_refused() {
    for world in [World::default(), World::with_table().await] {
        let before = world.paths().await;
        let probe = || (Verb::Put, ".probe".to_owned());
        let writer =
            world.writer().fault(probe(), Fault::IgnoreCondition).fault(probe(), Fault::IgnoreCondition);
        let error = writer.run(&load(&[7], "us")).await.unwrap_err();
        assert!(
            matches!(&error, Error::InvalidTarget { message, .. } if message.contains("atomic create")),
            "{error}"
        );
        assert_eq!(world.paths().await, before);
    }
}

#[tokio::test]
async fn an_outage_of_the_probe_alone_does_not_waste_the_uploads() {
    let world = World::with_table().await;
    let writer = world.writer().fault((Verb::Put, ".probe".into()), Fault::Fail);
    assert_eq!(writer.run(&load(&[7], "us")).await.unwrap().inserted, 1);
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_checkpoint_hint_or_listing_gives_the_same_table() {
    for (hint_seconds, listing_seconds) in [(2, 1), (1, 2)] {
        let world = World::with_table().await;
        world.run(&load(&[7], "us")).await;
        world.checkpoint().await;
        world.remove(|path| path == commit(0).1).await;
        world.run(&load(&[8], "us")).await;
        let pause = |seconds| move |_| async move { tokio::time::sleep(Duration::from_secs(seconds)).await };
        let writer = world.writer().before((Verb::Get, "_last_checkpoint".into()), pause(hint_seconds));
        let writer = writer.before((Verb::List, "_delta_log".into()), pause(listing_seconds));
        assert_eq!(writer.run(&load(&[1, 7, 8, 9], "us")).await.unwrap().inserted, 1);
    }
}

#[tokio::test]
async fn a_checkpoint_comes_at_the_tables_interval_and_its_failure_is_a_warning() {
    let world = World::with_table().await;
    world.set_property("delta.checkpointInterval", "2").await;
    let writer = world.writer().fault((Verb::Put, "checkpoint.parquet".into()), Fault::Deny);
    let outcome = writer.run(&load(&[3], "us")).await.unwrap();
    assert!(outcome.inserted == 1 && outcome.warnings[0].contains("checkpoint"), "{outcome:?}");
    for id in [4, 5] {
        assert_eq!(writer.run(&load(&[id], "us")).await.unwrap().warnings, Vec::<String>::new());
    }
    world.remove(|path| (0..4).any(|version| path == commit(version).1)).await;
    assert_eq!(world.run(&load(&[1, 5, 6], "us")).await.inserted, 1);
}

#[tokio::test]
async fn a_killed_first_run_does_not_block_the_rerun_and_excuses_only_its_own_files() {
    let world = World::default();
    let _killed = frozen(world.writer(), commit(0), load(&[1, 2], "killed")).await;
    let leftovers = world.paths().await;
    assert_eq!(leftovers.len(), 2, "a marker and a data file: {leftovers:?}");

    let foreign = World { store: world.store.fork().into() };
    foreign.remove(|path| path.ends_with(".pending")).await;
    assert!(matches!(foreign.writer().run(&load(&[1], "us")).await, Err(Error::InvalidTarget { .. })));

    assert!(world.run(&load(&[1, 2], "us")).await.created);
    assert_eq!(world.rows().await, "1:us 2:us");
}

#[tokio::test]
async fn a_kill_between_the_quarantine_and_the_commit_loses_and_repeats_nothing() {
    let world = World::with_table().await;
    let sql = load_with(
        "OPTIONS (conflicts = 'quarantine', quarantine_table = 'memory://lake/bad')",
        &[2, 3],
        "us",
    );
    let _killed = frozen(world.writer(), commit(1), sql.clone()).await;
    assert_eq!(world.number("SELECT count(*) FROM 'memory://lake/bad'").await, 1);
    let outcome = world.run(&sql).await;
    assert_eq!((outcome.inserted, outcome.quarantined), (1, 1));
    assert_eq!(world.number("SELECT count(*) FROM 'memory://lake/bad'").await, 1);
}

#[tokio::test]
async fn cancelling_waits_for_an_upload_in_flight_and_then_removes_it() {
    let world = World::with_table().await;
    let (writer, cancelled) = world.writer().cancel_before(upload());
    let run = writer.context.run_sql(load(&[3], "us")).cancel_on(cancelled);
    assert!(matches!(run.outcome().await, Err(Error::Cancelled)));
    assert_eq!(writer.count((Verb::Delete, "part-".into())), 1);
    world.assert_tidy().await;
}

#[tokio::test]
async fn cancelling_during_the_commit_reports_that_it_landed() {
    let world = World::with_table().await;
    let (cancel, cancelled) = oneshot::channel::<()>();
    let writer = world.writer().before(commit(1), async move |_| {
        drop(cancel);
        tokio::task::yield_now().await;
    });
    let run = writer.context.run_sql(load(&[3], "us")).cancel_on(async { drop(cancelled.await) });
    assert_eq!(run.outcome().await.unwrap().version, Some(1));
}

#[tokio::test]
async fn dropping_the_statement_cleans_up_in_the_background() {
    let world = World::with_table().await;
    let (removing, removal) = oneshot::channel();
    let (reached, arrival) = oneshot::channel();
    let writer = world.writer().before(upload(), async |_| ()).before(
        (Verb::List, "_delta_log".into()),
        async move |_| {
            reached.send(()).unwrap();
            std::future::pending().await
        },
    );
    let writer = writer.before((Verb::Delete, "part-".into()), async move |_| removing.send(()).unwrap());
    let frame = writer.context.run_sql(load(&[3], "us")).await.unwrap();
    tokio::select! {
        result = frame.collect() => panic!("{result:?}"),
        _ = arrival => {}
    }
    removal.await.unwrap();
    world.assert_tidy().await;
}
