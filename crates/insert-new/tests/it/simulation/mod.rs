//! Real writers over a store that delays, fails, loses replies and dies, among rivals of every kind.
//! INSERT NEW, plain INSERT, INSERT OVERWRITE and ALTER TABLE all take part; `rewrites` has the other statements,
//! and `groups` has statements that share commits.
//! With odd seeds the table also gets an index, which is damaged at random.
//!
//! The clock is paused and every delay and fault comes from the seed. `SIMULATION_SEEDS=500..10000`
//! chooses the seeds. The Delta kernel writes checkpoints on a thread of its own, so a seed that
//! involves one may interleave differently from run to run.

macro_rules! ensure {
    ($holds:expr, $($problem:tt)*) => {
        if !$holds {
            return Err(format!($($problem)*));
        }
    };
}

mod audit;
mod groups;
mod history;
mod index;
mod landing;
mod plain;
mod primary_key;
mod rewrites;
mod rivals;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::FutureExt;
use futures::future::{OptionFuture, join_all};
use itertools::Itertools;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use self::audit::Report;
use self::history::History;
use super::store::{Call, Fault, HookedStore, Verb};
use super::world::{TABLE, World, register};

use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Conflicts, InvalidRows, NullKeys, SchemaEvolution};

const KEYS: i64 = 12;

/// One statement. Its number is stored in each of its rows.
#[derive(Debug, Clone)]
struct Job {
    number: i64,
    keys: Vec<i64>,
    has_invalid_row: bool,
    quarantines_conflicts: bool,
    new_column: Option<&'static str>,
}

impl Job {
    fn draw(number: i64, random: &mut StdRng) -> Self {
        Self {
            number,
            keys: (0..random.random_range(1..5)).map(|_| random.random_range(0..KEYS)).unique().collect(),
            has_invalid_row: random.random_bool(0.15),
            quarantines_conflicts: random.random_bool(0.15),
            new_column: ["x", "y"].choose(random).copied().filter(|_| random.random_bool(0.25)),
        }
    }

    /// The `id` of each row. A NULL one is invalid.
    fn ids(&self) -> Vec<Option<String>> {
        self.keys
            .iter()
            .map(|key| Some(key.to_string()))
            .chain(self.has_invalid_row.then_some(None))
            .collect()
    }

    async fn run(&self, context: &SessionContext, history: &History) -> Report {
        self.run_for(context, history, None).await
    }

    /// It is cancelled after `patience`.
    async fn run_for(
        &self,
        context: &SessionContext,
        history: &History,
        patience: Option<Duration>,
    ) -> Report {
        let numbers: ArrayRef = Arc::new(Int64Array::from_value(self.number, self.ids().len()));
        let mut columns =
            vec![("id", Arc::new(StringArray::from(self.ids())) as ArrayRef), ("job", Arc::clone(&numbers))];
        columns.extend(self.new_column.map(|name| (name, numbers)));
        let rows = context.read_batch(RecordBatch::try_from_iter(columns).unwrap()).unwrap();
        let insert = (rows.insert_new(TABLE).keys(["id"]).schema_evolution(SchemaEvolution::Additive))
            .null_keys(NullKeys::Reject)
            .invalid_rows(InvalidRows::Quarantine)
            .conflicts(if self.quarantines_conflicts { Conflicts::Quarantine } else { Conflicts::Skip })
            .quarantine_table("memory://lake/bad");
        let start = history.versions("t").len();
        let result = match patience {
            Some(patience) => insert.cancel_on(sleep(patience)).await,
            None => insert.await,
        };
        Report { job: self.clone(), result, during: start.saturating_sub(1)..history.versions("t").len() }
    }
}

/// A fault that the design does not allow for, to show that the auditor notices a broken promise.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    /// Writers do not see the files that rivals add, as if they had no re-check.
    HiddenFiles,
    /// Index files are damaged in a way that their checksums miss.
    ForgedIndex,
}

/// A session for statements that need no optimiser. It builds many times faster than a full one.
fn session(
    world: &World,
    history: &History,
    random: StdRng,
    faults: (f64, Sabotage),
    life: usize,
) -> SessionContext {
    let bare = SessionStateBuilder::new().with_optimizer_rules(vec![]).with_physical_optimizer_rules(vec![]);
    session_of(bare, world, history, random, faults, life)
}

/// A session whose calls are delayed, and go wrong at the given rate. After `life` calls all fail.
fn session_of(
    builder: SessionStateBuilder,
    world: &World,
    history: &History,
    random: StdRng,
    (fault_rate, sabotage): (f64, Sabotage),
    life: usize,
) -> SessionContext {
    let (state, thread) = (Mutex::new((random, life)), std::thread::current().id());
    let hook = move |call: Call| {
        let (random, life) = &mut *state.lock();
        *life = life.saturating_sub(1);
        let longest = if random.random_bool(0.05) { 300 } else { 20 };
        let mut delay = || Duration::from_millis(random.random_range(0..longest));
        let (delay, late) = (delay(), Fault::LandLate(10 * delay()));
        let is_commit = call.verb == Verb::Put && call.path.ends_with(".json");
        let fault = match *life {
            0 => Fault::Fail,
            _ if sabotage == Sabotage::HiddenFiles
                && call.verb == Verb::Get
                && call.path.ends_with(".json") =>
            {
                Fault::HideAdds
            }
            _ if !random.random_bool(if is_commit { 10.0 * fault_rate } else { fault_rate }) => Fault::None,
            _ if is_commit => {
                *[Fault::Fail, Fault::LoseReply, Fault::LoseToItself, Fault::EarlyConflict, late]
                    .choose(random)
                    .unwrap()
            }
            _ => *[Fault::Fail, Fault::LoseReply].choose(random).unwrap(),
        };
        // Only the simulation's own thread has the paused clock.
        let pauses = std::thread::current().id() == thread;
        async move {
            if pauses {
                sleep(delay).await;
            }
            fault
        }
        .boxed()
    };
    let config = SessionConfig::new().with_target_partitions(2);
    let mut state = builder.with_config(config).with_insert_new().build();
    state.config_mut().options_mut().set("insert_new.commit_timeout", "30s").unwrap();
    let context = SessionContext::new_with_state(state);
    register(
        &context,
        Arc::new(HookedStore {
            inner: world.store.clone(),
            hook: Arc::new(hook),
            witness: history.witness(),
        }),
    );
    context
}

