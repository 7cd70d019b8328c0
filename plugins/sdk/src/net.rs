use std::time::Duration;

use crate::bindings::sqlflow::connector::network;
use crate::{Result, TlsOptions};

/// A byte stream to the database. It needs [`Capability::Network`](crate::Capability::Network).
pub struct Socket(network::Socket);

impl Socket {
    /// The host and port must be the [`Endpoint`](crate::Endpoint)'s own; any other ends the instance.
    pub fn connect(host: &str, port: u16) -> Result<Self> {
        network::connect(host, port).map(Self)
    }

    /// The next bytes, or None once `wait` has passed. A closed stream is a fault.
    pub fn read(&mut self, wait: Option<Duration>) -> Result<Option<Vec<u8>>> {
        self.0.read(wait.map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX)))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        // Each piece is copied into the host, so a huge value is not held there twice.
        bytes.chunks(4 << 20).try_for_each(|piece| self.0.write(piece))
    }

    /// Leaves the sockets for other instances to [`borrow`](Self::borrow) while this one lives, by the name returned.
    pub fn lend(sockets: Vec<Self>) -> String {
        network::lend(sockets.into_iter().map(|socket| socket.0).collect())
    }

    /// Waits while all are borrowed. One that is dropped and not given back is lost to all.
    pub fn borrow(name: &str) -> Result<Self> {
        network::borrow_socket(name).map(Self)
    }

    pub fn give_back(self) {
        network::give_back(self.0);
    }

    /// Encrypts the rest of the stream, and returns its `tls-server-end-point` channel binding if it has one.
    pub fn start_tls(&mut self, options: &TlsOptions) -> Result<Option<Vec<u8>>> {
        self.0.start_tls(options)
    }
}
