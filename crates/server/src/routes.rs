//! The routes, and the steps of a request to load rows.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, EXPECT};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion_file_readers::upload::Upload;
use datafusion_insert_new::{Error, Outcome};
use futures::future::OptionFuture;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::tasks;
use parking_lot::Mutex;
use serde_json::json;
use subtle::ConstantTimeEq;
use tempfile::SpooledData;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use crate::body::Incoming;
use crate::decoded::Decoding;
use crate::metrics::{Gauges, Metrics};
use crate::problem::{Problem, json_response};
use crate::request::Content;
use crate::tables::{Batch, OpenTable, Warehouse};

/// What messages and the quarantine call a body.
const BODY_NAME: &str = "request body";
/// A load counts as this much, and as so many times its body, against a quarter of the memory limit.
const LOAD_BYTES: usize = 64 << 10;
const BODY_COST: usize = 4;
/// Decoded, a body of Parquet or Arrow may be so many times the largest body.
const DECODED_RATIO: usize = 8;
/// How long a request waits in line for room. Without a line, a large one would never find any among small ones.
const ADMISSION_WAIT: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub struct Service {
    warehouse: Warehouse,
    token: String,
    max_request_bytes: usize,
    pub timeout: Duration,
    /// The loads' memory, in KiB.
    capacity: Arc<Semaphore>,
    capacity_kib: u32,
    decoding: Decoding,
    metrics: Metrics,
    pub connections: TaskTracker,
    pub loads: TaskTracker,
    logged_at: Mutex<Option<Instant>>,
}

impl Service {
    pub fn new(warehouse: Warehouse, token: String, max_request_bytes: usize, timeout: Duration) -> Self {
        let capacity_kib = match warehouse.state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => kib(bytes / 4),
            _ => u32::MAX,
        };
        let cores = warehouse.state.config().target_partitions();
        Self {
            decoding: Decoding::new(max_request_bytes.saturating_mul(DECODED_RATIO), cores),
            capacity: Arc::new(Semaphore::new(capacity_kib as usize)),
            metrics: Metrics::default(),
            connections: TaskTracker::new(),
            loads: TaskTracker::new(),
            logged_at: Mutex::default(),
            warehouse,
            token,
            max_request_bytes,
            timeout,
            capacity_kib,
        }
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let no_route = |status, code| {
            let message = "the routes are POST /v1/tables/{name}/rows, GET /health and GET /metrics";
            async move || Problem::new(status, code, message)
        };
        Router::new()
            .route("/v1/tables/{name}/rows", post(post_rows))
            .route("/health", get(async || json_response(json!({ "status": "ok" }))))
            .route("/metrics", get(get_metrics))
            .fallback(no_route(StatusCode::NOT_FOUND, "unknown_route"))
            .method_not_allowed_fallback(no_route(StatusCode::METHOD_NOT_ALLOWED, "wrong_method"))
            .with_state(Arc::clone(self))
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let given =
            headers.get(AUTHORIZATION).and_then(|given| given.as_bytes().split_at_checked("Bearer ".len()));
        let is_right = given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"Bearer ") && token.trim_ascii().ct_eq(self.token.as_bytes()).into()
        });
        let message =
            "the token is wrong or missing; send the server's in the header Authorization: Bearer TOKEN";
        is_right.then_some(()).ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", message))
    }

    async fn take_rows(
        self: &Arc<Self>,
        name: Result<Path<String>, PathRejection>,
        request: &Parts,
        body: &mut Incoming,
    ) -> Result<Outcome, Problem> {
        self.authorize(&request.headers)?;
        let Path(name) =
            name.map_err(|_| Problem::bad_request("the table's name is not UTF-8; check the URL"))?;
        let table =
            timeout(self.timeout, self.warehouse.find(&name)).await.map_err(|_| Error::Cancelled)??;
        let content = Content::of(request)?;
        let (data, size) = body.receive(content.is_gzipped, self.max_request_bytes, self.timeout).await?;
        let admitted = self.admit(size as usize).await?;
        // In a task of its own: withdrawing the rows of a client that hangs up would cost the others a rewrite.
        let service = Arc::clone(self);
        let mut load = self.loads.spawn(async move {
            let outcome = service.load(&table, content, (data, size)).await;
            drop(admitted);
            Ok(outcome.inspect(|outcome| service.metrics.count_rows(&name, outcome)))
        });
        tasks::detached(&mut load).await?
    }

    /// No body takes more than half of the room, so that the largest is admitted and leaves some for others.
    async fn admit(&self, body_bytes: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let cost =
            kib(body_bytes.saturating_mul(BODY_COST).saturating_add(LOAD_BYTES)).min(self.capacity_kib / 2);
        let room = timeout(ADMISSION_WAIT, Arc::clone(&self.capacity).acquire_many_owned(cost)).await;
        room.ok().and_then(Result::ok).ok_or_else(|| Problem::full("rows waiting"))
    }

    async fn load(
        &self,
        table: &Arc<OpenTable>,
        Content { format, options, .. }: Content,
        body: (SpooledData, u64),
    ) -> Result<Outcome, Problem> {
        let cancellation = Cancellation::default();
        let cancel = cancellation.drop_guard();
        let mut load = Box::pin(async {
            let decoding = (!format.is_text()).then(|| self.decoding.clone());
            let open = async {
                let _slot = OptionFuture::from(decoding.as_ref().map(Decoding::slot)).await;
                Upload::open(&self.warehouse.state, BODY_NAME, body, format, &options).await
            };
            let upload = cancellation.guard(open).await?;
            self.warehouse.load(table, &Batch { upload, decoding, cancellation: cancellation.clone() }).await
        });
        if let Ok(ended) = timeout(self.timeout, &mut load).await {
            return ended;
        }
        // Once cancelled, it still says whether its commit came first.
        drop(cancel);
        load.await
    }

    /// An outage fails every request, so only one failure a second is logged.
    fn log_failure(&self, problem: &Problem) {
        let mut logged_at = self.logged_at.lock();
        if problem.status.is_server_error() && logged_at.is_none_or(|then| then.elapsed() >= LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            log::warn!(target: "insert_new_server::request", "a request failed: {}", problem.message());
        }
    }
}

