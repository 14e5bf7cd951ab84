//! What a load reads with an index, and that it finds what it would find without.

use std::sync::Arc;

use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::{load, on_piece, scrambled};
use crate::store::Verb;
use crate::world::{TABLE, World, commit, register};
use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;

fn limited(world: &World, limit: usize) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(limit)));
    let config = SessionConfig::new().with_batch_size(512).with_target_partitions(2);
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap()).with_insert_new();
    register(&context, world.store.clone());
    context
}

#[tokio::test]
async fn only_files_with_a_hit_or_without_cover_are_opened() {
    let world = World::indexed(5, 100).await;
    let tried = async |numbers| {
        let (outcome, opened) = world.writer().try_out(&scrambled(numbers)).await;
        (outcome.inserted, opened)
    };
    assert_eq!(tried(1000..1100).await, (100, 0));
    assert_eq!(tried(390..600).await, (100, 2));
    world.append_scrambled(500..550).await;
    assert_eq!(tried(1000..1100).await, (100, 1));
    assert_eq!(tried(490..600).await, (50, 2));
}

#[tokio::test]
async fn a_large_piece_is_read_in_ranges_and_every_key_is_found() {
    let world = World::indexed(2, 35_000).await;
    let (status, writer) = (world.status().await, world.writer());
    assert!(status.bytes < 8 * 70_000, "{status:?}");
    let sql = format!("EXPLAIN ANALYZE {}", load(7..8));
    let plan = crate::world::text_of(&world.query(&sql).await);
    let read = regex::Regex::new(r"index_bytes_read=([\d.]+) K").unwrap().captures(&plan).expect(&plan);
    assert!(read[1].parse::<f64>().unwrap() < 80.0, "{plan}");
    for (start, new) in [(0, 0), (20_000, 10_000)] {
        assert_eq!(writer.try_out(&scrambled(start..start + 60_000)).await.0.inserted, new);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_covered_only_once_all_of_its_segments_are() {
    let world = World::default();
    let rows = "SELECT value * 2 AS id FROM range(1100000)";
    world.run(&format!("INSERT NEW INTO '{TABLE}' KEYS (id) {rows}")).await;
    // Too little for both segments to share a piece.
    let status = limited(&world, 40 << 20).create_index(TABLE, ["id"]).await.unwrap();
    assert_eq!((status.files, status.files_covered, status.pieces), (1, 1, 2));

    let around_the_cut = "SELECT value AS id FROM range(2097100, 2097200)";
    assert_eq!(world.writer().try_out(around_the_cut).await.0.inserted, 50);
    assert_eq!(world.writer().try_out("VALUES (2097153)").await.1, 0);
    let (first, second) = (world.pieces().await.remove(0), world.pieces().await.remove(1));
    let lost =
        if world.bytes(&first).await.len() < world.bytes(&second).await.len() { first } else { second };
    world.remove(|path| path == lost).await;
    assert_eq!(world.status().await.files_covered, 0);
    assert_eq!(world.writer().try_out(around_the_cut).await.0.inserted, 50);
    world.run(&format!("INSERT NEW INTO '{TABLE}' KEYS (id) VALUES (0)")).await;
    world.assert_covered().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tight_memory_limit_gives_smaller_pieces_and_the_same_result() {
    let world = World::indexed(8, 10_000).await;
    let context = limited(&world, 2 << 20);
    context.drop_index(TABLE, ["id"]).await.unwrap();
    assert_eq!(context.create_index(TABLE, ["id"]).await.unwrap().pieces, 2);
    assert_eq!(context.run_sql(load(50_000..100_000)).outcome().await.unwrap().inserted, 20_000);
    world.assert_covered().await;
    assert_eq!(context.runtime_env().memory_pool.reserved(), 0);

    context.drop_index(TABLE, ["id"]).await.unwrap();
    let error = limited(&world, 1000).create_index(TABLE, ["id"]).await.unwrap_err();
    assert!(matches!(error, Error::OutOfResources { .. }), "{error}");
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_piece_that_is_merged_away_during_a_lookup_gives_way_to_its_successor() {
    for reads_before in [0, 1] {
        let world = World::indexed(2, 5_000).await;
        let merge = async |world: World| drop(world.run(&load(10_000..16_000)).await);
        let writer =
            (0..reads_before).fold(world.writer(), |w, _| w.before(on_piece(Verb::Get), async |_| ()));
        let (outcome, opened) = writer.before(on_piece(Verb::Get), merge).try_out(&scrambled(0..9)).await;
        assert_eq!((outcome.skipped, opened, outcome.warnings), (9, 1, vec![]));
        assert_eq!(world.pieces().await.len(), 1);
    }
}

#[tokio::test]
async fn a_key_that_a_rival_commits_meanwhile_is_still_seen() {
    let world = World::indexed(1, 100).await;
    let writer = world.writer().before(commit(1), async |world| drop(world.run(&load(100..150)).await));
    assert_eq!(writer.run(&load(90..200)).await.unwrap().inserted, 50);
    world.assert_covered().await;
    assert_eq!(world.status().await.rows_covered, 200);
}

#[tokio::test]
async fn the_outcome_says_when_an_index_would_help() {
    let world = World::indexed(4, 500).await;
    let writer = world.writer();
    let would_help = async |query: &str| writer.try_out(query).await.0.index_would_help;
    assert!(!would_help(&scrambled(3000..3010)).await);
    writer.context.drop_index(TABLE, ["ID"]).await.unwrap();
    assert!(would_help(&scrambled(3000..3010)).await);
    assert!(!would_help(&scrambled(3000..4000)).await, "the batch is half as large as the table");
    assert!(!would_help("VALUES (20000000)").await, "statistics rule out every file");
}

#[tokio::test]
async fn creating_and_dropping_count_as_ddl() {
    let world = World::indexed(1, 10).await;
    let (context, before) = (world.writer().context, world.paths().await);
    for verb in ["CREATE", "DROP"] {
        let statement = context.run_sql(format!("{verb} INDEX ON '{TABLE}' (id)"));
        let error = statement.options(SQLOptions::new().with_allow_ddl(false)).await.unwrap_err();
        assert!(error.to_string().contains("counts as DDL"), "{error}");
    }
    let error = context.create_index(TABLE, [""; 0]).await.unwrap_err();
    assert!(error.to_string().contains("needs columns"), "{error}");
    assert_eq!(world.paths().await, before);
}
