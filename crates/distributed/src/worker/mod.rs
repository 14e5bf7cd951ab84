//! The server that runs tasks for coordinators.

mod auth;
mod guard;
mod sessions;
mod stores;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use tokio::net::{TcpListener, lookup_host};
use tokio::task::JoinHandle;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use self::auth::RequireToken;
use self::sessions::Sessions;
use self::stores::OnDemand;
use crate::SetupError;
use crate::network::{
    CONNECTION_WINDOW, Channels, MAX_HEADER_BYTES, NetworkThreads, STREAM_WINDOW, Token, deepest_cause,
    require_certificate,
};
use crate::protocol::version;

/// A caller that is silent for the interval plus the timeout has its tasks stopped and its rows dropped.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(110);
/// A cancelled statement resets all its streams at once, which must not pass for an attack.
const MAX_RESETS: usize = 1 << 16;

/// A worker that is yet to be started.
///
/// It reads and writes files, with its process's permissions and credentials, for whoever has its
/// token. Off loopback it needs [`tls`](Self::tls) or [`without_tls`](Self::without_tls).
#[derive(Clone)]
#[must_use = "nothing runs until it listens"]
pub struct Worker {
    token: String,
    /// The certificate chain and its key.
    identity: Option<(Vec<u8>, Vec<u8>)>,
    authority: Option<Vec<u8>>,
    without_tls: bool,
    runtime: Option<Arc<RuntimeEnv>>,
}

impl Worker {
    /// Every call must bring `token`.
    pub fn new(token: impl Into<String>) -> Self {
        Self { token: token.into(), identity: None, authority: None, without_tls: false, runtime: None }
    }

    /// Serves TLS with this certificate chain and private key, both in PEM.
    pub fn tls(self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// Trusts these PEM certificates instead of the system's, when it calls other workers.
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { authority: Some(pem.into()), ..self }
    }

    /// Allows listening off loopback without encryption.
    pub fn without_tls(self) -> Self {
        Self { without_tls: true, ..self }
    }

    /// Its memory limit, spill folder and object stores. By default its memory is not limited.
    /// A store that is not registered there is reached as the process's environment says.
    pub fn runtime_env(self, runtime: Arc<RuntimeEnv>) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Starts to serve at `HOST:PORT`; port 0 takes a free one. Tasks run on the caller's Tokio runtime.
    pub async fn listen(self, address: &str) -> Result<RunningWorker, SetupError> {
        let cannot_listen = |error: std::io::Error| {
            SetupError(format!(
                "cannot listen on '{address}': {error}; give a free HOST:PORT of this machine"
            ))
        };
        let token = Token::new(&self.token)?;
        let server = self.server()?;
        let addresses: Vec<SocketAddr> = lookup_host(address).await.map_err(cannot_listen)?.collect();
        if self.identity.is_none()
            && !self.without_tls
            && !addresses.iter().all(|socket| socket.ip().is_loopback())
        {
            return Err(SetupError(format!(
                "other machines can reach '{address}', so the token and the rows need TLS; \
                 give --tls-cert and --tls-key, or --no-tls on a network that you trust"
            )));
        }
        let own = self.runtime.unwrap_or_default();
        let runtime = RuntimeEnvBuilder::from_runtime_env(&own)
            .with_object_store_registry(Arc::new(OnDemand::around(Arc::clone(&own.object_store_registry))))
            .build_arc()
            .map_err(|error| SetupError(error.to_string()))?;
        let engine = datafusion_distributed::Worker::from_session_builder(Sessions::new(Channels::new(
            token.clone(),
            self.authority,
        )?))
        .with_runtime_env(runtime)
        .with_version(version());
        let service = RequireToken::new(engine.into_worker_server(), token);

        let threads = NetworkThreads::start().map_err(cannot_listen)?;
        let listener = TcpListener::bind(addresses.as_slice())
            .await
            .and_then(TcpListener::into_std)
            .map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let serving = threads.handle.spawn(async move {
            let incoming = TcpIncoming::from(TcpListener::from_std(listener)?).with_nodelay(Some(true));
            server.serve_with_incoming(service, incoming).await.map_err(std::io::Error::other)
        });
        Ok(RunningWorker { address, serving, _threads: threads })
    }

    fn server(&self) -> Result<Server, SetupError> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .http2_max_pending_accept_reset_streams(Some(MAX_RESETS))
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let Some((certificate, key)) = &self.identity else { return Ok(server) };
        if self.without_tls {
            return Err(SetupError("a TLS certificate is given, and TLS is turned off; keep one".into()));
        }
        require_certificate("certificate", certificate)?;
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key)).timeout(PING_TIMEOUT);
        server.tls_config(tls).map_err(|error| {
            SetupError(format!(
                "the TLS certificate and key cannot be used ({}); give a matching pair in PEM format",
                deepest_cause(&error)
            ))
        })
    }
}

/// The token and the key are left out.
impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

/// A worker that is serving. Dropping it stops it, and fails the statements that were using it.
#[derive(Debug)]
#[must_use = "the worker stops when this is dropped"]
pub struct RunningWorker {
    address: SocketAddr,
    serving: JoinHandle<std::io::Result<()>>,
    _threads: NetworkThreads,
}

impl RunningWorker {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Keeps serving. It returns only if the server fails.
    pub async fn wait(self) -> std::io::Result<()> {
        self.serving.await?
    }
}
