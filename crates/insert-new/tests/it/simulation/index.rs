//! Someone who creates an index, drops it, and above all damages it.

use std::time::Duration;

use datafusion::object_store::ObjectStoreExt;
use datafusion::prelude::SessionContext;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::world::{TABLE, World};
use datafusion_insert_new::prelude::*;

/// `context` may fail at any call, and the table may not exist yet, so its results are not judged.
pub async fn meddle(world: &World, context: SessionContext, mut random: StdRng, forges: bool) {
    let mut has_index = false;
    for _ in 0..random.random_range(10..40) {
        tokio::time::sleep(Duration::from_millis(random.random_range(0..60))).await;
        match random.random_range(0..20) {
            0 => has_index = context.drop_index(TABLE, ["id"]).await.is_err() && has_index,
            draw if draw == 1 || !has_index => has_index = context.create_index(TABLE, ["id"]).await.is_ok(),
            2..10 if forges => forge(world).await,
            2..10 => damage(world, &mut random).await,
            _ => {}
        }
    }
}

/// Changes each index file's first entry so that its checksum still holds, which no accident does.
async fn forge(world: &World) {
    const CRC32_POLYNOMIAL: [u8; 5] = [0x41, 0x06, 0x71, 0xdb, 0x01];
    for path in world.paths().await.iter().filter(|path| path.ends_with(".piece")) {
        let mut bytes = world.store.get(&path.as_str().into()).await.unwrap().bytes().await.unwrap().to_vec();
        bytes.iter_mut().skip(1).zip(CRC32_POLYNOMIAL).for_each(|(byte, change)| *byte ^= change);
        world.store.put(&path.as_str().into(), bytes.into()).await.unwrap();
    }
}

async fn damage(world: &World, random: &mut StdRng) {
    let mut files = world.paths().await;
    let spares_others = random.random_bool(0.8);
    files.retain(|path| path.contains("_insert_new/") && (path.ends_with(".piece") || !spares_others));
    let (Some(victim), Some(other)) = (files.choose(random), files.choose(random)) else { return };
    let read =
        async |path: &str| world.store.get(&path.into()).await.unwrap().bytes().await.unwrap().to_vec();
    let mut bytes = read(victim).await;
    let (length, at) = (bytes.len(), random.random_range(0..bytes.len().max(1)));
    match random.random_range(0..7) {
        0 => return world.remove(|path| path == victim).await,
        1 => bytes.truncate(at),
        2 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
        3 => bytes.iter_mut().skip(at).take(length / 3).for_each(|byte| *byte = 0),
        4 => bytes = read(other).await,
        // The first entry, since most of so small a piece is its description.
        _ => bytes.iter_mut().take(8).for_each(|byte| *byte = random.random()),
    }
    world.store.put(&victim.as_str().into(), bytes.into()).await.unwrap();
}