fn kib(bytes: usize) -> u32 {
    bytes.div_ceil(1 << 10).try_into().unwrap_or(u32::MAX)
}

async fn post_rows(
    State(service): State<Arc<Service>>,
    name: Result<Path<String>, PathRejection>,
    request: Request,
) -> Response {
    let started = Instant::now();
    let (request, body) = request.into_parts();
    let mut body = Incoming::new(body, request.headers.contains_key(EXPECT));
    let response = match service.take_rows(name, &request, &mut body).await {
        // By hand, since `json!` would sort the members by name.
        Ok(Outcome { inserted, skipped, quarantined, duplicates, version, warnings, .. }) => {
            json_response(format!(
                r#"{{"inserted":{inserted},"skipped":{skipped},"quarantined":{quarantined},"duplicates":{duplicates},"version":{},"warnings":{}}}"#,
                json!(version),
                json!(warnings)
            ))
        }
        Err(problem) => {
            service.log_failure(&problem);
            if problem.status != StatusCode::REQUEST_TIMEOUT {
                body.discard().await;
            }
            problem.into_response()
        }
    };
    service.metrics.count_request(response.status(), started.elapsed());
    response
}

async fn get_metrics(State(service): State<Arc<Service>>, headers: HeaderMap) -> Result<Response, Problem> {
    service.authorize(&headers)?;
    let text = service.metrics.render(&Gauges {
        connections: service.connections.len(),
        loads: service.loads.len(),
        reserved_bytes: service.warehouse.state.runtime_env().memory_pool.reserved(),
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
