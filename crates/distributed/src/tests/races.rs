//! A rival acts between a distributed load's check and its commit.

use datafusion_insert_new::{Error, Outcome, Result};

use super::world::{MANY, T, World, keys, rows};

async fn race(world: &World, load: &str, rival: &[&str]) -> Result<Outcome> {
    let committing = world.coordinator_view.hold("PUT", ".json");
    let load = tokio::spawn(world.load(load));
    let held = committing.await.unwrap();
    for sql in rival {
        rows(&world.alone, sql).await;
    }
    drop(held);
    load.await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_loser_drops_the_keys_that_the_winner_took() {
    for (last, taken) in [(1000, 400), (1000, 1000), (MANY, 1), (MANY, 60_000), (MANY, MANY)] {
        let world = World::new(2).await;
        let outcome = race(&world, &keys(1, last), &[&keys(1, taken)]).await.unwrap();
        assert_eq!((outcome.inserted, outcome.skipped), (last - taken, taken));
        world.assert_keys(last).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rival_with_other_keys_costs_no_rewrite() {
    let world = World::new(2).await;
    rows(&world.alone, &keys(1, 10)).await;
    race(&world, &keys(21, MANY), &[&keys(11, 20)]).await.unwrap();
    world.assert_keys(MANY).await;
    let files = world.files("t").await;
    assert_eq!(
        files.iter().filter(|file| file.contains("part-00000") || file.contains("part-00001")).count(),
        4
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rivals_other_values_are_conflicts() {
    let load = |options: &str, first, last, value| {
        format!(
            "INSERT NEW INTO {T} KEYS (id) {options} SELECT value AS id, {value} AS v FROM generate_series({first}, {last})"
        )
    };
    let world = World::new(2).await;
    let rival = [load("", 1, 30, 1), load("", 31, 50, 2)];
    let quarantining =
        load("OPTIONS (conflicts = 'quarantine', quarantine_table = 'mem://lake/q')", 1, 100, 1);
    let outcome = race(&world, &quarantining, &[&rival[0], &rival[1]]).await.unwrap();
    assert_eq!((outcome.inserted, outcome.skipped, outcome.quarantined), (50, 30, 20));
    assert_eq!(rows(&world.alone, "SELECT count(*) FROM 'mem://lake/q'").await, ["20"]);

    let rejecting = load("OPTIONS (conflicts = 'reject')", 101, 200, 1);
    let error = race(&world, &rejecting, &[&load("", 101, 110, 2)]).await.unwrap_err().to_string();
    assert!(
        error.starts_with("10 rows rejected") && error.contains("(id = 101): v is stored as 2"),
        "{error}"
    );
    world.assert_keys(110).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_constraint_is_applied_to_the_held_rows() {
    let world = World::new(2).await;
    rows(&world.alone, &keys(1, 10)).await;
    let constrain = |name, most| format!("ALTER TABLE {T} ADD CONSTRAINT {name} CHECK (id <= {most})");
    let error = race(&world, &keys(1, 100), &[&constrain("small", 90)]).await.unwrap_err();
    assert!(matches!(&error, Error::TableChanged { cause: Some(_), .. }), "{error}");
    world.assert_keys(10).await;

    world
        .put(
            "ids/a.csv",
            format!("id\nno number\n{}", (1..=100).map(|id| format!("{id}\n")).collect::<String>()),
        )
        .await;
    let load = format!(
        "INSERT NEW INTO {T} KEYS (id) OPTIONS (invalid_rows = 'quarantine', quarantine_table = 'mem://lake/q') \
         SELECT * FROM 'mem://lake/ids/a.csv'"
    );
    // The quarantine's own commit comes first, so the constraint is there before the first try.
    let outcome = race(&world, &load, &[&constrain("smaller", 80)]).await.unwrap();
    assert_eq!((outcome.inserted, outcome.skipped, outcome.quarantined), (70, 10, 21));
    world.assert_keys(80).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_compacted_away_while_workers_read_it_loses_no_key() {
    let world = World::new(2).await;
    for sql in [keys(1, 500), keys(501, 1000)] {
        rows(&world.alone, &sql).await;
    }
    let old = world.files("t").await.into_iter().filter(|file| file.ends_with(".parquet"));
    let reading = world.workers[1].view.hold("GET", ".parquet");
    let load = tokio::spawn(world.load(&keys(1, 2000)));
    let held = reading.await.unwrap();
    rows(&world.alone, &format!("OPTIMIZE {T}")).await;
    for file in old {
        datafusion::object_store::ObjectStoreExt::delete(&world.store, &file.into()).await.unwrap();
    }
    drop(held);
    assert_eq!(load.await.unwrap().unwrap().inserted, 1000);
    world.assert_keys(2000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn coordinators_that_share_workers_all_succeed() {
    let world = World::new(3).await;
    let loads = (0..4).map(|writer| tokio::spawn(world.load(&keys(writer * 500 + 1, writer * 500 + 1000))));
    let outcomes = futures::future::join_all(loads).await;
    assert_eq!(outcomes.into_iter().map(|outcome| outcome.unwrap().unwrap().inserted).sum::<u64>(), 2500);
    world.assert_keys(2500).await;
}
