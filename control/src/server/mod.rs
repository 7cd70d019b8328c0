//! The control plane. It tells agents what to run and hears how that goes; rows never pass through it.

mod access;
mod agents;
mod brokers;
mod connectors;
mod enrolment;
mod http;
mod live;
mod orders;
mod pairing;
mod passwords;
mod pipelines;
mod plane;
mod plugins;
mod records;
mod settings;
mod standby;
mod steward;
mod store;
mod trends;
mod webhooks;

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower_layer::Layer;

use self::http::Peer;
pub use self::http::openapi;
use self::passwords::Passwords;
use self::plane::Plane;
pub use self::settings::Settings;
use self::store::{Location, State, Store};
use self::webhooks::WebhookClient;
use crate::api::admin::{ApiTokenRequest, Role};
use crate::context::Context;
use crate::spec::DatabaseUrl;
use crate::state_file;
use crate::tls::{AgentCertificate, Authority, CaPin};
use crate::token::Token;

pub const CONTEXT_FILE: &str = "admin.toml";
const CA_FILE: &str = "ca.pem";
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
    plane: Arc<Plane>,
    _lock: File,
}

impl Server {
    /// Listens on `listen`, which is `HOST:PORT`. Its certificate also names the `advertised` hosts. With no `store`, the
    /// state is in `state_dir`.
    pub async fn bind(
        listen: &str,
        advertised: &[String],
        state_dir: &Path,
        store: Option<DatabaseUrl>,
        settings: Settings,
    ) -> anyhow::Result<Server> {
        let lock = state_file::lock(state_dir, "control")?;
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen} (give a free HOST:PORT)"))?;
        let bound = listener.local_addr()?;
        let host = host_to_dial(listen, bound);
        let address = format!("https://{host}:{}", bound.port());

        let store =
            Store::open(&store.map_or_else(|| Location::Sqlite(state_dir.join(STORE_FILE)), Location::Postgres))
                .await?;
        let authority = authority(&store).await?;
        let hosts = [&[host.trim_matches(['[', ']']).to_owned()], advertised].concat();
        let tls = authority.server_config(hosts, settings.certificate_lifetime)?;
        let plane = Arc::new(Plane {
            settings,
            store,
            live: Default::default(),
            trends: Default::default(),
            ca: CaPin::of_pem(&authority.certificate_pem)?,
            authority,
            passwords: Passwords::new(),
            webhook_client: WebhookClient::new()?,
            watching_since: Mutex::new(Ok(Instant::now())),
        });
        state_file::replace(&state_dir.join(CA_FILE), plane.authority.certificate_pem.as_bytes())?;
        refresh_context(&state_dir.join(CONTEXT_FILE), &plane, &address).await?;
        Ok(Server { listener, address, acceptor: TlsAcceptor::from(Arc::new(tls)), plane, _lock: lock })
    }

    /// A URL at which this machine reaches the server.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Serves `pages` beside the API. Requests that are waiting at shutdown are cut off; what they stored stays in force.
    pub async fn serve(self, pages: Router, shutdown: impl Future<Output = ()>) {
        let mut shutdown = pin!(shutdown);
        let (router, mut connections) = (http::router(self.plane.clone(), pages), JoinSet::new());
        let mut steward = pin!(self.plane.clone().steward());
        loop {
            tokio::select! {
                () = &mut shutdown => return connections.shutdown().await,
                never = &mut steward => match never {},
                Some(_) = connections.join_next() => {}
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) if connections.len() < MAX_CONNECTIONS => {
                        let serving = serve_connection(stream, self.acceptor.clone(), router.clone());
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
    let address = stream.peer_addr()?.ip().to_canonical();
    let stream = timeout(HEADER_TIMEOUT, acceptor.accept(stream)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| AgentCertificate::read(chain.first()?));
    let service = TowerToHyperService::new(Extension(Peer { address, certificate }).layer(router));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

/// The host as the operator wrote it, except that a wildcard cannot be dialed.
fn host_to_dial(listen: &str, bound: SocketAddr) -> &str {
    match bound.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => "127.0.0.1",
        IpAddr::V6(ip) if ip.is_unspecified() => "[::1]",
        _ => listen.rsplit_once(':').map_or(listen, |(host, _port)| host),
    }
}

async fn authority(store: &Store) -> anyhow::Result<Authority> {
    let new = Authority::generate()?;
    let first = |state: &mut State| {
        let first = state.authorities.values().next().unwrap_or(&new).clone();
        state.authorities.insert("first", first.clone());
        Ok(first)
    };
    let authority = store.edit(first).await?;
    if authority == new {
        tracing::info!("the store was empty, so this is a new control plane, which no agent has joined");
    }
    Ok(authority)
}

/// Keeps the context usable. A lost one is replaced, since whoever can start the server owns its state anyway.
async fn refresh_context(path: &Path, plane: &Plane, address: &str) -> anyhow::Result<()> {
    let present = path.exists().then(|| Context::read(path)).transpose()?;
    let token = match &present {
        Some(context) if plane.store.state().caller(&context.token).is_some() => context.token.clone(),
        _ => {
            let name = format!("admin-{}", hex::encode(rand::random::<[u8; 4]>()));
            Token(
                plane.create_api_token(&name, ApiTokenRequest { role: Role::Admin, valid_seconds: None }).await?.token,
            )
        }
    };
    let context = Context::new(address.to_owned(), token, plane.authority.certificate_pem.clone());
    if present.as_ref() == Some(&context) { Ok(()) } else { context.write(path) }
}
