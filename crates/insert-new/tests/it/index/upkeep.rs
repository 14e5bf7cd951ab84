//! Loads keep the index up to date, whatever else happens to the table or to them.

use std::time::Duration;

use futures::future::join_all;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::{load, on_piece, scrambled};
use crate::store::Verb;
use crate::world::{TABLE, World, read_of_data};
use datafusion_insert_new::prelude::*;

#[tokio::test]
async fn many_loads_leave_few_pieces_that_hold_every_key() {
    let world = World::indexed(1, 1000).await;
    let writer = world.writer();
    for start in (1000..60_000).step_by(1000) {
        assert_eq!(writer.run(&load(start - 10..start + 1000)).await.unwrap().inserted, 1000);
        assert!(world.pieces().await.len() <= 4);
    }
    world.assert_covered().await;
    assert_eq!(writer.try_out(&scrambled(0..60_001)).await.0.inserted, 1);
    assert_eq!(writer.try_out(&scrambled(70_000..71_000)).await.1, 0);
}

#[tokio::test]
async fn a_rerun_covers_other_writers_files_and_drops_dead_ones_but_a_dry_run_does_not() {
    let world = World::indexed(3, 5000).await;
    let before = world.pieces().await;
    world.delta_rs().await.optimize().await.unwrap();
    world.append_scrambled(15_000..15_010).await;
    let paths = world.paths().await;
    world.writer().try_out(&scrambled(0..5)).await;
    world.query(&format!("EXPLAIN {}", load(0..5))).await;
    assert_eq!((world.status().await.files_covered, world.paths().await), (0, paths));

    assert!(!world.run(&load(0..5)).await.committed);
    world.assert_covered().await;
    assert!(matches!(&world.pieces().await[..], [only] if !before.contains(only)));
}

#[tokio::test]
async fn a_piece_that_is_partly_dead_is_rewritten_with_the_right_rows() {
    let world = World::default();
    let load = |start, end| {
        let rows = format!("SELECT value AS id, value / 2000 AS part FROM range({start}, {end})");
        format!("INSERT NEW INTO '{TABLE}' KEYS (id) PARTITIONED BY (part) {rows}")
    };
    world.run(&load(0, 10_000)).await;
    let before = world.writer().context.create_index(TABLE, ["id"]).await.unwrap();
    world.delta_rs().await.delete().with_predicate("part IN (0, 2)").await.unwrap();
    world.run(&load(2000, 2001)).await;
    assert!(world.status().await.bytes < before.bytes * 2 / 3);
    world.assert_covered().await;
    // Far apart, so that a hit which is a row off finds nothing.
    let sparse = "SELECT value * 100 AS id FROM range(100)";
    assert_eq!(world.writer().try_out(sparse).await.0.inserted, 40);
}

#[tokio::test]
async fn writers_that_merge_the_same_piece_lose_no_cover() {
    let world = World::indexed(1, 100).await;
    let rival = async |world: World| drop(world.run(&load(200..300)).await);
    let outcome = world.writer().before(on_piece(Verb::Put), rival).run(&load(100..200)).await.unwrap();
    assert_eq!(outcome.warnings, [""; 0]);
    world.assert_covered().await;
    world.run(&load(0..1)).await;
    assert_eq!((world.pieces().await.len(), world.status().await.rows_covered), (1, 300));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writers_store_each_key_once_and_warn_of_nothing() {
    let world = World::indexed(1, 100).await;
    let writer = async |number: i64| {
        let writer = world.writer();
        for round in 0..5 {
            let start = 100 * round + 15 * number;
            assert_eq!(writer.run(&load(start..start + 50)).await.unwrap().warnings, [""; 0]);
        }
    };
    join_all((0..6).map(writer)).await;
    world.run(&load(0..1)).await;
    world.assert_covered().await;
    assert_eq!(world.number(&format!("SELECT count(*) FROM '{TABLE}'")).await, 525);
}

#[tokio::test]
async fn a_piece_from_a_later_version_is_not_taken_for_dead() {
    let world = World::indexed(1, 20_000).await;
    let listing = || (Verb::List, "_insert_new".to_owned());
    let rival = async |world: World| drop(world.run(&load(20_000..20_010)).await);
    world.writer().before(listing(), async |_| ()).before(listing(), rival).run(&load(0..5)).await.unwrap();
    world.assert_covered().await;
}

#[tokio::test(start_paused = true)]
async fn a_load_spends_a_bounded_time_on_other_writers_files() {
    let world = World::indexed(1, 10).await;
    let away = world.paths().await.into_iter().find(|path| path.ends_with("definition.json")).unwrap();
    let definition = world.bytes(&away).await;
    world.remove(|path| path.contains("_insert_new/")).await;
    let writer = world.writer();
    for start in (10..300).step_by(10) {
        writer.run(&load(start..start + 10)).await.unwrap();
    }
    world.overwrite(&away, definition).await;

    // Statistics spare this load every file, so only its upkeep reads any, and slowly.
    let slow = (0..10).fold(world.writer(), |w, _| {
        w.before(read_of_data(), |_| async { sleep(Duration::from_secs(3)).await })
    });
    slow.context.run_sql(format!("INSERT NEW INTO '{TABLE}' KEYS (id) VALUES (-1)")).outcome().await.unwrap();
    assert_eq!(world.status().await.files_covered, 2, "its own file, and one more before the time was up");
    world.run(&load(0..1)).await;
    world.assert_covered().await;
}

#[tokio::test]
async fn cancelling_during_upkeep_gives_the_outcome_of_the_commit() {
    let world = World::indexed(1, 10).await;
    let (cancel, cancelled) = oneshot::channel::<()>();
    let hang = async |_| {
        drop(cancel);
        std::future::pending().await
    };
    let writer = world.writer().before(on_piece(Verb::Put), hang);
    let running = writer.context.run_sql(load(0..20)).cancel_on(async { drop(cancelled.await) });
    assert_eq!(running.outcome().await.unwrap().inserted, 10);
    assert_eq!(world.status().await.files_covered, 1);
}

#[tokio::test]
async fn a_piece_that_lands_after_a_drop_is_removed_by_the_next_load() {
    let world = World::indexed(1, 10).await;
    let dropping = async |world: World| world.writer().context.drop_index(TABLE, ["id"]).await.unwrap();
    world.writer().before(on_piece(Verb::Put), dropping).run(&load(0..20)).await.unwrap();
    assert_eq!(world.writer().context.indexes(TABLE).await.unwrap(), []);
    assert!(world.run(&load(0..30)).await.warnings[0].contains("was dropped"));
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_build_follows_files_that_are_compacted_and_vacuumed_under_it() {
    let world = World::indexed(2, 10).await;
    world.writer().context.drop_index(TABLE, ["id"]).await.unwrap();
    let compact = async |world: World| {
        let old = world.paths().await;
        world.delta_rs().await.optimize().await.unwrap();
        world.remove(|path| path.ends_with(".parquet") && old.iter().any(|old| old == path)).await;
    };
    // Both reads are held, and the second waits for the first.
    let (done, compacted) = oneshot::channel::<()>();
    let writer = world.writer().before(read_of_data(), async move |world| {
        compact(world).await;
        drop(done);
    });
    let writer = writer.before(read_of_data(), async |_| drop(compacted.await));
    let status = writer.context.create_index(TABLE, ["id"]).await.unwrap();
    assert_eq!((status.files, status.files_covered, status.rows_covered), (1, 1, 20));
}
