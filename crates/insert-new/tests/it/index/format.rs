//! Format version 1, pinned by a table that this code did not write.

use crate::store::Verb;
use crate::world::{TABLE, World};
use datafusion_insert_new::prelude::*;

#[tokio::test]
async fn version_1_is_read() {
    let world = World::from_fixture("index-v1", "t").await;
    world.assert_covered().await;
    let writer = world.writer();
    let rows = "SELECT 'north' AS place, value AS id FROM range(300) UNION ALL SELECT 'south', 1";
    let sql = format!("INSERT NEW INTO '{TABLE}' KEYS (place, id) OPTIONS (dry_run = true) {rows}");
    assert_eq!(writer.run(&sql).await.unwrap().skipped, 150);
    assert_eq!(writer.count((Verb::Get, "south.parquet".into())), 0);
}

#[tokio::test]
async fn version_1_is_written() {
    let world = World::from_fixture("index-v1", "t").await;
    let expected = world.bytes(&world.pieces().await[0]).await;
    let context = world.writer().context;
    context.drop_index(TABLE, ["id", "place"]).await.unwrap();
    context.create_index(TABLE, ["id", "place"]).await.unwrap();
    assert!(world.bytes(&world.pieces().await[0]).await == expected);
}
