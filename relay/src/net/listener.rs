//! The apply side of making a link.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::greeting::{self, Answer, GreetingError};
use super::socket::Socket;
use super::tls::Pinned;
use super::{HANDSHAKE_TIMEOUT, Purpose, tls};
use crate::identity::{Fingerprint, Identity};
use crate::link::{Link, LinkError};

/// Past this the oldest is dropped, so that idle connections cannot lock a real peer out.
pub const MAX_HANDSHAKES: usize = 128;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it frees the port at once. Links that were accepted live on.
pub struct Listener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    pinned: Pinned,
    handshakes: JoinSet<Option<Incoming>>,
    oldest_first: VecDeque<AbortHandle>,
}

impl Listener {
    /// Listens for the peers in `pinned`, which may change at any time.
    pub async fn bind(
        address: SocketAddr,
        identity: &Identity,
        pinned: watch::Receiver<HashSet<Fingerprint>>,
    ) -> io::Result<Listener> {
        Listener::bind_for(address, identity, Pinned(Some(pinned))).await
    }

    /// For a caller that itself decides by [`Incoming::peer`], and must tell a peer why it is turned away.
    pub async fn bind_for_any_key(address: SocketAddr, identity: &Identity) -> io::Result<Listener> {
        Listener::bind_for(address, identity, Pinned(None)).await
    }

    async fn bind_for(address: SocketAddr, identity: &Identity, pinned: Pinned) -> io::Result<Listener> {
        // tokio sets SO_REUSEADDR, so the connections of a killed predecessor do not hold the port.
        let socket = TcpListener::bind(address).await?;
        let acceptor = tls::acceptor(identity, pinned.clone());
        Ok(Listener { socket, acceptor, pinned, handshakes: JoinSet::new(), oldest_first: VecDeque::new() })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Waits for a pinned peer that has passed mutual TLS and stated its purpose. Cancel-safe.
    pub async fn accept(&mut self) -> Incoming {
        loop {
            tokio::select! {
                biased;
                Some(finished) = self.handshakes.join_next() => {
                    // The peer may have been unpinned since its certificate was checked.
                    if let Ok(Some(incoming)) = finished && self.pinned.admits(incoming.peer) {
                        return incoming;
                    }
                }
                connection = self.socket.accept() => match connection {
                    Ok((stream, address)) => self.start_handshake(stream, address),
                    Err(error) => {
                        tracing::warn!("cannot accept a relay connection: {error}");
                        sleep(ACCEPT_RETRY_DELAY).await;
                    }
                },
            }
        }
    }

    fn start_handshake(&mut self, stream: TcpStream, address: SocketAddr) {
        self.oldest_first.retain(|handshake| !handshake.is_finished());
        if self.oldest_first.len() >= MAX_HANDSHAKES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            oldest.abort();
        }
        let attempt = timeout(HANDSHAKE_TIMEOUT, handshake(self.acceptor.clone(), stream));
        self.oldest_first.push_back(self.handshakes.spawn(async move {
            let outcome = attempt.await.unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into()));
            // Anyone can cause this, so it must not fill the log. A real dialer reports the cause itself.
            outcome.inspect_err(|error| tracing::debug!("turned away {address}: {error}")).ok()
        }));
    }
}

async fn handshake(acceptor: TlsAcceptor, stream: TcpStream) -> Result<Incoming, GreetingError> {
    let mut stream = match acceptor.accept(Socket::new(stream, Arc::default())?).into_fallible().await {
        Ok(stream) => stream,
        Err((error, socket)) => {
            hang_up(socket).await;
            return Err(error.into());
        }
    };
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let peer = Fingerprint::of(certificate.ok_or(GreetingError::Malformed)?).map_err(io::Error::other)?;
    match greeting::read(&mut stream).await {
        Ok(purpose) => Ok(Incoming { peer, purpose, stream: Box::new(stream) }),
        Err(error) => {
            // Any answer shows the dialer this side's protocol version.
            decline(stream, Answer::Refused("the greeting was not understood".to_owned())).await;
            Err(error)
        }
    }
}

/// A dial from a pinned peer, waiting for an answer.
pub struct Incoming {
    pub peer: Fingerprint,
    pub purpose: Purpose,
    stream: Box<TlsStream<Socket>>,
}

impl Incoming {
    pub async fn accept(mut self) -> Result<Link, LinkError> {
        greeting::write(&mut self.stream, &Answer::Accepted).await?;
        let traffic = self.stream.get_ref().0.traffic.clone();
        Ok(Link::over(self.stream, traffic))
    }

    /// Fails the dial with `DialStep::Refused` and `reason`.
    pub async fn refuse(self, reason: &str) {
        decline(*self.stream, Answer::Refused(reason.to_owned())).await;
    }

    /// The same with `DialStep::NotReady`.
    pub async fn put_off(self, reason: &str) {
        decline(*self.stream, Answer::NotReady(reason.to_owned())).await;
    }
}

async fn decline(mut stream: TlsStream<Socket>, answer: Answer) {
    if let Ok(Ok(())) = timeout(FAREWELL_TIMEOUT, greeting::write(&mut stream, &answer)).await {
        hang_up(stream).await;
    }
}

/// Waits for the dialer to close first: closing with unread data is a reset, which could overtake our last words.
async fn hang_up(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let drain = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    timeout(FAREWELL_TIMEOUT, drain).await.ok();
}
