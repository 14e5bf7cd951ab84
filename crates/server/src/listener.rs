//! Starts the server, accepts its connections, and drains them.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::extension::{Upkeep, install, installed};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use insert_new_common::cancellation::Cancellation;
use insert_new_delta::log::TableCache;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::problem::Problem;
use crate::routes::Service;
use crate::tables::Warehouse;
use crate::upkeep::BackgroundUpkeep;

/// Each may also hold a temporary file, and the command allows itself 8,192 open files.
const MAX_CONNECTIONS: usize = 2048;
/// So many more are accepted, only to be told that the server is full.
const MAX_REFUSED: usize = 256;
const BACKLOG: u32 = 4096;
/// For the headers, and for each read of a body.
const BUFFER_BYTES: usize = 64 << 10;
/// How long to wait before accepting again, when there is no room or no file descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
/// Beyond the timeout, for a cancelled commit to learn how it ended and for its reply to be sent.
const DRAIN_GRACE: Duration = Duration::from_secs(10);

/// The flags of `insert-new serve`.
pub struct ServerOptions {
    /// `HOST:PORT`. Port 0 takes a free one.
    pub listen: String,
    /// A folder or a URL.
    pub warehouse: String,
    /// The bearer token that requests must bring.
    pub token: String,
    /// Whether it serves TLS.
    pub security: Security,
    /// For a body as it is sent, and again once it is unzipped.
    pub max_request_bytes: usize,
    /// For each of a request's headers, its body and its commit.
    pub timeout: Duration,
}

/// How the token and the rows are protected on their way.
pub enum Security {
    /// No TLS, and so only on loopback.
    Loopback,
    /// No TLS, on any address.
    Plain,
    /// TLS, on any address.
    Tls {
        /// The chain, in PEM.
        certificate: Vec<u8>,
        /// Its private key, in PEM.
        key: Vec<u8>,
    },
}

/// Why the server cannot start, and the way out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// A server that listens, and answers once it is [run](Self::run).
pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    service: Arc<Service>,
    upkeep: TaskTracker,
    upkeep_cancellation: Cancellation,
}

/// What each connection's task needs.
#[derive(Clone)]
struct Connections {
    tls: Option<TlsAcceptor>,
    timeout: Duration,
    draining: CancellationToken,
}

impl Server {
    /// `context` has the extension installed, and its memory limit and approvals hold for the server.
    pub async fn bind(context: SessionContext, options: ServerOptions) -> Result<Self, SetupError> {
        let ServerOptions { listen, warehouse, token, security, max_request_bytes, timeout } = options;
        let token = token.trim().to_owned();
        if token.is_empty() || token.contains(char::is_control) {
            return Err(SetupError(
                "the token is empty or spans lines; make one with `openssl rand -hex 32`".into(),
            ));
        }
        let tls = match &security {
            Security::Tls { certificate, key } => Some(tls_acceptor(certificate, key)?),
            _ => None,
        };
        let upkeep = TaskTracker::new();
        let upkeep_cancellation = Cancellation::default();
        let background = |inner| BackgroundUpkeep::new(inner, upkeep.clone(), upkeep_cancellation.clone());
        configure(&context, &warehouse, timeout, background)
            .map_err(|error| SetupError(error.to_string()))?;
        let listener = listen_on(&listen, matches!(security, Security::Loopback)).await?;
        let service = Service::new(Warehouse::new(context, warehouse), token, max_request_bytes, timeout);
        Ok(Self { listener, tls, service: Arc::new(service), upkeep, upkeep_cancellation })
    }

    /// Such as `http://127.0.0.1:7734`.
    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }

    /// Serves until `stop` completes. It then takes no new request, and answers those that it has.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { listener, tls, service, upkeep, upkeep_cancellation } = self;
        let connections = Connections { tls, timeout: service.timeout, draining: CancellationToken::new() };
        tokio::select! {
            () = stop => {}
            () = connections.accept(&listener, &service) => {}
        }
        drop(listener);
        connections.draining.cancel();
        drop(upkeep_cancellation.drop_guard());
        let drained = async {
            for tasks in [&service.connections, &service.loads, &upkeep] {
                tasks.close();
                tasks.wait().await;
            }
        };
        // A request may still be sending its body, and then has its commit before it.
        drop(timeout(2 * service.timeout + DRAIN_GRACE, drained).await);
    }
}

