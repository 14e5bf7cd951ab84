//! Loaders that race over one landing folder and die, while files arrive and are replaced and the table is restored.
//!
//! In the end one healthy run must leave every key of every file in the table, once.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion::object_store::ObjectStoreExt;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_file_readers::FileReadersExt;
use futures::future::join_all;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::history::History;
use super::rewrites::{query, run};
use super::{Sabotage, for_every_seed, on_paused_clock, session_of};
use crate::ledger::{LOAD, land};
use crate::rewrites::sql;
use crate::world::World;

/// With `hides_restores`, the log calls each RESTORE something else.
fn simulate(seed: u64, hides_restores: bool) -> Result<(), String> {
    on_paused_clock(async {
        let (world, mut random) = (World::default(), StdRng::seed_from_u64(seed));
        let history = History::new(&world);
        let fault_rate = *[0.0, 0.01, 0.04].choose(&mut random).unwrap();
        let session = |random: &mut StdRng, fault_rate, life| {
            let builder = SessionStateBuilder::new_with_default_features();
            let context = session_of(
                builder,
                &world,
                &history,
                StdRng::from_rng(random),
                (fault_rate, Sabotage::None),
                life,
            );
            context.with_delta_sql(Destructive::ALL.to_vec()).with_file_readers()
        };
        let healthy = session(&mut random, 0.0, usize::MAX);
        let create = "CREATE TABLE T (id BIGINT, writer STRING) USING DELTA \
                      TBLPROPERTIES ('delta.checkpointInterval' = '4', 'insertNew.duplicates' = 'any')";
        query(&healthy, sql(create)).await?;

        let loader = |_| {
            let life = if random.random_bool(0.5) { random.random_range(1..120) } else { usize::MAX };
            let context = session(&mut random, fault_rate, life);
            let load = LOAD.replace("/')", ["/')", "/', max_files => 1)"].choose(&mut random).unwrap());
            let deadlines = [(); 5].map(|()| Duration::from_millis(random.random_range(0..3000)));
            async move {
                for deadline in deadlines {
                    drop(timeout(deadline, run(&context, load.clone())).await);
                    sleep(deadline / 10).await;
                }
            }
        };
        let loaders = join_all((0..3).map(loader).collect_vec());
        let mut files = BTreeMap::<String, Vec<i64>>::new();
        let others =
            async {
                for step in 0..8 {
                    let name = format!("f{}", random.random_range(0..6));
                    let ids = files.entry(name.clone()).or_default();
                    ids.extend(
                        [100 + step, random.random_range(0..5)]
                            .into_iter()
                            .filter(|id| !ids.contains(id))
                            .collect_vec(),
                    );
                    land(&world, &name, ids).await;
                    sleep(Duration::from_millis(random.random_range(0..600))).await;
                    if random.random_bool(0.2) {
                        let version = random.random_range(0..history.versions("t").len());
                        drop(run(&healthy, sql(&format!("RESTORE T TO VERSION AS OF {version}"))).await);
                        for path in world.paths().await.into_iter().filter(|path| {
                            hides_restores && path.contains("_log/0") && path.ends_with("json")
                        }) {
                            let entry =
                                world.store.get(&path.as_str().into()).await.unwrap().bytes().await.unwrap();
                            if String::from_utf8_lossy(&entry).contains("RESTORE") {
                                let hidden = String::from_utf8_lossy(&entry).replace("RESTORE", "WRITE");
                                world.store.put(&path.into(), hidden.into()).await.unwrap();
                            }
                        }
                    }
                }
            };
        tokio::join!(loaders, others);
        // Commits that are still on their way land now.
        sleep(Duration::from_secs(60)).await;

        let last = session(&mut random, 0.0, usize::MAX);
        query(&last, LOAD.to_owned()).await?;
        let stored = query(&last, sql("SELECT id FROM T ORDER BY id")).await?;
        let expected = files.values().flatten().sorted().dedup().join(" ");
        ensure!(stored == expected, "the table has {stored}, and the files have {expected}");
        let again = query(&last, LOAD.to_owned()).await?;
        ensure!(again.starts_with("0:0:"), "a further run read files again: {again}");
        Ok(())
    })
}

#[test]
fn no_file_is_lost() {
    for_every_seed(0..40, |seed, _| simulate(seed, false));
}

#[test]
fn the_auditor_catches_a_ledger_that_misses_a_restore() {
    let problem = (0..40).find_map(|seed| simulate(seed, true).err());
    assert!(problem.as_ref().is_some_and(|problem| problem.contains("the files have")), "{problem:?}");
}
