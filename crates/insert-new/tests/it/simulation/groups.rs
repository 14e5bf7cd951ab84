//! Sessions that each run many statements at once, so that they share commits. Some are cancelled at random.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::history::History;
use super::{Job, Sabotage, audit, for_every_seed, index, on_paused_clock, rivals, session};
use crate::world::World;
use datafusion_insert_new::Error;

/// Over all seeds: commits that hold the rows of several statements, and statements that were cancelled.
static SHARED: AtomicUsize = AtomicUsize::new(0);
static CANCELLED: AtomicUsize = AtomicUsize::new(0);

fn simulate(seed: u64, sabotage: Sabotage) -> Result<(), String> {
    on_paused_clock(async {
        let world = World::default();
        let mut random = StdRng::seed_from_u64(seed);
        let history = History::new(&world);
        let fault_rate = *[0.0, 0.01, 0.04].choose(&mut random).unwrap();
        let cleans_log = random.random_bool(0.25);
        let new_session = |random: &mut StdRng, fault_rate, life| {
            session(&world, &history, StdRng::from_rng(random), (fault_rate, sabotage), life)
        };
        // Statements that create the table do not share a commit.
        let healthy = new_session(&mut random, 0.0, usize::MAX);
        let mut reports = vec![Job::draw(0, &mut random).run(&healthy, &history).await];

        let mut running = Vec::new();
        for writer in 1..random.random_range(2..4) {
            let dies = fault_rate > 0.0 && random.random_bool(0.2);
            let life = if dies { random.random_range(10..120) } else { usize::MAX };
            let context = new_session(&mut random, fault_rate, life);
            let quarantines_conflicts = random.random_bool(0.25);
            for number in 0..random.random_range(4..10) {
                let mut job = Job { quarantines_conflicts, ..Job::draw(100 * writer + number, &mut random) };
                // More keys than the rivals use, so that most statements have a new one.
                job.keys.push(random.random_range(100..120));
                let start = Duration::from_millis(random.random_range(0..200));
                let patience =
                    random.random_bool(0.2).then(|| Duration::from_millis(random.random_range(0..600)));
                let (context, history) = (context.clone(), &history);
                running.push(async move {
                    sleep(start).await;
                    job.run_for(&context, history, patience).await
                });
            }
        }
        let rivals = rivals::act(&world, &history, StdRng::from_rng(&mut random), cleans_log);
        let meddler = OptionFuture::from((seed % 2 == 1).then(|| {
            let context = new_session(&mut random, fault_rate, usize::MAX);
            index::meddle(&world, context, StdRng::from_rng(&mut random), false)
        }));
        let (ended, (), _) = tokio::join!(join_all(running), rivals, meddler);
        // Commits that are still on their way land now.
        sleep(Duration::from_secs(60)).await;

        let (cancelled, ended): (Vec<_>, Vec<_>) =
            ended.into_iter().partition(|report| matches!(report.result, Err(Error::Cancelled)));
        CANCELLED.fetch_add(cancelled.len(), Relaxed);
        for version in history.versions("t").iter().filter(|version| version.operation == "INSERT NEW") {
            let jobs =
                history.rows(&version.added).into_iter().map(|row| row["job"].clone()).unique().collect_vec();
            SHARED.fetch_add(usize::from(jobs.len() > 1), Relaxed);
            let stored = cancelled.iter().find(|report| jobs.contains(&report.job.number.to_string()));
            ensure!(stored.is_none(), "a statement that reported its cancellation did commit: {stored:?}");
        }
        if fault_rate == 0.0 {
            audit::all_succeeded(&ended, cleans_log)?;
        }
        let failed = ended.iter().filter(|report| report.result.is_err()).map(|report| report.job.clone());
        let failed = failed.collect_vec();
        reports.extend(ended);
        for job in failed {
            reports.push(job.run(&healthy, &history).await);
            audit::all_succeeded(&reports[reports.len() - 1..], false)?;
        }
        audit::audit(&world, &history, &reports, seed.is_multiple_of(10)).await
    })
}

#[test]
fn shared_commits_keep_the_promise_for_every_seed() {
    for_every_seed(0..80, simulate);
    // One seed, as when a failure is replayed, need not have either.
    if std::env::var_os("SIMULATION_SEEDS").is_none() {
        let seen = [&SHARED, &CANCELLED].map(|count| count.load(Relaxed));
        assert!(seen.iter().all(|&count| count > 40), "too few were shared or cancelled: {seen:?}");
    }
}

#[test]
fn the_auditor_catches_groups_that_miss_a_rivals_files() {
    let problem = (0..50).find_map(|seed| simulate(seed, Sabotage::HiddenFiles).err());
    assert!(problem.as_ref().is_some_and(|problem| problem.contains("stores a key again")), "{problem:?}");
}
