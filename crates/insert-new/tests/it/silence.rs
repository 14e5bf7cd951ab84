//! A store that takes a request and never answers. The clock is simulated, so a wait without end
//! shows as the test's own timeout.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Notify;

use super::store::{Call, Fault, HookedStore, Verb};
use super::world::{Moment, TABLE, World, commit, load, read_of_data, register, upload};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, Result};

#[derive(Debug, Clone, Copy)]
enum Ending {
    Timeout,
    Cancellation,
}

/// Runs `sql` on a store that answers nothing from `moment` on.
async fn run_into_silence(world: &World, sql: &str, (verb, part): Moment, ending: Ending) -> Result<()> {
    let (is_silent, fell_silent) = (AtomicBool::new(false), Arc::new(Notify::new()));
    let notify = Arc::clone(&fell_silent);
    let hook = move |call: Call| {
        is_silent.fetch_or(call.verb == verb && call.path.contains(&part), Ordering::SeqCst);
        if !is_silent.load(Ordering::SeqCst) {
            return async { Fault::None }.boxed();
        }
        notify.notify_one();
        std::future::pending().boxed()
    };
    let writer =
        world.writer().set("commit_timeout", if let Ending::Timeout = ending { "10s" } else { "1h" }).await;
    let store =
        HookedStore { inner: world.store.clone(), hook: Arc::new(hook), witness: Arc::new(|_, _| {}) };
    register(&writer.context, Arc::new(store));
    let mut run = writer.context.run_sql(sql);
    if let Ending::Cancellation = ending {
        run = run.cancel_on(async move { fell_silent.notified().await });
    }
    let rows = async { run.execute().await?.into_batches().await.map(drop) };
    tokio::time::timeout(Duration::from_secs(20), rows).await.expect("the statement went on waiting")
}

fn statements() -> [String; 3] {
    [
        load(&[2, 3], "us"),
        format!("UPDATE '{TABLE}' SET writer = 'us' WHERE id = 2"),
        format!("INSERT INTO '{TABLE}' SELECT id + 2, writer FROM '{TABLE}'"),
    ]
}

#[tokio::test(start_paused = true)]
async fn silence_before_the_commit_ends_the_statement_and_changes_nothing() {
    let moments =
        [(Verb::Get, "_delta_log".into()), (Verb::List, "_delta_log".into()), read_of_data(), upload()];
    for (sql, moment, ending) in
        itertools::iproduct!(statements(), moments, [Ending::Timeout, Ending::Cancellation])
    {
        let world = World::with_table().await;
        match (ending, run_into_silence(&world, &sql, moment.clone(), ending).await) {
            (Ending::Cancellation, Err(Error::Cancelled)) => {}
            (Ending::Timeout, Err(Error::Storage { message, transient: true, .. })) => {
                assert!(message.contains("commit_timeout"), "{message}");
            }
            other => panic!("{sql} at {moment:?}: {other:?}"),
        }
        assert_eq!(world.number(&format!("SELECT count(*) FROM '{TABLE}' WHERE writer = 'old'")).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn silence_from_the_commit_on_leaves_the_outcome_unknown_and_the_files_in_place() {
    for (sql, ending) in itertools::iproduct!(statements(), [Ending::Timeout, Ending::Cancellation]) {
        let world = World::with_table().await;
        let result = run_into_silence(&world, &sql, commit(1), ending).await;
        assert!(
            matches!(result, Err(Error::OutcomeUnknown { version: 1, .. })),
            "{sql}, {ending:?}: {result:?}"
        );
        assert!(world.paths().await.iter().filter(|path| path.starts_with("t/part-")).count() > 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_silent_is_not_waited_for() {
    let sql = "SELECT * FROM 'memory://lake/feed/*.parquet'";
    let result = run_into_silence(&World::default(), sql, (Verb::List, "feed".into()), Ending::Timeout).await;
    assert!(matches!(result, Err(Error::Storage { transient: true, .. })), "{result:?}");
}
