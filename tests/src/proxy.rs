//! A loopback TCP proxy that stands in for an unreliable network.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    cut: bool,
    closed: bool,
    bytes_per_second: Option<u32>,
    forwarded_bytes: u64,
    sockets: Vec<TcpStream>,
}

impl Proxy {
    pub fn to(upstream_port: u16) -> Proxy {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let port = listener.local_addr().expect("a bound address").port();
        let shared = Arc::<Shared>::default();
        let proxy = Proxy { port, shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                // On failure the client's socket is dropped, which is how it learns that the upstream is down.
                shared.connect(client, upstream_port).ok();
            }
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Breaks every connection, and hangs up on new ones until `restore`.
    pub fn cut(&self) {
        let mut state = self.shared.lock();
        state.cut = true;
        for socket in state.sockets.drain(..) {
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// Makes the link whole again, at full speed.
    pub fn restore(&self) {
        let mut state = self.shared.lock();
        state.cut = false;
        state.bytes_per_second = None;
    }

    /// Limits each direction of each connection.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.shared.lock().bytes_per_second = Some(bytes_per_second);
    }

    /// In both directions together.
    pub fn forwarded_bytes(&self) -> u64 {
        self.shared.lock().forwarded_bytes
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.shared.lock().closed = true;
        // Wakes the accepting thread, so that it sees the flag.
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connect(self: &Arc<Self>, client: TcpStream, upstream_port: u16) -> io::Result<()> {
        let mut state = self.lock();
        if state.cut {
            return Ok(());
        }
        let upstream = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream_port))?;
        for (from, to) in [(&client, &upstream), (&upstream, &client)] {
            to.set_nodelay(true)?;
            let (from, to, shared) = (from.try_clone()?, to.try_clone()?, self.clone());
            thread::spawn(move || {
                shared.forward(&from, &to).ok();
                to.shutdown(Shutdown::Both).ok();
            });
        }
        state.sockets.extend([client, upstream]);
        Ok(())
    }

    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];
        loop {
            let length = from.read(&mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            let bytes_per_second = {
                let mut state = self.lock();
                state.forwarded_bytes += length as u64;
                state.bytes_per_second
            };
            if let Some(rate) = bytes_per_second {
                thread::sleep(Duration::from_secs_f64(length as f64 / f64::from(rate)));
            }
            to.write_all(&buffer[..length])?;
        }
    }
}
