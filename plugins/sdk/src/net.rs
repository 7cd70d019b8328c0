//! The connection to a server.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use crate::bindings::sqlflow::connector::network;
use crate::{Endpoint, Fault, Result, TlsOptions};

/// A byte stream to the database. It needs [`Capability::Network`](crate::Capability::Network).
///
/// As a [`Read`] it waits for as long as it takes, and a closed stream is an error. As a [`Write`] it has no buffer.
pub struct Socket {
    stream: network::Socket,
    unread: io::Cursor<Vec<u8>>,
}

impl Socket {
    fn new(stream: network::Socket) -> Self {
        Self { stream, unread: io::Cursor::default() }
    }

    /// To the host and port of the URL.
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        let (host, port) =
            endpoint.host.as_ref().zip(endpoint.port).ok_or_else(|| Fault::bad_url("it names no host"))?;
        Self::connect(host, port)
    }

    /// The host and port must be the [`Endpoint`]'s own; any other ends the instance.
    pub fn connect(host: &str, port: u16) -> Result<Self> {
        network::connect(host, port).map(Self::new)
    }

    /// The next bytes, or None once `wait` has passed. A closed stream is a fault.
    pub fn receive(&mut self, wait: Option<Duration>) -> Result<Option<Vec<u8>>> {
        if !self.unread.fill_buf()?.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread).fill_buf()?.to_vec()));
        }
        self.stream.read(wait.map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX)))
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        // Each piece is copied into the host, so a huge value is not held there twice.
        bytes.chunks(4 << 20).try_for_each(|piece| self.stream.write(piece))
    }

    /// Leaves the sockets for other instances to [`borrow`](Self::borrow) while this one lives, by the name returned.
    pub fn lend(sockets: Vec<Self>) -> String {
        network::lend(sockets.into_iter().map(|socket| socket.stream).collect())
    }

    /// Waits while all are borrowed. One that is dropped and not given back is lost to all.
    pub fn borrow(name: &str) -> Result<Self> {
        network::borrow_socket(name).map(Self::new)
    }

    pub fn give_back(self) {
        network::give_back(self.stream);
    }

    /// Encrypts the rest of the stream, and returns its `tls-server-end-point` channel binding if it has one.
    pub fn start_tls(&mut self, options: &TlsOptions) -> Result<Option<Vec<u8>>> {
        // Or they would pass for bytes that came encrypted.
        if !self.unread.fill_buf()?.is_empty() {
            return Err(Fault::needs_operator("protocol-error", "the server sent more before TLS began"));
        }
        self.stream.start_tls(options)
    }
}

impl BufRead for Socket {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.fill_buf()?.is_empty() {
            self.unread = io::Cursor::new(self.stream.read(None)?.unwrap_or_default());
        }
        self.unread.fill_buf()
    }

    fn consume(&mut self, bytes: usize) {
        self.unread.consume(bytes);
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(into).inspect(|bytes| self.consume(*bytes))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.send(bytes).map(|()| bytes.len())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
