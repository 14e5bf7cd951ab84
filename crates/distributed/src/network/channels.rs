//! Outgoing connections, kept between statements.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use datafusion_distributed::grpc::BoxCloneSyncChannel;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::Url;

use super::{CONNECTION_WINDOW, MAX_HEADER_BYTES, NetworkThreads, STREAM_WINDOW, Token};
use crate::SetupError;

#[derive(Debug)]
pub struct Channels {
    token: Token,
    authority: Option<Certificate>,
    open: Mutex<Open>,
}

#[derive(Debug, Default)]
struct Open {
    channels: HashMap<(Url, Duration), Channel>,
    /// Started for the first connection.
    threads: Option<NetworkThreads>,
}

impl Channels {
    /// Without an `authority`, the system's root certificates are trusted.
    pub fn new(token: Token, authority: Option<Vec<u8>>) -> Result<Arc<Self>, SetupError> {
        authority.iter().try_for_each(|pem| require_certificate("authority", pem))?;
        Ok(Arc::new(Self { token, authority: authority.map(Certificate::from_pem), open: Mutex::default() }))
    }

    /// A channel that connects when first used, and again after a failure. Its calls fail once the other end
    /// has been silent for `timeout`.
    pub fn to(&self, url: &Url, timeout: Duration) -> Result<BoxCloneSyncChannel, Box<dyn Error>> {
        let (Open { channels, threads }, key) = (&mut *self.open.lock(), (url.clone(), timeout));
        let channel = match channels.get(&key) {
            Some(known) => known.clone(),
            None => {
                let threads = match threads {
                    Some(threads) => threads,
                    None => threads.insert(NetworkThreads::start()?),
                };
                let channel =
                    self.endpoint(url, timeout)?.executor(Spawner(threads.handle.clone())).connect_lazy();
                channels.entry(key).or_insert(channel).clone()
            }
        };
        let token = self.token.clone();
        Ok(BoxCloneSyncChannel::new(channel.map_request(move |mut request: http::Request<_>| {
            token.sign(request.headers_mut());
            request
        })))
    }

    fn endpoint(&self, url: &Url, timeout: Duration) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(url.to_string())?
            .connect_timeout(timeout / 2)
            .http2_keep_alive_interval(timeout / 8)
            .keep_alive_timeout(timeout * 3 / 4)
            .keep_alive_while_idle(true)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        if url.scheme() != "https" {
            return Ok(endpoint);
        }
        let tls = ClientTlsConfig::new().timeout(timeout / 2);
        endpoint.tls_config(match &self.authority {
            Some(authority) => tls.ca_certificate(authority.clone()),
            None => tls.with_native_roots(),
        })
    }
}

/// tonic would take other text as an empty list of certificates.
pub fn require_certificate(what: &str, pem: &[u8]) -> Result<(), SetupError> {
    match String::from_utf8_lossy(pem).contains("-----BEGIN CERTIFICATE-----") {
        true => Ok(()),
        false => Err(SetupError(format!("the TLS {what} holds no certificate; give a file in PEM format"))),
    }
}

struct Spawner(Handle);

impl hyper::rt::Executor<BoxFuture<'static, ()>> for Spawner {
    fn execute(&self, work: BoxFuture<'static, ()>) {
        self.0.spawn(work);
    }
}
