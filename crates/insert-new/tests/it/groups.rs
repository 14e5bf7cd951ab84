//! Group commit. The clock is paused, so statements queue in a known order behind one that is held up.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use futures::FutureExt;
use futures::future::join_all;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use crate::memory::limited;
use crate::store::{Call, Fault, HookedStore, Verb};
use crate::world::{TABLE, World, Writer, commit, load, load_with, read_of_data, register, text_of, upload};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, Result, Results};

/// The first statement keeps the turn for so long.
const HELD: Duration = Duration::from_millis(1500);
const NEVER: Duration = Duration::from_secs(100_000);
const QUARANTINE: &str = "quarantine_table = 'memory://lake/bad'";

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A writer whose first statement is slow. That one commits version 1, with the key 100.
fn held(world: &World) -> Writer {
    world.writer().before(upload(), async |_| sleep(HELD).await)
}

/// A statement's rows and outcome, or its error's code.
async fn shown(result: Result<Results>) -> String {
    match result {
        Ok(results) => text_of(&results.into_batches().await.unwrap()),
        Err(error) => error.code().to_owned(),
    }
}

/// Runs each statement, in order, behind the slow one. Each is cancelled after its duration.
async fn queue_up(writer: &Writer, statements: &[(String, Duration)]) -> Vec<Result<Results>> {
    let first = [(load(&[100], "first"), NEVER)];
    let run = async |(place, (sql, patience)): (u64, &(String, Duration))| {
        sleep(Duration::from_millis(10 * place)).await;
        writer.context.run_sql(sql).cancel_on(sleep(*patience)).execute().await
    };
    let mut results = join_all((0..).zip(first.iter().chain(statements)).map(run)).await;
    results.remove(0).unwrap();
    results
}

async fn cancelling(writer: &Writer, statements: &[(String, Duration)]) -> Vec<String> {
    join_all(queue_up(writer, statements).await.into_iter().map(shown)).await
}

/// Counts are `inserted:skipped:quarantined:duplicates:version`.
async fn together(writer: &Writer, statements: &[String]) -> Vec<String> {
    cancelling(writer, &statements.iter().map(|sql| (sql.clone(), NEVER)).collect_vec()).await
}

async fn history(world: &World, column: &str) -> String {
    text_of(
        &world.query(&format!("SELECT {column} FROM (DESCRIBE HISTORY '{TABLE}') ORDER BY version")).await,
    )
}