impl Connections {
    async fn accept(&self, listener: &TcpListener, service: &Arc<Service>) {
        let routes = service.router();
        let refusal =
            Router::new().fallback(async || ([(CONNECTION, "close")], Problem::full("connections")));
        loop {
            let open = service.connections.len();
            let accepted =
                if open < MAX_CONNECTIONS + MAX_REFUSED { listener.accept().await.ok() } else { None };
            let Some((socket, _)) = accepted else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let router = if service.connections.len() < MAX_CONNECTIONS { &routes } else { &refusal };
            service.connections.spawn(self.clone().serve(socket, router.clone()));
        }
    }

    /// A connection's errors are its client's to notice.
    async fn serve(self, socket: TcpStream, router: Router) {
        drop(socket.set_nodelay(true));
        // A client that stops reading its replies would keep its connection for ever.
        let mut socket = Box::pin(TimeoutWriter::new(socket));
        socket.as_mut().set_timeout_pinned(Some(self.timeout));
        let Some(tls) = &self.tls else { return self.serve_http(socket, router).await };
        let handshake = self.draining.run_until_cancelled(timeout(self.timeout, tls.accept(socket)));
        if let Some(Ok(Ok(stream))) = handshake.await {
            self.serve_http(stream, router).await;
        }
    }

    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.timeout)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
        let mut connection = pin!(connection);
        if self.draining.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            drop(connection.await);
        }
    }
}

fn configure(
    context: &SessionContext,
    warehouse: &str,
    timeout: Duration,
    background: impl FnOnce(Arc<dyn Upkeep>) -> BackgroundUpkeep,
) -> datafusion_insert_new::Result<()> {
    let shared = context.state_ref();
    let mut state = shared.write();
    let config = state.config_mut();
    config.options_mut().set("insert_new.warehouse", warehouse)?;
    config
        .options_mut()
        .set("insert_new.commit_timeout", &humantime::format_duration(timeout).to_string())?;
    // With pinned keys alone, the default would store a key that one request repeats twice.
    config.options_mut().set("insert_new.duplicates", "distinct")?;
    // And it would take all rows that lack their key for one row, and skip the later ones.
    config.options_mut().set("insert_new.null_keys", "reject")?;
    if let Some(upkeep) = installed::<dyn Upkeep>(config) {
        install::<dyn Upkeep>(config, Arc::new(background(upkeep)));
    }
    TableCache::of(&*state)?.set_timeout(timeout);
    // A wrong URL fails now, and not each request.
    let folder = TableCache::at(&*state, warehouse)?;
    if folder.local_folder().is_some_and(|path| !path.is_dir()) {
        return Err(insert_new_common::invalid!(
            "the warehouse '{warehouse}' is not a folder; check the path"
        ));
    }
    Ok(())
}

async fn listen_on(address: &str, loopback_only: bool) -> Result<TcpListener, SetupError> {
    let cannot_listen = |error: io::Error| {
        SetupError(format!("cannot listen on '{address}': {error}; give a free HOST:PORT of this machine"))
    };
    let addresses: Vec<SocketAddr> = lookup_host(address).await.map_err(cannot_listen)?.collect();
    if loopback_only && !addresses.iter().all(|socket| socket.ip().is_loopback()) {
        return Err(SetupError(format!(
            "other machines can reach '{address}', so the token and the rows need TLS; \
             give --tls-cert and --tls-key, or --no-tls on a network that you trust"
        )));
    }
    // Tokio's own backlog of 128 would make a burst of new clients wait a second for their retransmission.
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    addresses
        .into_iter()
        .fold(none, |bound, address| bound.or_else(|_| listen(address)))
        .map_err(cannot_listen)
}

fn tls_acceptor(certificate: &[u8], key: &[u8]) -> Result<TlsAcceptor, SetupError> {
    let config = || -> Result<ServerConfig, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>()?;
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?)
    };
    let config = config().map_err(|error| {
        SetupError(format!(
            "the TLS certificate and key cannot be used ({error}); give a matching pair in PEM format"
        ))
    })?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
