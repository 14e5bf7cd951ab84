//! Words the failures of a call, and names the worker that was called.

use std::error::Error;
use std::time::Duration;

use datafusion::error::DataFusionError;
use tonic::{Code, Status};
use url::Url;

use super::address_of;
use crate::protocol::{blame, worker_failed};

/// How far a call had got.
#[derive(Clone, Copy)]
pub enum Stage {
    Greeting,
    Working,
}

/// `error` as the engine gave it for a call to `url`: the network's, or one that the worker sent.
pub fn of_call(error: DataFusionError, url: &Url, stage: Stage) -> DataFusionError {
    let Some(status) = causes(&error).find_map(|cause| cause.downcast_ref::<Status>()) else {
        return blame(error, &address_of(url));
    };
    let cause = status.source().map_or_else(|| status.message().to_owned(), deepest_cause);
    match (status.code(), stage) {
        (Code::Unauthenticated, _) => refusal(
            url,
            "refused the token; give it and the coordinator the same INSERT_NEW_WORKER_TOKEN".into(),
        ),
        _ if cause.contains("CaUsedAsEndEntity") => refusal(
            url,
            "shows an authority's certificate as its own; make one with basicConstraints=CA:FALSE".into(),
        ),
        _ if cause.contains("certificate") => refusal(
            url,
            format!(
                "is not trusted ({cause}); its certificate must name that host, and --tls-ca its authority, on every machine"
            ),
        ),
        (Code::Unimplemented, _) => refusal(url, "is some other server; check the address".into()),
        (_, Stage::Greeting) if cause.contains("corrupt message") => refusal(
            url,
            format!("does not speak TLS ({cause}); start it with --tls-cert, or call it without TLS"),
        ),
        (_, Stage::Greeting) if cause.contains("frame with invalid size") => refusal(
            url,
            format!("speaks TLS, or is some other server ({cause}); give --tls-ca, or check the address"),
        ),
        (_, Stage::Greeting) => {
            let tls = if url.scheme() == "https" { "with" } else { "without" };
            outage(
                url,
                format!(
                    "cannot be reached ({cause}); it was called {tls} TLS, so check that it runs there that way"
                ),
            )
        }
        (_, Stage::Working) => outage(
            url,
            format!(
                "died or stopped answering ({cause}); run the statement again, with it restarted or left out"
            ),
        ),
    }
}

pub fn silence(url: &Url, timeout: Duration) -> DataFusionError {
    outage(url, format!("gave no answer in {timeout:?}; restart it or leave it out"))
}

/// A failure that a rerun would meet again.
pub fn refusal(url: &Url, problem: String) -> DataFusionError {
    blame(worker_failed(problem, false), &address_of(url))
}

fn outage(url: &Url, problem: String) -> DataFusionError {
    blame(worker_failed(problem, true), &address_of(url))
}

/// The others only say which layer it passed through.
pub fn deepest_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