#[tokio::test(start_paused = true)]
async fn statements_that_wait_share_a_check_a_file_and_a_commit() {
    let world = World::with_table().await;
    let writer = held(&world);
    let statements =
        [load(&[1, 3], "a"), load(&[2, 3, 4], "b") + " RETURNING id, writer", load(&[1, 4], "c")];
    let results = queue_up(&writer, &statements.map(|sql| (sql, NEVER))).await;
    let committed = results.iter().map(|result| result.as_ref().unwrap().outcome().unwrap().committed);
    assert_eq!(committed.collect_vec(), [true, true, false]);
    assert_eq!(join_all(results.into_iter().map(shown)).await, ["1:1:0:0:2", "4:b", "0:2:0:0:2"]);
    assert_eq!(world.rows().await, "1:old 2:old 3:a 4:b 100:first");
    assert_eq!((writer.count(upload()), writer.count(read_of_data())), (2, 1));
    let metrics = "\"operationMetrics\"['numStatements'], \"operationMetrics\"['numSourceRows']";
    assert_eq!(history(&world, metrics).await, ":2 :1 3:7");
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_lone_statement_does_not_wait() {
    let world = World::with_table().await;
    let started = Instant::now();
    let writer = world.writer();
    for id in 3..6 {
        writer.run(&load(&[id], "us")).await.unwrap();
    }
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_statement_that_fails_leaves_its_keys_to_the_others() {
    let world = World::with_table().await;
    let reject = "OPTIONS (duplicates = 'reject')";
    let statements = [
        load_with(reject, &[3, 5, 5], "repeats"),
        load_with(reject, &[3, 4], "divides") + " RETURNING 1 / (id - 4)",
        load_with(reject, &[3, 4], "c") + " RETURNING id",
        // Its repeated key is stored by then, and so is no fault.
        load_with(reject, &[4, 4, 6], "d"),
    ];
    assert_eq!(together(&held(&world), &statements).await, ["rejected", "query", "3 4", "1:2:0:0:2"]);
    assert_eq!(world.rows().await, "1:old 2:old 3:c 4:c 6:d 100:first");
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_conflict_with_another_member_is_judged_once_that_is_stored() {
    let world = World::with_table().await;
    let reject = |ids: &[i64], by| load_with("OPTIONS (conflicts = 'reject')", ids, by);
    let statements =
        [reject(&[3], "a"), reject(&[3], "b"), reject(&[3, 4], "a"), reject(&[1], "d"), reject(&[5], "e")];
    let mut results = queue_up(&held(&world), &statements.map(|sql| (sql, NEVER))).await;
    let conflict = results.remove(1).unwrap_err().to_string();
    assert!(conflict.contains("writer is stored as 'a', incoming 'b'"), "{conflict}");
    assert_eq!(
        join_all(results.into_iter().map(shown)).await,
        ["1:0:0:0:2", "1:1:0:0:3", "rejected", "1:0:0:0:2"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_in_the_shared_file_is_traced_to_its_statement() {
    let world = World::default();
    world.run(&load_with("PARTITIONED BY (writer)", &[1], "old")).await;
    let hook = |call: Call| {
        let is_slow = call.verb == Verb::Put && call.path.contains("writer=first");
        let is_refused = call.verb == Verb::Put && call.path.contains("writer=forbidden");
        let fault = if is_refused { Fault::Deny } else { Fault::None };
        sleep(if is_slow { HELD } else { Duration::ZERO }).map(move |()| fault).boxed()
    };
    let writer = world.writer();
    let store =
        HookedStore { inner: world.store.clone(), hook: Arc::new(hook), witness: Arc::new(|_, _| {}) };
    register(&writer.context, Arc::new(store));
    let statements =
        (2..10).map(|id| load(&[id], if id == 7 { "forbidden" } else { "us" }) + " RETURNING id");
    let results = together(&writer, &statements.collect_vec()).await;
    assert_eq!(results, ["2", "3", "4", "5", "6", "storage", "8", "9"]);
    // Halving finds it with fewer commits than there are statements.
    assert_eq!(history(&world, "version").await, "0 1 2 3 4");
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_group_that_loses_a_race_is_classified_again() {
    let world = World::with_table().await;
    let writer = held(&world).before(commit(2), async |world| world.append(&[3]).await);
    let results = together(&writer, &[load(&[3], "a"), load(&[3, 4], "b")]).await;
    assert_eq!(results, ["0:1:0:0:3", "1:1:0:0:3"]);
    assert_eq!(world.rows().await, "1:old 2:old 3:rival 4:b 100:first");
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_constraint_fails_only_the_statements_that_break_it() {
    let world = World::with_table().await;
    let constrain = format!("ALTER TABLE '{TABLE}' ADD CONSTRAINT not_four CHECK (id <> 4)");
    let writer = held(&world).before(commit(2), async move |world| drop(world.query(&constrain).await));
    let results = together(&writer, &[load(&[3], "a"), load(&[4, 5], "b"), load(&[5], "c")]).await;
    assert_eq!(results, ["1:0:0:0:3", "table_changed", "1:0:0:0:3"]);
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn members_take_identity_values_in_their_order() {
    let world = World::default();
    let columns = "id BIGINT, writer STRING, n BIGINT GENERATED ALWAYS AS IDENTITY";
    world.query(&format!("CREATE TABLE '{TABLE}' ({columns}) USING DELTA")).await;
    let writer = held(&world).before(commit(2), async |world| drop(world.run(&load(&[1], "rival")).await));
    let statements = [&[1, 2][..], &[2, 3, 4], &[5]].map(|ids| load(ids, "us") + " RETURNING id, n");
    assert_eq!(together(&writer, &statements).await, ["2:3", "3:4 4:5", "5:6"]);
    world.run(&load(&[6], "next")).await;
    let stored = world.query(&format!("SELECT id, n FROM '{TABLE}' ORDER BY n")).await;
    assert_eq!(text_of(&stored), "100:1 1:2 2:3 3:4 4:5 5:6 6:7");
    assert_eq!(history(&world, "version").await, "0 1 2 3 4");
}

#[tokio::test(start_paused = true)]
async fn members_quarantine_their_own_rows_and_have_their_own_limits() {
    let world = World::with_table().await;
    let options = format!("OPTIONS (conflicts = 'quarantine', max_invalid_rows = '1', {QUARANTINE})");
    let statements = [(&[1, 3][..], "a"), (&[1, 2, 4], "b"), (&[2, 5], "c")];
    let statements = statements.map(|(ids, by)| load_with(&options, ids, by));
    assert_eq!(together(&held(&world), &statements).await, ["1:0:1:0:2", "rejected", "1:0:1:0:2"]);
    let set_aside = world.query("SELECT row FROM 'memory://lake/bad' ORDER BY 1").await;
    assert_eq!(text_of(&set_aside), r#"{"id":1,"writer":"a"} {"id":2,"writer":"c"}"#);
}

#[tokio::test(start_paused = true)]
async fn statements_with_other_labels_or_keys_commit_apart() {
    let world = World::with_table().await;
    let labelled = |id, label| load_with(&format!("OPTIONS (user_metadata = '{label}')"), &[id], "us");
    let by_writer = load(&[6], "old").replace("KEYS (id)", "KEYS (writer)");
    let statements = [labelled(3, "x"), labelled(4, "y"), labelled(5, "x"), by_writer, load(&[6], "old")];
    let results = together(&held(&world), &statements).await;
    assert_eq!(results, ["1:0:0:0:2", "1:0:0:0:3", "1:0:0:0:2", "0:1:0:0:3", "1:0:0:0:4"]);
    assert_eq!(history(&world, "\"userMetadata\"").await, "  x y ");
}

#[tokio::test(start_paused = true)]
async fn a_shared_commit_keeps_the_index_whole() {
    let world = World::with_table().await;
    let index = world.writer().context.create_index(TABLE, ["id"]).await.unwrap();
    assert_eq!(index.files_covered, 1);
    together(&held(&world), &[load(&[1, 3], "a"), load(&[3, 4], "b")]).await;
    let index = world.writer().context.indexes(TABLE).await.unwrap().remove(0);
    assert_eq!((index.files, index.files_covered, index.rows_covered), (3, 3, 5));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_statement_leaves_at_once_and_its_keys_go_to_the_next() {
    // In the queue, while the file is written, and once a commit with its rows has lost.
    for (patience, slow, rival) in [(1, upload(), None), (3, upload(), None), (3, commit(2), Some(9))] {
        let world = World::with_table().await;
        let writer = held(&world).before(slow, async move |world| {
            sleep(seconds(4)).await;
            if let Some(id) = rival {
                world.append(&[id]).await;
            }
        });
        let returning = |ids, by| (load(ids, by) + " RETURNING id", NEVER);
        let statements =
            [(load(&[3, 4], "gone"), seconds(patience)), returning(&[3], "b"), returning(&[5], "c")];
        assert_eq!(cancelling(&writer, &statements).await, ["cancelled", "3", "5"]);
        assert_eq!(world.read_twice("SELECT id, writer FROM t WHERE id IN (3, 4) ORDER BY 1").await, "3:b");
        world.assert_tidy().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_statement_cancelled_while_its_commit_is_in_flight_never_says_cancelled() {
    for (answer_after, told) in [(4, "1:0:0:0:2"), (60, "outcome_unknown")] {
        let world = World::with_table().await;
        let writer = held(&world).before(commit(2), async move |_| sleep(seconds(answer_after)).await);
        let statements = [(load(&[3], "a"), seconds(3)), (load(&[4], "b"), NEVER)];
        assert_eq!(cancelling(&writer, &statements).await, [told, "1:0:0:0:2"]);
        assert_eq!(world.rows().await, "1:old 2:old 3:a 4:b 100:first");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_stops_once_all_its_statements_are_cancelled() {
    let world = World::with_table().await;
    let writer = held(&world).before(read_of_data(), async |_| sleep(NEVER).await);
    let started = Instant::now();
    let statements = [(load(&[1, 3], "a"), seconds(3)), (load(&[4], "b"), seconds(4))];
    assert_eq!(cancelling(&writer, &statements).await, ["cancelled", "cancelled"]);
    assert_eq!(writer.run(&load(&[3], "next")).await.unwrap().version, Some(2));
    assert!(started.elapsed() < seconds(5));
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_the_whole_group_and_changes_nothing() {
    let world = World::with_table().await;
    let writer = held(&world).fault(upload(), Fault::Fail);
    let results = queue_up(&writer, &[(load(&[3], "a"), NEVER), (load(&[4], "b"), NEVER)]).await;
    assert!(results.iter().all(|result| result.as_ref().is_err_and(Error::is_transient)), "{results:?}");
    assert_eq!(world.rows().await, "1:old 2:old 100:first");
    world.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_commit_is_overtaken_after_a_while_or_at_the_timeout() {
    for (timeout, stuck) in [("5min", seconds(60)), ("1s", HELD)] {
        let world = World::with_table().await;
        let writer =
            world.writer().before(upload(), move |_| sleep(stuck)).set("commit_timeout", timeout).await;
        assert_eq!(together(&writer, &[load(&[3], "a"), load(&[3], "b")]).await, ["1:0:0:0:1", "0:1:0:0:1"]);
        assert_eq!(world.rows().await, "1:old 2:old 3:a 100:first");
    }
}

/// Four statements with one policy, over a few keys.
fn draw(random: &mut StdRng) -> Vec<String> {
    let duplicates = ["preserve", "reject", "distinct", "first", "last"].choose(random).unwrap();
    let conflicts = ["skip", "skip", "reject", "quarantine"].choose(random).unwrap();
    let order = if matches!(*duplicates, "first" | "last") { "SEQUENCE BY writer" } else { "" };
    let options = format!("duplicates = '{duplicates}', conflicts = '{conflicts}', {QUARANTINE}");
    let statement = |_| {
        let rows = (0..random.random_range(1..5))
            .map(|_| format!("({}, '{}')", random.random_range(1..9), ["old", "new"].choose(random).unwrap()))
            .join(", ");
        format!(
            "INSERT NEW INTO '{TABLE}' (id, writer) KEYS (id) {order} OPTIONS ({options}) VALUES {rows} RETURNING *"
        )
    };
    (0..4).map(statement).collect()
}

/// All that a statement is told, but its version.
async fn effects(result: Result<Results>) -> String {
    let results = match result {
        Ok(results) => results,
        Err(error) => return error.to_string(),
    };
    let outcome = results.outcome().unwrap().clone();
    let counts = [outcome.inserted, outcome.skipped, outcome.quarantined, outcome.duplicates];
    format!("{counts:?} {} {}", outcome.committed, text_of(&results.into_batches().await.unwrap()))
}

#[tokio::test(start_paused = true)]
async fn a_group_gives_what_its_statements_give_in_some_order() {
    'seeds: for seed in 0..40 {
        let statements = draw(&mut StdRng::seed_from_u64(seed));
        let world = World::with_table().await;
        let results =
            queue_up(&held(&world), &statements.iter().map(|sql| (sql.clone(), NEVER)).collect_vec()).await;
        let told = join_all(results.into_iter().map(effects)).await;
        'orders: for order in (0..statements.len()).permutations(statements.len()) {
            let serial = World::with_table().await;
            let writer = serial.writer();
            writer.run(&load(&[100], "first")).await.unwrap();
            for place in order {
                if effects(writer.context.run_sql(&statements[place]).execute().await).await != told[place] {
                    continue 'orders;
                }
            }
            assert_eq!(world.rows().await, serial.rows().await, "seed {seed}");
            continue 'seeds;
        }
        panic!("seed {seed}: no order of {statements:#?} gives {told:#?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_that_spill_share_commits_too_and_free_their_memory() {
    let world = World::with_table().await;
    let (context, pool) = limited(&world, RuntimeEnvBuilder::new(), 4 << 20);
    let statement = |number: i64| {
        let rows = format!(
            "SELECT value AS id, 'us' AS writer FROM range({}, {})",
            number * 2000,
            number * 2000 + 4000
        );
        tokio::spawn(context.run_sql(format!("INSERT NEW INTO '{TABLE}' KEYS (id) {rows}")).outcome())
    };
    let outcomes = join_all((0..32).map(statement)).await.into_iter().map(|task| task.unwrap().unwrap());
    assert_eq!(outcomes.map(|outcome| outcome.inserted).sum::<u64>(), 66_000 - 2);
    assert_eq!(world.read_twice("SELECT count(*), count(DISTINCT id) FROM t ").await, "66000:66000");
    // A group's task ends just after its last reply.
    while pool.reserved() > 0 {
        tokio::task::yield_now().await;
    }
}
