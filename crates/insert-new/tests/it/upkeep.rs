//! Compaction after a load. The clean-up of the log is in `sql-tests/upkeep.slt`.

use datafusion_delta_sql::{DeltaSqlExt, Destructive};

use crate::store::Fault;
use crate::world::{World, commit, load};

async fn files(world: &World) -> usize {
    world.delta_rs().await.get_file_uris().unwrap().count()
}

/// A table that asks for compaction, with one file too few for it. Its next version is 32.
async fn nearly_due() -> World {
    let world = World::with_table().await;
    world.set_property("delta.autoOptimize.autoCompact", "true").await;
    let writer = world.writer();
    for id in 10..40 {
        writer.run(&load(&[id], "new")).await.unwrap();
    }
    assert_eq!(files(&world).await, 31);
    world
}

#[tokio::test]
async fn small_files_are_compacted_only_with_approval() {
    let world = nearly_due().await;
    let writer = world.writer();
    drop(writer.context.clone().with_delta_sql([Destructive::Rows, Destructive::Vacuum]));
    writer.run(&load(&[40], "new")).await.unwrap();
    assert_eq!(files(&world).await, 32);

    let outcome = world.run(&load(&[41], "new")).await;
    assert_eq!((outcome.version, files(&world).await), (Some(33), 1));
    assert_eq!(world.read_twice("SELECT count(*), count(DISTINCT id) FROM t ").await, "34:34");
}

#[tokio::test]
async fn a_failed_compaction_is_a_warning() {
    let world = nearly_due().await;
    let outcome = world.writer().fault(commit(33), Fault::Deny).run(&load(&[40], "new")).await.unwrap();
    assert!(outcome.committed && outcome.warnings[0].contains("not compacted"), "{outcome:?}");
    world.assert_tidy().await;
}
