//! The control plane. It tells agents what to run and hears how that goes; rows never pass through it.

mod agents;
mod http;
mod orders;
mod pairing;
mod pipelines;
mod plane;
mod status;
mod store;

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::plane::Plane;
use self::store::Store;
use crate::context::Context;
use crate::token::Token;
use crate::{CaPin, state_file};

pub const CONTEXT_FILE: &str = "admin.toml";
const STORE_FILE: &str = "control.db";
const MAX_CONNECTIONS: usize = 4096;
/// For the TLS handshake, and for the head of each request, which also ends idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Server {
    listener: TcpListener,
    address: String,
    acceptor: TlsAcceptor,
    router: Router,
    _lock: File,
}

impl Server {
    /// Opens or creates the state in `state_dir`, and listens on `listen`, which is `HOST:PORT`.
    pub async fn bind(listen: &str, state_dir: &Path) -> anyhow::Result<Server> {
        let lock = state_file::lock(state_dir, "control")?;
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen} (give a free HOST:PORT)"))?;
        let bound = listener.local_addr()?;
        let host = host_to_dial(listen, bound);
        let address = format!("https://{host}:{}", bound.port());

        let store = Store::open(&state_dir.join(STORE_FILE))?;
        let authority = store.authority()?;
        let acceptor = TlsAcceptor::from(Arc::new(authority.server_config(host.trim_matches(['[', ']']))?));
        let ca = CaPin::of_pem(&authority.certificate_pem)?;
        refresh_context(&state_dir.join(CONTEXT_FILE), &store, &address, authority.certificate_pem)?;
        let router = http::router(Arc::new(Plane::new(ca, store)));
        Ok(Server { listener, address, acceptor, router, _lock: lock })
    }

    /// A URL at which this machine reaches the server.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Requests that are waiting at shutdown are cut off; what they stored stays in force.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let mut shutdown = pin!(shutdown);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = &mut shutdown => return connections.shutdown().await,
                Some(_) = connections.join_next() => {}
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) if connections.len() < MAX_CONNECTIONS => {
                        let serving = serve_connection(stream, self.acceptor.clone(), self.router.clone());
                        // Anyone can cause these errors, so they must not fill the log.
                        connections.spawn(async { serving.await.inspect_err(|error| tracing::debug!("{error:#}")) });
                    }
                    Ok((_, peer)) => tracing::debug!("turned away {peer}: {MAX_CONNECTIONS} connections are open"),
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_RETRY_DELAY).await;
                    }
                },
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, acceptor: TlsAcceptor, router: Router) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = timeout(HEADER_TIMEOUT, acceptor.accept(stream)).await??;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    Ok(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await?)
}

/// The host as the operator wrote it, except that a wildcard cannot be dialed.
fn host_to_dial(listen: &str, bound: SocketAddr) -> &str {
    match bound.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => "127.0.0.1",
        IpAddr::V6(ip) if ip.is_unspecified() => "[::1]",
        _ => listen.rsplit_once(':').map_or(listen, |(host, _port)| host),
    }
}

/// Keeps the context usable. A lost one is replaced, since whoever can start the server owns its state anyway.
fn refresh_context(path: &Path, store: &Store, address: &str, ca: String) -> anyhow::Result<()> {
    let present = path.exists().then(|| Context::read(path)).transpose()?;
    let token = match &present {
        Some(context) if store.is_admin_token(&context.token)? => context.token.clone(),
        _ => {
            let token = Token::generate();
            store.add_admin_token(&token)?;
            token
        }
    };
    let context = Context::new(address.to_owned(), token, ca);
    if present.as_ref() == Some(&context) { Ok(()) } else { context.write(path) }
}