fn on_paused_clock<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// Runs one seed, and gives what the auditor found wrong.
fn simulate(seed: u64, sabotage: Sabotage) -> Result<(), String> {
    on_paused_clock(async {
        let (world, mut random) = (World::default(), StdRng::seed_from_u64(seed));
        let history = History::new(&world);
        let fault_rate = *[0.0, 0.01, 0.04].choose(&mut random).unwrap();
        let cleans_log = random.random_bool(0.25);
        let has_index = seed % 2 == 1;
        let mut writers = Vec::new();
        for writer in 0..random.random_range(2..5) {
            let life = if fault_rate > 0.0 && random.random_bool(0.3) {
                random.random_range(1..40)
            } else {
                usize::MAX
            };
            let context =
                session(&world, &history, StdRng::from_rng(&mut random), (fault_rate, sabotage), life);
            // An index needs a table, so it is the later jobs that meet it.
            let jobs = (0..random.random_range(1..3) + 2 * i64::from(has_index))
                .map(|job| Job::draw(10 * writer + job, &mut random))
                .collect_vec();
            let (start, history) = (Duration::from_millis(random.random_range(0..300)), &history);
            writers.push(async move {
                sleep(start).await;
                let mut reports = Vec::new();
                for job in jobs {
                    reports.push(job.run(&context, history).await);
                }
                reports
            });
        }
        let rivals = rivals::act(&world, &history, StdRng::from_rng(&mut random), cleans_log);
        let meddler = OptionFuture::from(has_index.then(|| {
            let context =
                session(&world, &history, StdRng::from_rng(&mut random), (fault_rate, sabotage), usize::MAX);
            index::meddle(&world, context, StdRng::from_rng(&mut random), sabotage == Sabotage::ForgedIndex)
        }));
        let plain_writers = (0..random.random_range(0..3)).map(|writer| {
            let context =
                session(&world, &history, StdRng::from_rng(&mut random), (fault_rate, sabotage), usize::MAX);
            plain::write(context, &history, StdRng::from_rng(&mut random), writer)
        });
        let (reports, plain_reports, (), _) =
            tokio::join!(join_all(writers), join_all(plain_writers.collect_vec()), rivals, meddler);
        let mut reports = reports.into_iter().flatten().collect_vec();
        // Commits that are still on their way land now.
        sleep(Duration::from_secs(10)).await;
        if fault_rate == 0.0 {
            audit::all_succeeded(&reports, cleans_log)?;
        }

        let failed = reports
            .iter()
            .filter(|report| report.result.is_err())
            .map(|report| report.job.clone())
            .collect_vec();
        let healthy = session(&world, &history, random, (0.0, sabotage), usize::MAX);
        for job in failed {
            reports.push(job.run(&healthy, &history).await);
            audit::all_succeeded(&reports[reports.len() - 1..], false)?;
        }
        audit::audit(&world, &history, &reports, seed.is_multiple_of(10)).await?;
        plain_reports.iter().flatten().try_for_each(|report| {
            plain::audit(&history, report, fault_rate == 0.0, cleans_log)
                .map_err(|problem| format!("{problem}: {report:?}"))
        })
    })
}

fn seeds(usually: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return usually };
    let (start, end) = range.split_once("..").expect("write SIMULATION_SEEDS as 0..10000");
    start.parse().unwrap()..end.parse().unwrap()
}

fn for_every_seed(usually: Range<u64>, simulate: fn(u64, Sabotage) -> Result<(), String>) {
    for seed in seeds(usually) {
        let result =
            std::panic::catch_unwind(|| simulate(seed, Sabotage::None)).unwrap_or(Err("it panicked".into()));
        result.unwrap_or_else(|problem| panic!("SIMULATION_SEEDS={seed}..{}: {problem}", seed + 1));
    }
}

#[test]
fn the_promise_holds_for_every_seed() {
    for_every_seed(0..300, simulate);
}

#[test]
fn the_auditor_catches_writers_that_miss_a_rivals_files() {
    let problem = (0..50).find_map(|seed| simulate(seed, Sabotage::HiddenFiles).err());
    assert!(problem.as_ref().is_some_and(|problem| problem.contains("stores a key again")), "{problem:?}");
}

#[test]
fn the_auditor_catches_an_index_that_hides_a_key() {
    let problem = (1..300).step_by(2).find_map(|seed| simulate(seed, Sabotage::ForgedIndex).err());
    assert!(problem.as_ref().is_some_and(|problem| problem.contains("stores a key again")), "{problem:?}");
}
