//! Runs one statement on the runtime, while the calling thread serves its streams and watches for signals.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_insert_new::{Error, Outcome, Results};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use insert_new::catalog::table_names;
use insert_new::diagnosis::diagnose;
use insert_new::interruption::Effect;
use insert_new::script::Statement;
use insert_new_common::error_json::error_json;
use pyo3::exceptions::{PyBaseException, PyException};
use pyo3::prelude::*;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::rows::Rows;
use crate::runtime::Runtime;
use crate::streams::{Pull, Streams};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// What the runtime tells the calling thread.
pub enum Event {
    Pull(Pull),
    Done(Box<Report>),
}

/// How a statement ended, as `_endings.py` reads it.
#[pyclass(module = "insert_new._native", frozen, get_all)]
pub struct Ending {
    /// `None` if the statement failed.
    rows: Option<Py<Rows>>,
    /// JSON with the outcome or the error, the notices and the effect.
    report: String,
    /// What one of the caller's streams raised.
    stream_error: Option<Py<PyBaseException>>,
    /// What a signal's handler raised.
    interruption: Option<Py<PyBaseException>>,
}

pub struct Report {
    rows: Option<Rows>,
    facts: Value,
}

/// One call of `sql` or `insert`.
pub struct Call {
    pub streams: Streams,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

impl Call {
    pub fn new() -> Self {
        let (sender, events) = mpsc::channel();
        Self { streams: Streams::new(sender.clone()), sender, events }
    }

    /// `start` is given a future that completes when the statement should stop. `sql` is its text, if it has one.
    pub fn run(
        self,
        runtime: &Bound<'_, Runtime>,
        context: SessionContext,
        sql: Option<String>,
        start: impl FnOnce(BoxFuture<'static, ()>) -> BoxFuture<'static, Result<Results, Error>>,
    ) -> PyResult<Ending> {
        let py = runtime.py();
        let runtime = runtime.try_borrow()?.handle()?;
        let Self { mut streams, sender, mut events } = self;
        let (cancel, cancelled) = oneshot::channel::<()>();
        let statement = runtime.spawn(finish(context, sql, start(cancelled.map(drop).boxed())));
        runtime.spawn(async move {
            let report = statement.await.unwrap_or_else(|panic| Report::lost(&panic.to_string()));
            drop(sender.send(Event::Done(Box::new(report))));
        });

        let (mut cancel, mut stream_error, mut interruption) = (Some(cancel), None, None);
        let report = loop {
            let events = &mut events;
            let (mut done, mut signal) = (None, None);
            match py.detach(move || events.recv_timeout(SIGNAL_INTERVAL)) {
                Ok(Event::Done(report)) => done = Some(*report),
                Ok(Event::Pull(pull)) if interruption.is_none() => match streams.serve(py, pull) {
                    Err(error) if error.is_instance_of::<PyException>(py) => stream_error = Some(error),
                    // A signal's handler ran inside the caller's generator.
                    served => signal = served.err(),
                },
                Ok(Event::Pull(_)) | Err(_) => {}
            }
            if let Some(signal) = signal.or_else(|| py.check_signals().err()) {
                interruption = Some(signal);
                if cancel.take().is_none() {
                    break done.unwrap_or_else(|| Report::lost("it was interrupted twice"));
                }
            }
            if let Some(report) = done {
                break report;
            }
        };
        streams.close(py);
        Ok(Ending {
            rows: report.rows.map(|rows| Py::new(py, rows)).transpose()?,
            report: report.facts.to_string(),
            stream_error: stream_error.map(|error| error.into_value(py)),
            interruption: interruption.map(|error| error.into_value(py)),
        })
    }
}

impl Report {
    /// For a statement whose end was not seen.
    fn lost(cause: &str) -> Self {
        let error = error_json(&Error::internal(format!("the statement did not end, since {cause}")));
        Self { rows: None, facts: json!({ "error": error, "effect": effect_json(Effect::Unknown) }) }
    }
}

async fn finish(
    context: SessionContext,
    sql: Option<String>,
    started: BoxFuture<'static, Result<Results, Error>>,
) -> Report {
    let (mut facts, mut committed) = (json!({}), None);
    let rows = async {
        let mut results = started.await?;
        if let Some(write) = results.write_outcome() {
            committed = write.version.filter(|_| write.committed);
            facts["write"] = json!({ "committed": write.committed, "version": write.version });
        }
        facts["outcome"] = results.outcome().map(outcome_json).into();
        let rows = Rows::collect(&mut results).await;
        let notices = results.notices().into_iter();
        facts["notices"] =
            notices.map(|it| json!({ "code": it.kind.code(), "message": it.message })).collect();
        rows
    }
    .await;

    facts["effect"] = effect_json(match &rows {
        Err(Error::OutcomeUnknown { .. }) => Effect::Unknown,
        Err(Error::AfterCommit { version, .. }) => Effect::Committed(*version),
        _ => Effect::of(sql.as_deref().unwrap_or("INSERT NEW"), committed, rows.is_ok()),
    });
    if let Err(error) = &rows {
        facts["error"] = error_json(error);
        if let Some(text) = sql {
            let tables = || tokio::task::block_in_place(|| Handle::current().block_on(table_names(&context)));
            let statement = Statement { text, ..Statement::default() };
            facts["error"]["message"] = diagnose(error, &statement, None, tables).into();
        }
    }
    Report { rows: rows.ok(), facts }
}

fn effect_json(effect: Effect) -> Value {
    let (committed, version) = match effect {
        Effect::Nothing | Effect::BetweenRounds => (Some(false), None),
        Effect::Committed(version) => (Some(true), Some(version)),
        Effect::Finished => (Some(true), None),
        Effect::Unknown => (None, None),
    };
    json!({ "message": effect.message(), "committed": committed, "version": version })
}

fn outcome_json(outcome: &Outcome) -> Value {
    json!({
        "inserted": outcome.inserted,
        "skipped": outcome.skipped,
        "quarantined": outcome.quarantined,
        "duplicates": outcome.duplicates,
        "duplicates_inserted": outcome.duplicates_inserted,
        "version": outcome.version,
        "committed": outcome.committed,
        "created": outcome.created,
        "table": outcome.table,
        "keys": outcome.keys,
        "index_would_help": outcome.index_would_help,
        "warnings": outcome.warnings,
    })
}
