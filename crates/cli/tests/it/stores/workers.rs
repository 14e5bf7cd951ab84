//! Worker processes on a real store.

use std::sync::{Mutex, mpsc};

use super::Store;
use super::proxy::{Relay, proxy};
use super::store::WRONG_KEY;
use crate::support::{load, outcome, wait_until};

on_each_store!(
    a_load_goes_on_without_a_worker_killed_during_the_write,
    a_local_writer_that_commits_first_takes_its_keys_from_a_distributed_one,
    workers_use_their_own_credentials,
);

/// Enough that each worker writes files.
const ROWS: u64 = 150_000;

/// The store behind a proxy that holds up the first PUT of a path with `text`. That request gives
/// the receiver a sender, and goes on once that is dropped.
fn holding(store: &Store, text: &'static str) -> (Store, mpsc::Receiver<mpsc::Sender<()>>) {
    let (sprung, held) = mpsc::channel();
    let trap = Mutex::new(Some(sprung));
    let address = proxy(&store.address, move |request| {
        let trap = trap.lock().unwrap().take_if(|_| request.starts_with("PUT ") && request.contains(text));
        if let Some(sprung) = trap {
            let (release, released) = mpsc::channel();
            sprung.send(release).unwrap();
            _ = released.recv();
        }
        Relay::Faithfully
    });
    (store.at(&address), held)
}

fn a_load_goes_on_without_a_worker_killed_during_the_write(store: Store) {
    let (table, (slow, held)) = (store.url("t"), holding(&store, ".parquet"));
    let (sandbox, doomed) = (store.sandbox().with_token(), slow.sandbox().with_token());
    let workers = [sandbox.start_worker(), doomed.start_worker()];
    let (mut run, mut writing) = (sandbox.start_on(&workers, &load(&table, 1, ROWS)), None);
    run.run_until("the write", |_| {
        writing = held.try_recv().ok();
        writing.is_some()
    });
    workers[1].process.signal("KILL");
    let run = run.wait();
    assert_eq!(run.succeeded().rows(), [outcome(ROWS, 0, 0)]);
    assert!(run.stderr.contains(&format!("worker {}", workers[1].address)), "{run:?}");

    // Its upload lands after the commit, and is no part of the table.
    let files = store.files().len();
    drop(writing);
    wait_until("the late upload", || store.files().len() == files + 1);
    assert_eq!(sandbox.query(&load(&table, 1, ROWS)), [outcome(0, ROWS, 0)]);
    sandbox.assert_keys(&table, ROWS);
}

fn a_local_writer_that_commits_first_takes_its_keys_from_a_distributed_one(store: Store) {
    let (table, (slow, held)) = (store.url("t"), holding(&store, "0001.json"));
    let (sandbox, coordinator) = (store.sandbox().with_token(), slow.sandbox().with_token());
    sandbox.query(&load(&table, 1, 10));
    let workers = [sandbox.start_worker(), sandbox.start_worker()];
    let (mut run, mut committing) = (coordinator.start_on(&workers, &load(&table, 1, ROWS)), None);
    run.run_until("the commit", |_| {
        committing = held.try_recv().ok();
        committing.is_some()
    });
    assert_eq!(sandbox.query(&load(&table, ROWS - 999, ROWS + 500)), [outcome(1500, 0, 1)]);
    drop(committing);

    assert_eq!(run.wait().succeeded().rows(), [outcome(ROWS - 1010, 1010, 2)]);
    sandbox.assert_keys(&table, ROWS + 500);
    assert_eq!(
        store.files().iter().filter(|file| !file.contains("_delta_log")).count(),
        4,
        "{:?}",
        store.files()
    );
}

fn workers_use_their_own_credentials(store: Store) {
    let (sandbox, stranger) =
        (store.sandbox().with_token(), store.with_secret(WRONG_KEY).sandbox().with_token());
    let (csv, parquet) = (store.url("a.csv"), store.url("b.parquet"));
    sandbox.query(&format!("COPY (SELECT 2 AS id) TO {csv}; COPY (SELECT 3 AS id) TO {parquet}"));
    sandbox.query(&load(&store.url("t"), 1, 1));
    let insert = format!(
        "{}; INSERT NEW INTO t KEYS (id) SELECT id FROM {csv} UNION ALL SELECT id FROM {parquet}",
        store.register("t")
    );

    let workers = [stranger.start_worker()];
    sandbox.start_on(&workers, &insert).wait().failed(1, &[&workers[0].address, "check the credentials"]);
    let workers = [sandbox.start_worker(), sandbox.start_worker()];
    assert_eq!(sandbox.start_on(&workers, &insert).wait().succeeded().rows(), [outcome(2, 0, 1)]);
}
