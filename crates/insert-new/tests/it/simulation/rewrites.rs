//! Statements that change stored rows, racing each other under faults on a table with random features.
//!
//! The log gives them an order. Each version must hold what a model gives for its one statement on the version
//! before, and the statement's counts and change feed must agree.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, WriteOutcome};
use futures::future::join_all;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::history::History;
use super::{KEYS, Sabotage, for_every_seed, on_paused_clock, session_of};
use crate::world::{TABLE, World, text_of};

/// The value `n` of each `id`. The third column, `part`, is `id % 3`.
type Rows = BTreeMap<i64, i64>;
/// A change type, an `id` and its `n`.
type Image = (&'static str, i64, i64);

/// The version at which the race starts.
const START: usize = 2;

#[derive(Debug, Clone)]
enum Job {
    InsertNew(Rows),
    /// The ids that leave this remainder by 4.
    Delete(i64),
    /// The least id, by a subquery on the table itself.
    DeleteLeast,
    /// From this id on. A second run would show.
    Update(i64),
    /// Adds to the matched rows, deletes them where the source has 0, and inserts the others.
    Merge(Rows),
    Replace {
        part: i64,
        rows: Rows,
    },
    Overwrite(Rows),
    Restore(usize),
    Upkeep(&'static str),
}

fn values(rows: &Rows) -> String {
    format!("VALUES {}", rows.iter().map(|(id, n)| format!("({id}, {n}, {})", id % 3)).join(", "))
}

impl Job {
    fn draw(random: &mut StdRng) -> Self {
        let rows: Rows = (0..4).map(|_| (random.random_range(0..KEYS), random.random_range(0..4))).collect();
        let (id, n) = (random.random_range(0..KEYS), random.random_range(0..4));
        let upkeep = ["OPTIMIZE T", "OPTIMIZE T ZORDER BY (n, id)", "REORG TABLE T APPLY (PURGE)"];
        match random.random_range(0..13) {
            0 | 1 => Self::InsertNew(rows),
            2 => Self::Delete(id % 4),
            3 => Self::DeleteLeast,
            4 | 5 => Self::Update(id),
            6 | 7 => Self::Merge(rows),
            8 => Self::Replace { part: id % 3, rows: [(id, n), (id + 3, n)].into() },
            9 => Self::Overwrite(rows),
            10 => Self::Restore(random.random_range(1..=START)),
            _ => Self::Upkeep(upkeep.choose(random).unwrap()),
        }
    }

    fn sql(&self) -> String {
        let t = format!("'{TABLE}'");
        match self {
            Self::InsertNew(rows) => format!("INSERT NEW INTO {t} KEYS (id) {}", values(rows)),
            Self::Delete(rest) => format!("DELETE FROM {t} WHERE id % 4 = {rest}"),
            Self::DeleteLeast => format!("DELETE FROM {t} WHERE id = (SELECT min(id) FROM {t})"),
            Self::Update(least) => format!("UPDATE {t} SET n = n + 1 WHERE id >= {least}"),
            Self::Merge(rows) => format!(
                "MERGE INTO {t} t USING ({}) s (id, n, part) ON t.id = s.id WHEN MATCHED AND s.n = 0 THEN DELETE \
                 WHEN MATCHED THEN UPDATE SET n = t.n + s.n WHEN NOT MATCHED THEN INSERT *",
                values(rows)
            ),
            Self::Replace { part, rows } => {
                format!("INSERT INTO {t} REPLACE WHERE part = {part} {}", values(rows))
            }
            Self::Overwrite(rows) => format!("INSERT OVERWRITE {t} {}", values(rows)),
            Self::Restore(version) => format!("RESTORE {t} TO VERSION AS OF {version}"),
            Self::Upkeep(sql) => format!("{sql} ").replace(" T ", &format!(" {t} ")),
        }
    }

    /// The model: the statement's change feed, if it follows the last of `versions`.
    fn images(&self, versions: &[Rows]) -> Vec<Image> {
        let stored = &versions[versions.len() - 1];
        let each = |kind, rows: &Rows, wanted: &dyn Fn(i64) -> bool| {
            rows.iter().filter(|(id, _)| wanted(**id)).map(|(id, n)| (kind, *id, *n)).collect_vec()
        };
        let update = |id, n, by| vec![("update_preimage", id, n), ("update_postimage", id, n + by)];
        let replace = |rows, wanted: &dyn Fn(i64) -> bool| {
            [each("delete", stored, wanted), each("insert", rows, wanted)].concat()
        };
        match self {
            Self::InsertNew(rows) => each("insert", rows, &|id| !stored.contains_key(&id)),
            Self::Delete(rest) => each("delete", stored, &|id| id % 4 == *rest),
            Self::DeleteLeast => each("delete", stored, &|id| stored.keys().next() == Some(&id)),
            Self::Update(least) => stored.range(least..).flat_map(|(id, n)| update(*id, *n, 1)).collect(),
            Self::Merge(rows) => {
                let merge = |(&id, &by)| match stored.get(&id) {
                    Some(&n) if by == 0 => vec![("delete", id, n)],
                    Some(&n) => update(id, n, by),
                    None => vec![("insert", id, by)],
                };
                rows.iter().flat_map(merge).collect()
            }
            Self::Replace { part, rows } => replace(rows, &|id| id % 3 == *part),
            Self::Overwrite(rows) => replace(rows, &|_| true),
            Self::Restore(version) => replace(&versions[*version], &|_| true),
            Self::Upkeep(_) => Vec::new(),
        }
    }
}

fn apply(rows: &Rows, images: &[Image]) -> Rows {
    let (gone, new): (Vec<&Image>, Vec<_>) =
        images.iter().partition(|(kind, ..)| ["delete", "update_preimage"].contains(kind));
    let kept =
        rows.clone().into_iter().filter(|(id, n)| !gone.iter().any(|image| (image.1, image.2) == (*id, *n)));
    kept.chain(new.iter().map(|image| (image.1, image.2))).collect()
}

fn text(rows: &Rows) -> String {
    rows.iter().map(|(id, n)| format!("{id}:{n}:{}", id % 3)).join(" ")
}

pub async fn run(context: &SessionContext, sql: String) -> datafusion_insert_new::Result<WriteOutcome> {
    Ok(context.run_sql(sql).execute().await?.write_outcome().unwrap().clone())
}

pub async fn query(context: &SessionContext, sql: String) -> Result<String, String> {
    let batches = async { context.run_sql(&sql).execute().await?.into_batches().await };
    Ok(text_of(&batches.await.map_err(|error| format!("{sql}: {error}"))?))
}

fn simulate(seed: u64, sabotage: Sabotage) -> Result<(), String> {
    on_paused_clock(async {
        let (world, mut random) = (World::default(), StdRng::seed_from_u64(seed));
        let history = History::new(&world);
        let fault_rate = *[0.0, 0.01, 0.04].choose(&mut random).unwrap();
        let session = |random: &mut StdRng, faults, life| {
            let builder = SessionStateBuilder::new_with_default_features();
            session_of(builder, &world, &history, StdRng::from_rng(random), faults, life)
                .with_delta_sql(Destructive::ALL.to_vec())
        };
        let healthy = session(&mut random, (0.0, Sabotage::None), usize::MAX);
        let [vectors, feed, row_ids, partitioned] = [(); 4].map(|()| random.random_bool(0.5));
        let create = format!(
            "CREATE TABLE '{TABLE}' (id BIGINT, n BIGINT, part BIGINT) USING DELTA {} TBLPROPERTIES ( \
             'delta.enableDeletionVectors' = '{vectors}', 'delta.enableChangeDataFeed' = '{feed}', \
             'delta.enableRowTracking' = '{row_ids}', 'delta.checkpointInterval' = '5')",
            if partitioned { "PARTITIONED BY (part)" } else { "" }
        );
        run(&healthy, create).await.unwrap();
        let mut versions = vec![Rows::new()];
        for ids in [0..5, 5..9] {
            let job = Job::InsertNew(ids.map(|id| (id, 10)).collect());
            run(&healthy, job.sql()).await.unwrap();
            versions.push(apply(&versions[versions.len() - 1], &job.images(&versions)));
        }

        let writer = |_| {
            let dies = fault_rate > 0.0 && random.random_bool(0.2);
            let life = if dies { random.random_range(1..60) } else { usize::MAX };
            let context = session(&mut random, (fault_rate, sabotage), life);
            let jobs = [(); 3].map(|()| Job::draw(&mut random));
            let history = &history;
            async move {
                let mut reports = Vec::new();
                for job in jobs {
                    let first = history.versions("t").len() - 1;
                    reports.push((first, (run(&context, job.sql()).await, job)));
                }
                reports
            }
        };
        let started = join_all((0..3).map(writer).collect_vec()).await.into_iter().flatten().collect_vec();
        // Commits that are still on their way land now.
        sleep(Duration::from_secs(10)).await;

        let mut stored = Vec::new();
        for version in 0..history.versions("t").len() {
            stored.push(
                query(&healthy, format!("SELECT * FROM '{TABLE}' VERSION AS OF {version} ORDER BY 1, 2"))
                    .await?,
            );
        }
        let reports = started
            .into_iter()
            .map(|(first, report)| without_keys_seen(report, first, &stored))
            .collect_vec();
        for (version, read) in stored.iter().enumerate().skip(START + 1) {
            let job = author(&reports, version as u64, |job| {
                text(&apply(&versions[version - 1], &job.images(&versions))) == *read
            })
            .map_err(|problem| {
                format!("version {version} holds {read}, after {:?}: {problem}", versions[version - 1])
            })?;
            let images = job.images(&versions);
            // RESTORE's feed is that of its files, so it leaves out the rows of those that stay.
            if feed && !matches!(job, Job::Restore(_)) {
                let expected =
                    images.iter().sorted().map(|(kind, id, n)| format!("{kind}:{id}:{n}")).join(" ");
                let sql = format!(
                    "SELECT _change_type, id, n FROM table_changes('{TABLE}', {version}, {version}) ORDER BY 1, 2"
                );
                let read = query(&healthy, sql).await?;
                ensure!(
                    read == expected,
                    "the feed of version {version}, {job:?}, is {read}, not {expected}"
                );
            }
            versions.push(apply(&versions[version - 1], &images));
        }
        for (result, job) in &reports {
            audit(result, job, &versions, fault_rate == 0.0)
                .map_err(|problem| format!("{problem}: {job:?} gave {result:?}"))?;
        }
        let read = world.rows().await;
        ensure!(read == text(&versions[versions.len() - 1]), "delta-rs reads {read}");
        Ok(())
    })
}

type Report = (datafusion_insert_new::Result<WriteOutcome>, Job);

/// INSERT NEW may skip a key that was stored at some time while it ran, from version `first` on, and deleted since.
/// Takes the keys that it skipped in this way out of its job.
fn without_keys_seen((result, mut job): Report, first: usize, stored: &[String]) -> Report {
    let last = match &result {
        Ok(outcome) => outcome.version,
        Err(Error::OutcomeUnknown { version, .. }) => Some(*version),
        Err(_) => None,
    };
    let has = |rows: &String, id: &i64| rows.split(' ').any(|row| row.starts_with(&format!("{id}:")));
    if let Job::InsertNew(rows) = &mut job
        && let Some([earlier @ .., last]) = last.and_then(|last| stored.get(first..=last as usize))
    {
        rows.retain(|id, _| has(last, id) || !earlier.iter().any(|rows| has(rows, id)));
    }
    (result, job)
}

/// The statement that committed `version`: the one that says so, or else one that is in doubt about it.
fn author(reports: &[Report], version: u64, fits: impl Fn(&Job) -> bool) -> Result<&Job, String> {
    let claims =
        |(result, _): &&Report| result.as_ref().is_ok_and(|it| it.committed && it.version == Some(version));
    let doubts = |(result, _): &&Report| matches!(result, Err(Error::OutcomeUnknown { version: at, .. }) if *at == version);
    let mut authors = reports.iter().filter(claims).collect_vec();
    ensure!(authors.len() <= 1, "several statements claim it: {authors:?}");
    if authors.is_empty() {
        authors = reports.iter().filter(doubts).collect();
    }
    authors
        .iter()
        .map(|(_, job)| job)
        .find(|job| fits(job))
        .ok_or(format!("the model disagrees with {authors:?}"))
}

fn audit(
    result: &datafusion_insert_new::Result<WriteOutcome>,
    job: &Job,
    versions: &[Rows],
    is_healthy: bool,
) -> Result<(), String> {
    let outcome = match result {
        Ok(outcome) => outcome,
        Err(error) => {
            ensure!(!is_healthy, "it failed on a healthy store");
            let may_be_rerun =
                matches!(job, Job::InsertNew(_)) || !matches!(error, Error::OutcomeUnknown { .. });
            ensure!(error.is_transient() == may_be_rerun, "it says wrongly whether to run it again");
            return Ok(());
        }
    };
    let read = outcome.version.unwrap() as usize - usize::from(outcome.committed);
    let images = job.images(&versions[..=read]);
    ensure!(outcome.committed || apply(&versions[read], &images) == versions[read], "it left work undone");
    for (name, kind) in [("inserted", "insert"), ("updated", "update_postimage"), ("deleted", "delete")] {
        let expected = images.iter().filter(|image| image.0 == kind).count() as u64;
        ensure!(outcome.counts.get(name).is_none_or(|count| *count == expected), "{name} is not {expected}");
    }
    Ok(())
}

#[test]
fn racing_statements_act_as_if_run_in_the_order_of_the_log() {
    for_every_seed(0..60, simulate);
}

#[test]
fn the_model_catches_writers_that_miss_a_rivals_files() {
    let problem = (0..20).find_map(|seed| simulate(seed, Sabotage::HiddenFiles).err());
    assert!(problem.as_ref().is_some_and(|problem| problem.contains("the model disagrees")), "{problem:?}");
}
