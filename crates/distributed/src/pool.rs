//! Gives a session its workers.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::SessionContextExt;
use itertools::Itertools;
use url::Url;

use crate::coordinator::{Cluster, install_cluster};
use crate::error::SetupError;
use crate::network::{Channels, Token, address_of, is_loopback, parse_address};

/// The workers of a session, and how to reach them.
///
/// Connections use TLS, except to loopback addresses. Each worker must reach the others at the
/// addresses given here.
#[derive(Clone)]
#[must_use]
pub struct WorkerPool {
    addresses: Vec<String>,
    token: String,
    authority: Option<Vec<u8>>,
    without_tls: bool,
}

impl WorkerPool {
    /// Each address is `HOST:PORT`. `token` is the secret that the workers were given.
    pub fn new(addresses: impl IntoIterator<Item = impl Into<String>>, token: impl Into<String>) -> Self {
        let addresses = addresses.into_iter().map(Into::into).collect();
        Self { addresses, token: token.into(), authority: None, without_tls: false }
    }

    /// Trusts these PEM certificates instead of the system's, and uses TLS on loopback too.
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { authority: Some(pem.into()), ..self }
    }

    /// Sends the token and the rows unencrypted, to any address.
    pub fn without_tls(self) -> Self {
        Self { without_tls: true, ..self }
    }

    fn urls(&self) -> Result<Vec<Url>, SetupError> {
        let refuse = |problem: &str| Err(SetupError(problem.to_owned()));
        if self.without_tls && self.authority.is_some() {
            return refuse("a TLS authority is given, and TLS is turned off; keep one");
        }
        let url = |address: &String| {
            let plain = parse_address("http", address)?;
            let is_plain = self.without_tls || (self.authority.is_none() && is_loopback(&plain));
            if is_plain { Ok(plain) } else { parse_address("https", address) }
        };
        let urls: Vec<Url> = self.addresses.iter().map(url).try_collect()?;
        match urls.iter().duplicates().next() {
            Some(twice) => refuse(&format!("worker {} is listed twice; keep one", address_of(twice))),
            None if !urls.iter().map(is_loopback).all_equal() => refuse(
                "the workers mix loopback and other addresses, but each must reach all; list them by their network addresses",
            ),
            None if urls.is_empty() => refuse("the list of workers is empty; give at least one HOST:PORT"),
            None => Ok(urls),
        }
    }
}

/// The token is left out.
impl fmt::Debug for WorkerPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerPool").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

/// Adds workers to a [`SessionContext`]. Only this crate can implement it, so it may gain methods.
pub trait WorkersExt: SessionContextExt + Sized {
    /// Installs `INSERT NEW`, and runs its large statements on `workers`, in place of any that the
    /// session had. No worker is contacted until such a statement runs.
    fn with_workers(self, workers: WorkerPool) -> Result<Self, SetupError>;
}

impl WorkersExt for SessionContext {
    fn with_workers(self, given: WorkerPool) -> Result<Self, SetupError> {
        let channels = Channels::new(Token::new(&given.token)?, given.authority.clone())?;
        let context = self.with_insert_new();
        install_cluster(&context, Arc::new(Cluster { urls: given.urls()?, channels }));
        Ok(context)
    }
}
