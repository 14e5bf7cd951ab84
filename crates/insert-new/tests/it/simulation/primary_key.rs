//! Every statement that writes, racing under faults while a table gains and loses its primary key.
//!
//! The statements choose their keys without regard for each other. The auditor reads each version afterwards.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_insert_new::Error;
use futures::future::join_all;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::history::History;
use super::rewrites::{query, run};
use super::{KEYS, Sabotage, for_every_seed, on_paused_clock, session_of};
use crate::rewrites::sql;
use crate::world::World;

fn draw(random: &mut StdRng) -> String {
    let [a, b, n] = [KEYS, KEYS, 1000].map(|end| random.random_range(0..end));
    let rows = format!("VALUES ({a}, {n}), ({b}, {n})");
    let statements = [
        format!("INSERT NEW INTO T KEYS (id) {rows}"),
        format!("INSERT NEW INTO T KEYS (n) VALUES ({a}, {n})"),
        format!("INSERT INTO T {rows}"),
        format!("INSERT INTO T VALUES ({a}, {n})"),
        format!("INSERT INTO T VALUES (nullif({a}, {b}), {n})"),
        format!("INSERT INTO T {rows} ON CONFLICT (id) DO NOTHING"),
        format!("INSERT INTO T VALUES ({a}, {n}) ON CONFLICT (id) DO UPDATE SET id = {b}"),
        format!("UPDATE T SET id = {a} WHERE id = {}", b % 4),
        format!("UPDATE T SET n = {n} WHERE id < {a}"),
        format!("MERGE INTO T t USING ({rows}) s (id, n) ON t.n = s.n WHEN NOT MATCHED THEN INSERT *"),
        format!("INSERT INTO T REPLACE WHERE n = {n} {rows}"),
        format!("INSERT OVERWRITE T {rows}"),
        format!("DELETE FROM T WHERE id = {a}"),
        format!("RESTORE T TO VERSION AS OF {}", 1 + a % 2),
        "OPTIMIZE T".to_owned(),
        "DEDUPLICATE T KEYS (id) SEQUENCE BY random()".to_owned(),
        "ALTER TABLE T ADD PRIMARY KEY (id)".to_owned(),
        "ALTER TABLE T DROP PRIMARY KEY IF EXISTS".to_owned(),
    ];
    sql(statements.choose(random).unwrap())
}

fn simulate(seed: u64, sabotage: Sabotage) -> Result<(), String> {
    on_paused_clock(async {
        let (world, mut random) = (World::default(), StdRng::seed_from_u64(seed));
        let history = History::new(&world);
        let fault_rate = *[0.0, 0.01, 0.04].choose(&mut random).unwrap();
        let session = |random: &mut StdRng, faults, life| {
            let builder = SessionStateBuilder::new_with_default_features();
            let context = session_of(builder, &world, &history, StdRng::from_rng(random), faults, life);
            context.with_delta_sql(Destructive::ALL.to_vec())
        };
        let healthy = session(&mut random, (0.0, Sabotage::None), usize::MAX);
        let [vectors, has_index, starts_with_key] = [0.5, 0.3, 0.7].map(|odds| random.random_bool(odds));
        let steps = [
            format!(
                "CREATE TABLE T (id BIGINT, n BIGINT) USING DELTA TBLPROPERTIES ('delta.enableDeletionVectors' = '{vectors}')"
            ),
            "INSERT INTO T VALUES (0, 0), (1, 0), (2, 0)".to_owned(),
            "INSERT INTO T VALUES (2, 1), (3, 1)".to_owned(),
            "DEDUPLICATE T KEYS (id)".to_owned(),
        ];
        let more =
            [("CREATE INDEX ON T (id)", has_index), ("ALTER TABLE T ADD PRIMARY KEY (id)", starts_with_key)];
        for step in steps.iter().map(String::as_str).chain(more.into_iter().filter(|it| it.1).map(|it| it.0))
        {
            query(&healthy, sql(step)).await?;
        }

        let writer = |writer| {
            let dies = fault_rate > 0.0 && random.random_bool(0.2);
            let life = if dies { random.random_range(1..80) } else { usize::MAX };
            let context = session(&mut random, (fault_rate, sabotage), life);
            let mut jobs = [(); 4].map(|()| draw(&mut random));
            if writer == 0 && !starts_with_key {
                jobs[0] = sql("ALTER TABLE T ADD PRIMARY KEY (id)");
            }
            async move {
                let mut reports = Vec::new();
                for job in jobs {
                    reports.push((run(&context, job.clone()).await, job));
                }
                reports
            }
        };
        let reports = join_all((0..3).map(writer).collect_vec()).await.into_iter().flatten().collect_vec();
        // Commits that are still on their way land now.
        sleep(Duration::from_secs(10)).await;

        let mut before = BTreeSet::new();
        for (number, version) in history.versions("t").iter().enumerate() {
            let read =
                query(&healthy, sql(&format!("SELECT coalesce(id, -1) FROM T VERSION AS OF {number}")))
                    .await?;
            let ids = read.split_whitespace().map(str::to_owned).collect_vec();
            let has_key = version.metadata["configuration"].get("insertNew.primaryKey").is_some();
            let operation = &version.operation;
            ensure!(
                !has_key || (ids.iter().all_unique() && !read.contains("-1")),
                "version {number}, a {operation}, breaks the primary key: {read}"
            );
            let keys = BTreeSet::from_iter(ids);
            ensure!(operation != "DEDUPLICATE" || keys == before, "version {number} loses a key: {read}");
            before = keys;
        }
        for (result, job) in reports.iter().filter(|_| fault_rate == 0.0) {
            let is_explained = match result {
                Ok(_) | Err(Error::Rejected(_) | Error::TableChanged { .. }) => true,
                Err(error) => ["already has the primary key", "multiple source rows"]
                    .iter()
                    .any(|cause| error.to_string().contains(cause)),
            };
            ensure!(is_explained, "{job} failed on a healthy store: {result:?}");
        }
        Ok(())
    })
}

#[test]
fn no_version_repeats_a_primary_key() {
    for_every_seed(0..40, simulate);
}

#[test]
fn the_auditor_catches_a_repeated_primary_key() {
    let problems = (0..40).filter_map(|seed| simulate(seed, Sabotage::HiddenFiles).err());
    assert!(problems.into_iter().any(|problem| problem.contains("breaks the primary key")));
}
