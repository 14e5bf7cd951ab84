//! Checkpoints and data files that are cut short, or have a flipped bit.

use datafusion::object_store::ObjectStoreExt;
use serde_json::json;

use super::world::{TABLE, World, commit, load};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, NoticeKind};

fn checkpoint(version: u64) -> String {
    format!("t/_delta_log/{version:020}.checkpoint.parquet")
}

/// The keys 1 to 6 at version 5, with checkpoints at 2 and 4, of which the `cut` ones are damaged.
async fn with_cut_checkpoints(cut: &[u64]) -> World {
    let world = World::with_table().await;
    world.set_property("delta.checkpointInterval", "2").await;
    for id in 3..=6 {
        world.run(&load(&[id], "us")).await;
    }
    for &version in cut {
        let path = checkpoint(version).into();
        let start = world.store.get_range(&path, 0..100).await.unwrap();
        world.store.put(&path, start.into()).await.unwrap();
    }
    world
}

#[tokio::test]
async fn a_cut_checkpoint_is_passed_over_with_a_warning_until_the_next_commit_supersedes_it() {
    for (cut, removed) in [(&[4][..], 0..2), (&[2, 4], 0..0)] {
        let world = with_cut_checkpoints(cut).await;
        world.remove(|path| removed.clone().any(|version| path == commit(version).1)).await;
        let writer = world.writer();
        let results = writer.context.run_sql(load(&[1, 4, 6, 7], "us")).execute().await.unwrap();
        assert_eq!(results.outcome().unwrap().inserted, 1);
        let notices = results.notices();
        assert_eq!(
            Vec::from_iter(notices.iter().map(|notice| notice.kind)),
            vec![NoticeKind::Checkpoint; cut.len()]
        );
        assert!(notices[0].message.contains("checkpoint at version 4"), "{notices:?}");

        let next = writer.context.run_sql(format!("SELECT * FROM '{TABLE}'")).execute().await.unwrap();
        assert_eq!(next.notices(), []);
        assert_eq!(world.rows().await, "1:old 2:old 3:us 4:us 5:us 6:us 7:us");
    }
}

#[tokio::test]
async fn time_travel_and_vacuum_pass_over_a_cut_checkpoint() {
    let world = with_cut_checkpoints(&[4]).await;
    assert_eq!(world.number(&format!("SELECT count(*) FROM '{TABLE}' VERSION AS OF 4")).await, 5);
    let files = world.paths().await;
    world.query(&format!("VACUUM '{TABLE}' DRY RUN")).await;
    assert_eq!(world.paths().await, files);
}

#[tokio::test]
async fn a_cut_checkpoint_is_an_error_if_an_entry_that_it_stands_for_is_gone() {
    for removed in [&[3][..], &[4], &[4, 5]] {
        let world = with_cut_checkpoints(&[4]).await;
        world.remove(|path| removed.iter().any(|&version| path == commit(version).1)).await;
        let error = world.writer().run(&load(&[5], "us")).await.unwrap_err();
        assert!(
            matches!(&error, Error::DamagedTable { problem, .. } if problem.contains("version 4")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_page_that_fails_its_checksum_makes_no_duplicate() {
    let sound = include_bytes!("../../fixtures/page-checksums.parquet").to_vec();
    let mut flipped = sound.clone();
    flipped[sound.windows(6).position(|bytes| bytes == b"second").unwrap()] ^= 1;
    let world = World::default();
    world.query(&format!("CREATE TABLE '{TABLE}' (id STRING) USING DELTA")).await;
    let add = json!({"add": {
        "path": "keys.parquet", "size": sound.len(), "partitionValues": {}, "modificationTime": 0, "dataChange": true
    }});
    world.store.put(&commit(1).1.into(), add.to_string().into()).await.unwrap();
    let insert = format!("INSERT NEW INTO '{TABLE}' KEYS (id) VALUES ('second key')");

    world.store.put(&"t/keys.parquet".into(), sound.into()).await.unwrap();
    assert_eq!(world.run(&insert).await.skipped, 1);
    world.store.put(&"t/keys.parquet".into(), flipped.into()).await.unwrap();
    let error = world.writer().run(&insert).await.unwrap_err().to_string();
    assert!(error.contains("keys.parquet") && error.contains("checksum"), "{error}");
}
