//! The network capability: byte streams to the connection's own host and port.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use sqlflow_control::status::Fault;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use wasmtime::component::Resource;

use super::bindings::sqlflow::connector::network::{Host, HostSocket, TlsOptions};
use super::instance::{Grant, Guest};
use super::lending::{self, Loan, WayBack};
use super::limits::{SOCKETS, Violation};
use super::{model, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_BYTES: usize = 256 << 10;
/// A server that vanishes without a word is given up after about a minute.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(20)).with_interval(Duration::from_secs(10)).with_retries(4);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Socket {
    stream: Box<dyn Stream>,
    buffer: Vec<u8>,
    /// Of one that is borrowed.
    way_back: Option<WayBack>,
}

/// The outer error ends the instance; the inner one is the guest's to handle.
pub type Answer<T> = wasmtime::Result<Result<T, model::Fault>>;

impl Host for Guest {
    async fn connect(&mut self, host: String, port: u16) -> Answer<Resource<Socket>> {
        let own = self.granted.as_ref().map(|grant| &grant.endpoint);
        if !own.is_some_and(|own| own.host.as_ref() == Some(&host) && own.port == Some(port)) {
            return Err(Violation::Denied(format!("the address {host:.200}:{port}")).into());
        }
        self.require_room()?;
        let stream = match dial(&host, port).await {
            Ok(stream) => Box::new(stream),
            Err(error) => {
                let fault = Fault::transient("connect-failed", format!("cannot connect to {host}:{port}: {error}"))
                    .with_advice("Check the host and the port in the URL, and that the server is running.");
                return Ok(Err(fault.into()));
            }
        };
        self.hand_over(stream, None)
    }

    async fn lend(&mut self, sockets: Vec<Resource<Socket>>) -> wasmtime::Result<String> {
        let streams = sockets.into_iter().map(|socket| Ok(self.take_back(socket)?.stream));
        let streams = streams.collect::<wasmtime::Result<_>>()?;
        let (name, shelf) = self.grant().map(|grant| grant.shelves.lend(&grant.scope, streams))?;
        self.shelf = Some(shelf);
        Ok(name)
    }

    async fn borrow_socket(&mut self, name: String) -> Answer<Resource<Socket>> {
        self.require_room()?;
        let (shelves, scope) = self.grant().map(|grant| (grant.shelves.clone(), grant.scope.clone()))?;
        match shelves.borrow(scope, name).await {
            Some(Loan { stream, way_back }) => self.hand_over(stream, Some(way_back)),
            None => {
                Ok(Err(Fault::transient("snapshot-lost", "the connections that held the snapshot are gone").into()))
            }
        }
    }

    async fn give_back(&mut self, socket: Resource<Socket>) -> wasmtime::Result<()> {
        let Socket { stream, way_back, .. } = self.take_back(socket)?;
        if let Some(way_back) = way_back {
            lending::give_back(stream, way_back);
        }
        Ok(())
    }
}

impl Guest {
    fn grant(&self) -> Result<&Grant, Violation> {
        self.granted.as_ref().ok_or_else(|| Violation::Denied("the network".to_owned()))
    }

    fn require_room(&self) -> Result<(), Violation> {
        if self.open_sockets < SOCKETS {
            Ok(())
        } else {
            Err(Violation::Denied(format!("more than {SOCKETS} connections")))
        }
    }

    fn hand_over(&mut self, stream: Box<dyn Stream>, way_back: Option<WayBack>) -> Answer<Resource<Socket>> {
        self.open_sockets += 1;
        Ok(Ok(self.handles.push(Socket { stream, buffer: Vec::with_capacity(READ_BYTES), way_back })?))
    }

    fn take_back(&mut self, socket: Resource<Socket>) -> wasmtime::Result<Socket> {
        Ok(self.handles.delete(socket).inspect(|_| self.open_sockets -= 1)?)
    }
}

async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((host, port))).await??;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(stream)
}

impl HostSocket for Guest {
    async fn read(&mut self, socket: Resource<Socket>, wait_ms: Option<u32>) -> Answer<Option<Vec<u8>>> {
        self.usage.step()?;
        let Socket { stream, buffer, .. } = self.handles.get_mut(&socket)?;
        buffer.clear();
        let read = match wait_ms {
            None => Ok(stream.read_buf(buffer).await),
            Some(wait_ms) => timeout(Duration::from_millis(wait_ms.into()), stream.read_buf(buffer)).await,
        };
        Ok(match read {
            Err(_elapsed) => Ok(None),
            Ok(Ok(0)) => Err(lost("the server closed it")),
            Ok(Ok(_)) => Ok(Some(buffer.clone())),
            Ok(Err(error)) => Err(lost(error)),
        })
    }

    async fn write(&mut self, socket: Resource<Socket>, bytes: Vec<u8>) -> Answer<()> {
        self.usage.step()?;
        let stream = &mut self.handles.get_mut(&socket)?.stream;
        let written = async {
            stream.write_all(&bytes).await?;
            stream.flush().await
        };
        Ok(written.await.map_err(lost))
    }

    async fn write_text(&mut self, socket: Resource<Socket>, text: String) -> Answer<()> {
        self.write(socket, text.into()).await
    }

    async fn start_tls(&mut self, socket: Resource<Socket>, options: TlsOptions) -> Answer<Option<Vec<u8>>> {
        let grant = self.granted.as_ref().expect("only a granted instance has sockets");
        let socket = self.handles.get_mut(&socket)?;
        // After a failed handshake the guest is left with a stream that is closed.
        let plain = std::mem::replace(&mut socket.stream, Box::new(tokio::io::duplex(1).0));
        Ok(match tls::start(plain, grant, &options).await {
            Ok((encrypted, channel_binding)) => {
                socket.stream = encrypted;
                Ok(channel_binding)
            }
            Err(fault) => Err(fault.into()),
        })
    }

    async fn drop(&mut self, socket: Resource<Socket>) -> wasmtime::Result<()> {
        self.take_back(socket).map(drop)
    }
}

fn lost(why: impl std::fmt::Display) -> model::Fault {
    Fault::transient("connection-lost", format!("the connection was lost: {why}")).into()
}
