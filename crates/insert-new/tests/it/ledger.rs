//! The ledger of `new_files` beside rivals and faults, and what it costs. Its results are in `sql-tests/`.

use datafusion::object_store::ObjectStoreExt;
use datafusion_file_readers::FileReadersExt;
use datafusion_insert_new::Outcome;
use itertools::Itertools;

use crate::rewrites::{act, sql};
use crate::store::{Fault, Verb};
use crate::world::{Moment, World, Writer, commit, load};

pub const LOAD: &str =
    "INSERT NEW INTO 'memory://lake/t' KEYS (id) SELECT * FROM new_files('memory://lake/in/')";

pub async fn land(world: &World, name: &str, ids: &[i64]) {
    let text = format!("id,writer\n{}", ids.iter().map(|id| format!("{id},{name}\n")).join(""));
    world.store.put(&format!("in/{name}.csv").into(), text.into()).await.unwrap();
}

fn loader(world: &World) -> Writer {
    let writer = world.writer();
    drop(writer.context.clone().with_file_readers());
    writer
}

async fn run(world: &World) -> Outcome {
    loader(world).run(LOAD).await.unwrap()
}

fn ledger(verb: Verb) -> Moment {
    (verb, "t/_insert_new/loaded/".into())
}

async fn segments(world: &World) -> Vec<String> {
    world.paths().await.into_iter().filter(|path| path.contains("/loaded/")).collect()
}

#[tokio::test]
async fn a_run_lists_once_and_opens_only_the_new_files() {
    let world = World::with_table().await;
    let writer = loader(&world);
    for round in 0..150 {
        land(&world, &format!("old{round}"), &[1]).await;
        writer.run(LOAD).await.unwrap();
    }
    assert!(segments(&world).await.len() <= 3);
    land(&world, "new", &[3]).await;
    let writer = loader(&world);
    assert_eq!(writer.run(LOAD).await.unwrap().inserted, 1);
    assert_eq!(
        (
            writer.count((Verb::List, "in".into())) - writer.count((Verb::List, "_insert_new".into())),
            writer.count((Verb::Get, "in/old".into()))
        ),
        (1, 0)
    );
}

#[tokio::test]
async fn a_failed_commit_claims_no_file_and_a_failed_ledger_only_warns() {
    let world = World::with_table().await;
    land(&world, "a", &[3]).await;
    loader(&world).fault(commit(1), Fault::Deny).run(LOAD).await.unwrap_err();
    let outcome = loader(&world).fault(ledger(Verb::Put), Fault::Fail).run(LOAD).await.unwrap();
    assert!(outcome.inserted == 1 && outcome.warnings[0].contains("read again"), "{outcome:?}");
    assert_eq!([run(&world).await.skipped, run(&world).await.skipped], [1, 0]);
}

#[tokio::test]
async fn a_ledger_that_cannot_be_reached_is_not_taken_for_empty() {
    let world = World::with_table().await;
    land(&world, "a", &[3]).await;
    run(&world).await;
    assert!(loader(&world).fault(ledger(Verb::Get), Fault::Fail).run(LOAD).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_damaged_segment_is_forgotten_and_replaced() {
    let world = World::with_table().await;
    land(&world, "a", &[3]).await;
    run(&world).await;
    world.store.put(&segments(&world).await[0].as_str().into(), "{".into()).await.unwrap();
    assert_eq!([run(&world).await.skipped, run(&world).await.skipped], [1, 0]);
    assert_eq!(segments(&world).await.len(), 1);
}

#[tokio::test]
async fn a_restore_during_the_run_voids_its_entry() {
    let world = World::with_table().await;
    world.append(&[3]).await;
    land(&world, "a", &[3, 4]).await;
    let rival = async |world| act(&world, "RESTORE T TO VERSION AS OF 0").await;
    loader(&world).before(commit(2), rival).run(LOAD).await.unwrap();
    run(&world).await;
    assert_eq!(world.rows().await, "1:old 2:old 3:a 4:a");
}

#[tokio::test]
async fn another_engines_restore_is_found_behind_a_checkpoint_or_assumed_once_the_log_is_gone() {
    for cleans_log in [false, true] {
        let world = World::with_table().await;
        land(&world, "a", &[3]).await;
        run(&world).await;
        world.delta_rs().await.restore().with_version_to_restore(0).await.unwrap();
        world.append(&[9]).await;
        if cleans_log {
            world.clean_up_log().await
        } else {
            world.checkpoint().await
        }
        assert_eq!([run(&world).await.inserted, run(&world).await.skipped], [1, 0]);
    }
}

#[tokio::test]
async fn an_idle_run_keeps_the_ledger_ahead_of_log_clean_up() {
    let world = World::with_table().await;
    land(&world, "a", &[3]).await;
    run(&world).await;
    act(&world, "DELETE FROM T WHERE id = 3").await;
    world.run(&load(&[9], "other")).await;
    world.checkpoint().await;
    run(&world).await;
    world.clean_up_log().await;
    assert_eq!(run(&world).await.inserted, 0);
}

#[tokio::test]
async fn a_table_made_again_starts_afresh() {
    let world = World::with_table().await;
    land(&world, "a", &[3]).await;
    run(&world).await;
    world.remove(|path| path.starts_with("t/") && !path.contains("_insert_new")).await;
    world.run(&load(&[1], "again")).await;
    world.run(&load(&[2], "again")).await;
    assert_eq!(run(&world).await.inserted, 1);
    assert_eq!(segments(&world).await.len(), 1);
}

/// Users' ledgers depend on this name, on its folder and on these fields.
#[tokio::test]
async fn a_segment_of_format_1_is_read_under_the_default_name() {
    let world = World::with_table().await;
    land(&world, "a", &[3]).await;
    let file = world.store.head(&"in/a.csv".into()).await.unwrap();
    let segment = format!(
        r#"{{"tableId": "{}", "name": "query-16c40942ba8c9e58", "coverage": {{"from": 0, "through": 0, "restores": []}},
            "loads": [{{"run": "r", "readVersion": 0, "version": 0, "loadedAt": 0, "source": "memory://lake/in/",
                        "files": [{{"url": "memory://lake/in/a.csv", "size": {}, "tag": "{}"}}]}}]}}"#,
        world.delta_rs().await.snapshot().unwrap().metadata().id(),
        file.size,
        file.e_tag.unwrap()
    );
    world
        .store
        .put(&"t/_insert_new/loaded/3a0c692da858e4ddb3ae59a0e0454ce1/0.v1.json".into(), segment.into())
        .await
        .unwrap();
    assert_eq!(
        run(&world).await.inserted,
        0,
        "{:?}",
        world.query(&sql("SELECT name FROM loaded_files( T )")).await
    );
}
