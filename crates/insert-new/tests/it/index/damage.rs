//! A damaged index changes no result. It is passed over with a warning, and then repaired.

use super::{load, on_piece, scrambled};
use crate::store::{Fault, Verb};
use crate::world::{TABLE, World};
use datafusion_insert_new::prelude::*;

/// `piece` with another version in its trailer, and the checksum to go with it.
fn as_version(mut piece: Vec<u8>, version: u32) -> Vec<u8> {
    let end = piece.len();
    let length = u32::from_le_bytes(piece[end - 16..end - 12].try_into().unwrap()) as usize;
    piece[end - 12..end - 8].copy_from_slice(&version.to_le_bytes());
    let checksum = crc32fast::hash(&piece[end - 16 - length..end - 8]);
    piece[end - 8..end - 4].copy_from_slice(&checksum.to_le_bytes());
    piece
}

#[tokio::test]
async fn each_kind_of_damage_is_named_and_repaired() {
    let other = World::indexed(3, 200).await;
    let foreign = other.bytes(&other.pieces().await[0]).await.to_vec();
    for warning in
        ["is missing", "cut short", "has a block", "has a directory", "has a description", "another table"]
    {
        let world = World::indexed(3, 200).await;
        let path = world.pieces().await.remove(0);
        let mut piece = world.bytes(&path).await.to_vec();
        let end = piece.len();
        match warning {
            "cut short" => piece.truncate(end - 9),
            "has a block" => piece[1000..2000].fill(0),
            "has a directory" => piece[600 * 8] ^= 1,
            "has a description" => piece[end - 30] ^= 1,
            _ => piece.clone_from(&foreign),
        }
        world.overwrite(&path, piece).await;
        world.remove(|doomed| doomed == path && warning == "is missing").await;

        let outcome = world.run(&load(0..610)).await;
        assert_eq!(outcome.inserted, 10, "{warning}");
        assert!(
            matches!(&outcome.warnings[..], [only] if only.contains(warning) && only.contains(&path)),
            "{outcome:?}"
        );
        world.assert_covered().await;
    }
}

#[tokio::test]
async fn no_changed_byte_and_no_cut_goes_unnoticed() {
    let world = World::indexed(1, 4).await;
    let (path, writer) = (world.pieces().await.remove(0), world.writer());
    let piece = world.bytes(&path).await;
    for at in 0..piece.len() {
        let mut flipped = piece.to_vec();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [flipped.into(), piece.slice(..at)].into_iter().take(if at % 16 == 0 { 2 } else { 1 })
        {
            world.overwrite(&path, damaged).await;
            let (outcome, _) = writer.try_out(&scrambled(0..5)).await;
            assert_eq!((outcome.inserted, outcome.warnings.len()), (1, 1), "byte {at}");
        }
    }
}

#[tokio::test]
async fn a_piece_of_a_newer_format_is_left_for_those_who_read_it() {
    let world = World::indexed(2, 50).await;
    let path = world.pieces().await.remove(0);
    world.overwrite(&path, as_version(world.bytes(&path).await.to_vec(), 2)).await;
    let outcome = world.run(&load(0..110)).await;
    assert!(outcome.inserted == 10 && outcome.warnings[0].contains("format version 2"), "{outcome:?}");
    assert!(world.pieces().await.contains(&path));
    assert_eq!(world.status().await.files_covered, 3);
}

#[tokio::test]
async fn an_outage_of_the_index_fails_no_load_and_removes_no_piece() {
    for (moment, warning) in [
        ((Verb::List, "_insert_new".into()), "without any index"),
        (on_piece(Verb::Get), "cannot be read"),
        (on_piece(Verb::Put), "was not updated"),
        ((Verb::Put, ".receipt".into()), "was not updated"),
        ((Verb::Delete, ".receipt".into()), "was not updated"),
    ] {
        let world = World::indexed(2, 50).await;
        let piece = world.pieces().await.remove(0);
        let outcome = world.writer().fault(moment, Fault::Fail).run(&load(0..110)).await.unwrap();
        assert!(outcome.inserted == 10 && outcome.warnings[0].contains(warning), "{outcome:?}");
        assert!(world.pieces().await.contains(&piece));
        assert_eq!(world.run(&load(0..120)).await.inserted, 10);
        assert_eq!(world.status().await.files_covered, 4);
    }
}

#[tokio::test]
async fn creating_it_again_finds_damage_that_no_load_has_met() {
    let world = World::indexed(2, 500).await;
    let path = world.pieces().await.remove(0);
    let mut piece = world.bytes(&path).await.to_vec();
    piece[5] ^= 1;
    world.overwrite(&path, piece).await;
    let status = world.writer().context.create_index(TABLE, ["id"]).await.unwrap();
    assert!(status.files_covered == 2 && status.warnings[0].contains("has a block"), "{status:?}");
    assert!(!world.pieces().await.contains(&path));
}

#[tokio::test]
async fn an_index_that_outlives_its_table_neither_blocks_nor_misleads_the_next() {
    let world = World::indexed(1, 50).await;
    world.remove(|path| !path.contains("_insert_new/")).await;
    assert!(world.run(&load(40..60)).await.created);
    let outcome = world.run(&load(0..60)).await;
    assert!(outcome.inserted == 40 && outcome.warnings[0].contains("another table"), "{outcome:?}");
    world.assert_covered().await;
}
