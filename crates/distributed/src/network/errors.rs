//! Turns the failure of a call into a message that names the worker.

use std::error::Error;
use std::time::Duration;

use datafusion::error::DataFusionError;
use tonic::{Code, Status};
use url::Url;

use super::address_of;
use crate::protocol::{attribute_to_worker, worker_failed};

/// How far a call had got.
#[derive(Clone, Copy)]
pub enum CallPhase {
    Connecting,
    Working,
}

/// Translates the `error` of a call to `url`, which is the network's or one that the worker sent.
pub fn call_error(error: DataFusionError, url: &Url, phase: CallPhase) -> DataFusionError {
    let Some(status) = causes(&error).find_map(|cause| cause.downcast_ref::<Status>()) else {
        return attribute_to_worker(error, &address_of(url));
    };
    let cause = status.source().map_or_else(|| status.message().to_owned(), deepest_cause);
    match (status.code(), phase) {
        (Code::Unauthenticated, _) => permanent_error(
            url,
            "refused the token; give it and the coordinator the same INSERT_NEW_WORKER_TOKEN".into(),
        ),
        _ if cause.contains("CaUsedAsEndEntity") => permanent_error(
            url,
            "shows an authority's certificate as its own; make one with basicConstraints=CA:FALSE".into(),
        ),
        _ if cause.contains("certificate") => permanent_error(
            url,
            format!(
                "is not trusted ({cause}); its certificate must name that host, and --tls-ca its authority, on every machine"
            ),
        ),
        (Code::Unimplemented, _) => permanent_error(url, "is some other server; check the address".into()),
        (_, CallPhase::Connecting) if cause.contains("corrupt message") => permanent_error(
            url,
            format!("does not speak TLS ({cause}); start it with --tls-cert, or call it without TLS"),
        ),
        (_, CallPhase::Connecting) if cause.contains("frame with invalid size") => permanent_error(
            url,
            format!("speaks TLS, or is some other server ({cause}); give --tls-ca, or check the address"),
        ),
        (_, CallPhase::Connecting) => {
            let tls = if url.scheme() == "https" { "with" } else { "without" };
            transient_error(
                url,
                format!(
                    "cannot be reached ({cause}); it was called {tls} TLS, so check that it runs there that way"
                ),
            )
        }
        (_, CallPhase::Working) => transient_error(
            url,
            format!(
                "died or stopped answering ({cause}); run the statement again, with it restarted or left out"
            ),
        ),
    }
}

pub fn timeout_error(url: &Url, timeout: Duration) -> DataFusionError {
    transient_error(url, format!("gave no answer in {timeout:?}; restart it or leave it out"))
}

/// A failure that a rerun would meet again.
pub fn permanent_error(url: &Url, problem: String) -> DataFusionError {
    attribute_to_worker(worker_failed(problem, false), &address_of(url))
}

fn transient_error(url: &Url, problem: String) -> DataFusionError {
    attribute_to_worker(worker_failed(problem, true), &address_of(url))
}

/// The innermost error. The outer ones only say which layers it passed through.
pub fn deepest_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
