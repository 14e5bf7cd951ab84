//! Rejects calls without the token, and moves the others off the network threads.

use std::convert::Infallible;
use std::task::{Context, Poll};

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use http::{Request, Response};
use tokio::runtime::Handle;
use tonic::Status;
use tonic::body::Body;
use tower::{Service, ServiceExt};

use crate::network::Token;

#[derive(Clone)]
pub struct RequireToken<S> {
    inner: S,
    token: Token,
    compute: Handle,
}

impl<S> RequireToken<S> {
    /// Calls will run on the current runtime.
    pub fn new(inner: S, token: Token) -> Self {
        Self { inner, token, compute: Handle::current() }
    }
}

impl<S> Service<Request<Body>> for RequireToken<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        if !self.token.has_signed(request.headers()) {
            return future::ok(Status::unauthenticated("the token is wrong or missing").into_http()).boxed();
        }
        let _on_compute = self.compute.enter();
        let call = SpawnedTask::spawn(self.inner.clone().oneshot(request));
        call.map(|done| done.unwrap_or_else(|error| Ok(Status::aborted(error.to_string()).into_http())))
            .boxed()
    }
}
