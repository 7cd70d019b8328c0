//! Ports for servers that tests start side by side.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the range the kernel gives to outgoing connections, so none takes the port of a server that is restarting.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A free loopback TCP port that no other test, in this process or another, gets until this is dropped.
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock: it leaves the TCP port free for a child process to bind.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        let claim = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Port { number, _lock: lock })
        };
        CANDIDATES.map(|_| rand::random_range(CANDIDATES)).find_map(claim).expect("a free loopback port")
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(formatter)
    }
}
