//! Who may call a worker, and which workers a coordinator takes.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::TaskContext;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{ChannelResolver, DistributedExt, ExecuteTaskRequest, ProducerHead, TaskKey};
use datafusion_insert_new::Error;
use futures::StreamExt;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::world::{Machine, TOKEN, World, keys, rows};
use crate::network::{Channels, Connector, Token, parse_address};
use crate::{Worker, WorkerPool, WorkersExt};

/// Asserts that a load is refused for good in the name of `worker`, and leaves no file.
async fn assert_refused(world: &World, worker: &str, words: &str) {
    let before = world.files("t").await;
    let error = world.load(&keys(1, 10)).await.unwrap_err();
    assert!(matches!(&error, Error::Worker { address, .. } if address == worker), "{error}");
    assert!(error.to_string().contains(words) && !error.is_transient(), "{error}");
    assert_eq!(world.files("t").await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn another_token_is_refused() {
    let mut world = World::new(1).await;
    let address = world.workers[0].address.clone();
    for token in ["another", &TOKEN[..TOKEN.len() - 1], &format!("{TOKEN}s")] {
        world.enlist(WorkerPool::new([&address], token)).await;
        assert_refused(&world, &address, "token").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_skips_the_greeting_needs_the_token_too() {
    let world = World::new(1).await;
    let connector = Connector::new(
        &Channels::new(Token::new("another").unwrap(), None).unwrap(),
        Duration::from_secs(60),
    );
    let url = parse_address("http", &world.workers[0].address).unwrap();
    let task_key = TaskKey { query_id: uuid::Uuid::nil(), stage_id: 0, task_number: 0 };
    let request = ExecuteTaskRequest {
        task_key,
        target_partition_start: 0,
        target_partition_end: 1,
        producer_head: ProducerHead::None,
    };
    let config =
        datafusion::prelude::SessionConfig::new().with_distributed_channel_resolver(connector.clone());
    let context = Arc::new(TaskContext::default().with_session_config(config));
    let mut client = connector.get_worker_client_for_url(&url).await.unwrap();
    let mut streams =
        client.execute_task(Default::default(), request, Default::default(), &context).await.unwrap();
    assert!(streams[0].next().await.unwrap().unwrap_err().to_string().contains("refused the token"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_of_another_version_is_refused() {
    let mut world = World::new(1).await;
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let old = incoming.local_addr().unwrap().to_string();
    let service =
        datafusion_distributed::Worker::default().with_version("insert-new 0.0.1").into_worker_server();
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    world.enlist(WorkerPool::new([&world.workers[0].address, &old], TOKEN)).await;
    assert_refused(&world, &old, "another version (insert-new 0.0.1)").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_sees_another_table_or_a_copy_is_refused() {
    let mut world = World::new(1).await;
    let empty = Machine::start(&Arc::default(), Worker::new(TOKEN), 1 << 30).await;
    world.enlist(WorkerPool::new([&world.workers[0].address, &empty.address], TOKEN)).await;
    assert_refused(&world, &empty.address, "does not see the same table").await;
    rows(&world.alone, &keys(1, 5)).await;
    assert_refused(&world, &empty.address, "does not see the same table").await;
    let dry_run = keys(1, 10).replace("(id)", "(id) OPTIONS (dry_run = true)");
    assert!(matches!(world.load(&dry_run).await, Err(Error::Worker { .. })));

    let copy = Machine::start(&Arc::new(world.store.fork()), Worker::new(TOKEN), 1 << 30).await;
    world.enlist(WorkerPool::new([&world.workers[0].address, &copy.address], TOKEN)).await;
    assert_refused(&world, &copy.address, "does not see the same table").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_sees_other_source_files_is_refused() {
    let (mut world, other) = (World::new(0).await, World::new(1).await);
    world.enlist(WorkerPool::new([&other.workers[0].address], TOKEN)).await;
    rows(&world.alone, "COPY (SELECT 1 AS id) TO 'mem://lake/a.parquet'").await;
    rows(&other.alone, "COPY (VALUES (2), (3)) TO 'mem://lake/a.parquet'").await;
    let load = "INSERT NEW INTO 'mem://lake/t' KEYS (id) OPTIONS (dry_run = true) SELECT * FROM 'mem://lake/a.parquet'";
    assert!(world.load(load).await.unwrap_err().to_string().contains("sees another file at 'a.parquet'"));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_worker_under_two_names_is_refused() {
    let mut world = World::new(1).await;
    let address = world.workers[0].address.clone();
    world.enlist(WorkerPool::new([address.replace("127.0.0.1", "localhost"), address], TOKEN)).await;
    assert!(world.load(&keys(1, 10)).await.unwrap_err().to_string().contains("listed twice"));
}

fn certificate() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_joins_the_coordinator_to_workers_and_workers_to_each_other() {
    let (mut world, (pem, key)) = (World::new(0).await, certificate());
    for _ in 0..2 {
        let worker = Worker::new(TOKEN).tls(pem.clone(), key.clone()).tls_ca(pem.clone());
        world.workers.push(Machine::start(&world.store, worker, 1 << 30).await);
    }
    let first = world.workers[0].address.clone();

    let plain = Machine::start(&world.store, Worker::new(TOKEN), 1 << 30).await;
    world.enlist(WorkerPool::new([&plain.address], TOKEN).tls_ca(pem.clone())).await;
    assert!(world.load(&keys(1, 10)).await.unwrap_err().to_string().contains("TLS"));

    world.enlist(WorkerPool::new([&first], TOKEN).tls_ca(certificate().0)).await;
    assert_refused(&world, &first, "is not trusted").await;
    world.enlist(WorkerPool::new([&first], TOKEN)).await;
    assert!(world.load(&keys(1, 10)).await.unwrap_err().to_string().contains("TLS"));

    world.enlist(WorkerPool::new([&first, &world.workers[1].address], TOKEN).tls_ca(pem)).await;
    assert_eq!(world.load(&keys(1, 1000)).await.unwrap().inserted, 1000);
    world.assert_keys(1000).await;
}

#[tokio::test]
async fn a_setup_that_cannot_work_is_refused_at_once() {
    let (pem, key) = certificate();
    for (worker, address, words) in [
        (Worker::new(TOKEN), "0.0.0.0:0", "need TLS"),
        (Worker::new(TOKEN), "[::]:0", "need TLS"),
        (Worker::new(TOKEN), "127.0.0.1", "HOST:PORT"),
        (Worker::new(" \n"), "127.0.0.1:0", "token is empty"),
        (Worker::new(TOKEN).tls(key.clone(), key.clone()), "127.0.0.1:0", "holds no certificate"),
        (Worker::new(TOKEN).tls(pem.clone(), certificate().1), "127.0.0.1:0", "matching pair"),
        (Worker::new(TOKEN).tls(pem.clone(), key).without_tls(), "127.0.0.1:0", "keep one"),
    ] {
        let error = worker.listen(address).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let at = |addresses: &[&str]| WorkerPool::new(addresses.iter().copied(), TOKEN);
    for (workers, words) in [
        (at(&[]), "is empty"),
        (at(&["127.0.0.1"]), "HOST:PORT"),
        (at(&["127.0.0.1:1", "worker.invalid:1"]), "mix loopback"),
        (at(&["http://127.0.0.1:1"]), "HOST:PORT"),
        (at(&["127.0.0.1:1", " 127.0.0.1:1"]), "listed twice"),
        (at(&["127.0.0.1:1"]).tls_ca("text"), "holds no certificate"),
        (at(&["127.0.0.1:1"]).tls_ca(pem).without_tls(), "keep one"),
    ] {
        assert!(!format!("{workers:?}").contains(TOKEN));
        let error = SessionContext::new().with_workers(workers).map(drop).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
